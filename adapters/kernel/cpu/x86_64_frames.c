/* The frames of an x86-64 kernel that no ORC entry covers. */
#include "arch/x86_64_decode.h"
#include "cpu/arch.h"

enum { RBP = BKS_X86_RBP, RSP = BKS_X86_RSP, RIP = BKS_X86_RIP };
enum { PT_REGS_SIZE = 21 * WORD, CALL_SIZE = 5 };

/* Its length is 0 if it cannot be read or decoded. */
static bks_effect classify(virtual_memory *space, uint64_t address, size_t longest) {
    uint8_t bytes[BKS_X86_LONGEST_INSTRUCTION];
    bks_effect effect;
    if (memory_read(space, address, bytes, longest) == BKS_OK &&
        bks_x86_classify((bks_span){bytes, longest}, &effect))
        return effect;
    return (bks_effect){.kind = BKS_EFFECT_OTHER};
}

static void layout_frameless(int32_t pushed, bks_frame_layout *layout) {
    layout->base = RSP;
    layout->sp_offset = pushed + WORD;
    layout->saved = BKS_BIT(RIP);
    layout->kept = BKS_BIT(RBP);
    layout->offsets[RIP] = pushed;
}

/* Whether the frame lies right below the registers that the entry from user mode saves. A kernel
 * built for FRED leaves two words above them. */
static bool is_at_entry(const symbols *self, const bare_frame *frame) {
    uint64_t above = frame->task ? frame->task->stack + self->stack_size - frame->sp : 0;
    return above == PT_REGS_SIZE + (self->at.asm_fred_entrypoint_user ? 2U * WORD : 0);
}

/* Whether the next instruction returns or makes a tail call, now that rbp is the caller's. */
static bool is_past_epilogue(virtual_memory *space, uint64_t pc) {
    if (classify(space, pc, 1).kind == BKS_EFFECT_RETURN)
        return true;
    bks_effect before = classify(space, pc - 1, 1);
    bks_effect next = classify(space, pc, CALL_SIZE);
    return next.kind == BKS_EFFECT_JUMP && next.length == CALL_SIZE &&
           (before.kind == BKS_EFFECT_LEAVE ||
            (before.kind == BKS_EFFECT_POP && before.reg == RBP));
}

/* The address after the `push %rbp` of the usual prologue, or 0. */
static uint64_t find_link(code_map *map, uint64_t pc) {
    uint8_t head[32];
    uint64_t start = code_function_start(map, pc);
    if (!start || memory_read(map->memory, start, head, sizeof head) != BKS_OK)
        return 0;
    bks_effect effect;
    for (size_t at = 0;; at += effect.length) {
        bks_span rest = {head + at, sizeof head - at};
        bks_prologue prologue = bks_match_prologue(&bks_cpu_x86_64, rest);
        if (prologue.linked)
            return start + at + prologue.saved;
        if (!bks_x86_classify(rest, &effect))
            return 0;
    }
}

/* Entry code points rbp one byte into the registers that it has saved, or clears it. */
static bool points_at_pt_regs(const bare_frame *frame) { return frame->fp & 1; }

static void describe_by_chain(const bare_frame *frame, bks_frame_layout *layout) {
    if (points_at_pt_regs(frame))
        layout_pt_regs(&x86_64_kernel, RBP, -1, layout);
    else
        layout_frame_record(RBP, RIP, layout);
}

/* An interrupt can come before a function has set rbp, or after it has restored it. */
static void describe_interrupted(const bare_frame *frame, bks_frame_layout *layout) {
    uint64_t link = find_link(frame->map, frame->pc);
    if (frame->pc < link || is_past_epilogue(frame->map->memory, frame->pc)) {
        layout_frameless(0, layout);
    } else if (frame->pc == link) {
        layout_frameless(WORD, layout);
    } else {
        describe_by_chain(frame, layout);
        /* Without the usual prologue the chain may pass over this function's caller. */
        layout->guessed = !link;
    }
}

/* What compilers put in a prologue that leaves rsp alone. The call is ftrace's. */
static bool is_harmless(bks_effect effect) {
    if (effect.kind == BKS_EFFECT_SET || effect.kind == BKS_EFFECT_OVERWRITE)
        return effect.reg != RSP && (effect.kind == BKS_EFFECT_SET || effect.other != RSP);
    return effect.kind == BKS_EFFECT_NOP || effect.kind == BKS_EFFECT_LANDING ||
           effect.kind == BKS_EFFECT_CALL;
}

/* Follows the pushes up to `sub $n, %rsp`. Returns false at an unknown instruction. */
static bool read_prologue(virtual_memory *space, uint64_t at, uint64_t end,
                          bks_frame_layout *layout) {
    enum { LARGEST_FRAME = 8192 };
    int32_t pushed = 0;
    int32_t down_to_rbp = 0;
    bks_effect effect = {.kind = BKS_EFFECT_OTHER};
    for (; at < end; at += effect.length) {
        effect = classify(space, at, BKS_X86_LONGEST_INSTRUCTION);
        if (effect.kind == BKS_EFFECT_PUSH)
            pushed += WORD;
        else if (!is_harmless(effect))
            break;
        if (effect.kind == BKS_EFFECT_PUSH && effect.reg == RBP)
            down_to_rbp = pushed;
    }
    if (effect.kind != BKS_EFFECT_SET || effect.reg != RSP || effect.other != RSP ||
        effect.offset > 0 || effect.offset < -LARGEST_FRAME)
        return false;
    layout_frameless(pushed - (int32_t)effect.offset, layout);
    if (down_to_rbp) {
        layout->saved |= BKS_BIT(RBP);
        layout->offsets[RBP] = layout->offsets[RIP] - down_to_rbp;
    }
    return true;
}

/* objtool passes over a few C functions. One is __crash_kexec, where the panicking CPU is in every
 * kdump. What the prologue suggests counts only if it leads to a call of this very function. */
static bks_status describe_by_prologue(const bare_frame *frame, bks_frame_layout *layout) {
    enum { LONGEST_PROLOGUE = 48 };
    virtual_memory *space = frame->map->memory;
    const char *name;
    uint64_t start;
    BKS_TRY(code_find_function(frame->map, frame->pc - !frame->is_interrupted, &name, &start));
    BKS_TRY(memory_sample(space, start, LONGEST_PROLOGUE));
    if (!read_prologue(space, start, bks_min(frame->pc, start + LONGEST_PROLOGUE), layout))
        return BKS_ERROR_NOT_FOUND;
    uint64_t caller;
    BKS_TRY(read_word(space, frame->sp + (uint64_t)layout->offsets[RIP], &caller));
    bks_effect call = classify(space, caller - CALL_SIZE, CALL_SIZE);
    return call.kind == BKS_EFFECT_CALL && caller + (uint64_t)call.offset == start
               ? BKS_OK
               : BKS_ERROR_NOT_FOUND;
}

bks_status x86_64_describe_frame(const bare_frame *frame, bks_frame_layout *layout) {
    if (frame->is_interrupted && frame->pc < PAGE) { /* a call through a null pointer */
        layout_frameless(0, layout);
        return BKS_OK;
    }
    if (!frame->code)
        return BKS_ERROR_NOT_FOUND;
    bool has_chain = frame->code->module.flags & BKS_MODULE_FRAME_POINTERS;
    if (is_at_entry(frame->map->symbols, frame) &&
        (!has_chain || points_at_pt_regs(frame) || !frame->fp)) {
        layout_pt_regs(&x86_64_kernel, RSP, 0, layout);
        /* A kernel thread has had no entry from user mode. */
        layout->outermost = frame->task->is_kernel_thread;
        return BKS_OK;
    }
    if (!has_chain)
        return describe_by_prologue(frame, layout);
    if (frame->is_interrupted)
        describe_interrupted(frame, layout);
    else
        describe_by_chain(frame, layout);
    return BKS_OK;
}
