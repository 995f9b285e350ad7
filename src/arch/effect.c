#include "arch/effect.h"

enum { FRAME_RECORD_SIZE = 16 };

static bks_effect take(const bks_cpu *cpu, bks_reader *code) {
    bks_effect effect;
    if (!cpu->classify(bks_reader_rest(code), &effect))
        return (bks_effect){BKS_EFFECT_OTHER, 0, BKS_NO_SLOT, BKS_NO_SLOT, 0};
    bks_reader_skip(code, effect.length);
    return effect;
}

bks_prologue bks_match_prologue(const bks_cpu *cpu, bks_span code) {
    bks_prologue found = {0, 0};
    bks_reader reader = bks_reader_over(code);
    bks_effect next = take(cpu, &reader);
    if (next.kind == BKS_EFFECT_LANDING)
        next = take(cpu, &reader);
    if (next.kind != BKS_EFFECT_PUSH || next.reg != cpu->fp ||
        next.offset + cpu->call_push != FRAME_RECORD_SIZE ||
        (!cpu->call_push && next.other != cpu->return_slot))
        return found;
    found.saved = (unsigned)reader.position;
    next = take(cpu, &reader);
    if (next.kind == BKS_EFFECT_SET && next.reg == cpu->fp && next.other == cpu->sp && !next.offset)
        found.linked = (unsigned)reader.position;
    return found;
}
