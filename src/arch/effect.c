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

bool bks_at_frame_edge(const bks_cpu *cpu, bks_span code, size_t at, unsigned *pushed) {
    *pushed = 0;
    if (at >= code.size)
        return false;
    bks_reader here = bks_reader_over((bks_span){code.data + at, code.size - at});
    /* A bare push may be of an ordinary register, but not one that follows a landing. */
    bks_prologue ahead = bks_match_prologue(cpu, here.span);
    bks_effect_kind next = take(cpu, &here).kind;
    if (ahead.linked || (ahead.saved && next == BKS_EFFECT_LANDING) || next == BKS_EFFECT_RETURN)
        return true;
    if (at < cpu->code_unit)
        return false;
    at -= cpu->code_unit;
    bks_prologue begun = bks_match_prologue(cpu, (bks_span){code.data + at, code.size - at});
    *pushed = FRAME_RECORD_SIZE - cpu->call_push;
    return begun.linked && begun.saved == cpu->code_unit;
}
