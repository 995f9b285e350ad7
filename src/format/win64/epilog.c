#include "format/win64/epilog.h"

#include "arch/x86_64_decode.h"

enum { WINDOW = 64, MAX_JUMPS = 4 };

/* One instruction, and the code after it. */
typedef struct scanner {
    bks_reader rest;
    bks_x86_instruction instruction;
    bks_effect effect;
    bool is_cut; /* there is no instruction here, but more bytes might make one */
} scanner;

static void advance(scanner *s) {
    bool is_valid = bks_x86_decode(bks_reader_rest(&s->rest), &s->instruction);
    s->is_cut = !is_valid && bks_reader_left(&s->rest) < BKS_LONGEST_INSTRUCTION;
    if (!is_valid)
        s->instruction = (bks_x86_instruction){0};
    s->effect = bks_x86_effect(&s->instruction);
    bks_reader_skip(&s->rest, s->instruction.length);
}

static void begin(scanner *s, bks_span code) {
    s->rest = bks_reader_over(code);
    advance(s);
}

/* The convention allows `add` and `lea`, but neither `sub` nor `mov`. */
static bool take_adjustment(scanner *s, unsigned frame_slot, bks_win64_epilog *epilog) {
    const bks_effect *e = &s->effect;
    if (e->kind != BKS_EFFECT_SET || e->reg != BKS_X86_RSP || e->base == BKS_NO_SLOT)
        return false;
    bool is_add = e->base == BKS_X86_RSP && e->offset == s->instruction.immediate;
    if (s->instruction.is_direct ? !is_add : e->base != frame_slot)
        return false;
    epilog->source = e->base;
    epilog->offset = (int32_t)e->offset;
    advance(s);
    return true;
}

static bool take_pop(scanner *s, bks_win64_epilog *epilog) {
    if (s->effect.kind != BKS_EFFECT_LOAD || s->effect.base != BKS_X86_RSP ||
        s->effect.moved != BKS_X86_RSP || s->effect.reg == BKS_X86_RSP ||
        s->effect.reg == BKS_NO_SLOT || epilog->pop_count == BKS_WIN64_MAX_POPS)
        return false;
    epilog->pops[epilog->pop_count++] = s->effect.reg;
    advance(s);
    return true;
}

/* LLVM may put one before the return, although the convention does not allow it. */
static bool take_vzeroupper(scanner *s) {
    enum { OPCODE = BKS_X86_MAP_0F | 0x77, LENGTH = 3 };
    if (s->instruction.opcode != OPCODE || !s->instruction.encoding ||
        s->instruction.length != LENGTH)
        return false;
    advance(s);
    return true;
}

/* Compilers mark a tail call through a register with a REX.W that a switch's jump lacks. */
static bool is_indirect_tail_call(const scanner *s) {
    return s->effect.kind == BKS_EFFECT_INDIRECT_JUMP &&
           (s->instruction.is_wide || s->instruction.is_pc_relative);
}

bool bks_win64_pops_and_returns(bks_span code, size_t *pop_count) {
    scanner s;
    begin(&s, code);
    bks_win64_epilog epilog = {0};
    while (take_pop(&s, &epilog))
        continue;
    *pop_count = epilog.pop_count;
    return s.effect.kind == BKS_EFFECT_RETURN && s.effect.length == 1;
}

/* Reads as much of the window as there is: a dump may hold just the bytes around a PC. */
static bks_status read_code(const bks_win64_tables *tables, uint64_t pc, uint64_t limit,
                            uint8_t window[WINDOW], bks_span *code) {
    bks_status status = BKS_OK;
    *code = (bks_span){window, 0};
    size_t wanted = pc < limit ? bks_min(limit - pc, WINDOW) : 0;
    for (size_t size = wanted; size && code->size < wanted;) {
        size = bks_min(size, wanted - code->size);
        bks_status result = bks_win64_fetch(tables, pc + code->size, window + code->size, size);
        if (result == BKS_OK) {
            code->size += size;
        } else {
            status = result;
            size /= 2;
        }
    }
    return status;
}

/* A jump is a tail call if there is no frame where it lands. Other jumps out of an entry lead to
 * another part of the same function, which compilers move away when it is cold. */
BKS_NOINLINE static bks_status is_tail_call(const bks_win64_tables *tables, uint64_t target,
                                            bool *answer, bks_fault *fault) {
    bks_win64_entry entry;
    bks_status status = bks_win64_find_entry(tables, target, &entry, fault);
    *answer = status == BKS_ERROR_NOT_FOUND;
    if (status != BKS_OK)
        return *answer ? BKS_OK : status;
    if (entry.info & BKS_WIN64_INDIRECT)
        return BKS_OK;
    bks_win64_info info;
    BKS_TRY(bks_win64_read_info(tables, entry, &info, fault));
    *answer = !(info.flags & BKS_WIN64_CHAINED);
    uint64_t offset = target - tables->base - entry.begin;
    bks_win64_code code;
    for (size_t i = 0; bks_win64_next_code(&info, &i, &code);)
        if (code.operation != BKS_UWOP_EPILOG && code.offset <= offset)
            *answer = false;
    return BKS_OK;
}

bks_status bks_win64_find_epilog(const bks_win64_tables *tables, const bks_win64_info *info,
                                 uint64_t pc, uint64_t limit, bks_win64_epilog *epilog,
                                 bks_fault *fault) {
    *epilog = (bks_win64_epilog){.source = BKS_X86_RSP};
    bool has_begun = false;
    for (int jumps = 0; jumps < MAX_JUMPS; jumps++) {
        uint8_t window[WINDOW];
        bks_span bytes;
        bks_status status = read_code(tables, pc, limit, window, &bytes);
        scanner s;
        begin(&s, bytes);
        has_begun |= !jumps && take_adjustment(&s, info->frame_slot, epilog);
        while (take_pop(&s, epilog) || take_vzeroupper(&s))
            has_begun |= epilog->pop_count != 0;
        if (s.is_cut && status != BKS_OK)
            return bks_fault_set(fault, status,
                                 "the code is needed to tell whether it is an epilog",
                                 pc + bytes.size);
        if (s.effect.kind == BKS_EFFECT_RETURN)
            return BKS_OK;
        bool leaves = is_indirect_tail_call(&s);
        if ((!leaves && s.effect.kind != BKS_EFFECT_JUMP) ||
            (info->flags & BKS_WIN64_NO_TAIL_JUMPS))
            return BKS_END;
        pc += s.rest.position + (uint64_t)s.effect.offset;
        if (!leaves)
            BKS_TRY(is_tail_call(tables, pc, &leaves, fault));
        /* Only an epilog that has begun needs following, to a return that it shares. */
        if (leaves || !has_begun)
            return leaves ? BKS_OK : BKS_END;
    }
    return BKS_END;
}
