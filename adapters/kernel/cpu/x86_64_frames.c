/* The frames of an x86-64 kernel that no ORC entry covers. */
#include "arch/effect.h"
#include "cpu/arch.h"
#include "derive/path.h"

enum { RBP = BKS_X86_RBP, RSP = BKS_X86_RSP, RIP = BKS_X86_RIP };
enum { PT_REGS_SIZE = 21 * WORD, CALL_SIZE = 5 };

static bks_status read_code(void *context, uint64_t address, void *buffer, size_t length) {
    return memory_read(context, address, buffer, length);
}

/* Returns false unless the row is a plain one. */
static bool layout_from_row(const bks_row *row, bks_frame_layout *layout) {
    if (row->cfa.kind != BKS_RULE_REGISTER || row->rules[RIP].kind != BKS_RULE_AT_CFA)
        return false;
    layout->base = row->cfa.source;
    layout->sp_offset = row->cfa.offset;
    layout->kept = bks_cpu_x86_64.preserved & ~row->ruled;
    for (uint64_t left = row->ruled; left; left &= left - 1) {
        unsigned slot = bks_lowest_bit(left);
        if (row->rules[slot].kind != BKS_RULE_AT_CFA)
            continue;
        layout->saved |= BKS_BIT(slot);
        layout->offsets[slot] = (int32_t)((int64_t)row->cfa.offset + row->rules[slot].offset);
    }
    return true;
}

/* The frame that the code builds between the function's entry and the PC. */
static bks_path derive(const bare_frame *frame, uint64_t entry, bks_row *row) {
    const bks_memory memory = {frame->map->memory, read_code, NULL};
    const bks_code_place place = {.cpu = &bks_cpu_x86_64,
                                  .memory = &memory,
                                  .pc = frame->pc,
                                  .is_return_address = !frame->is_interrupted};
    bks_path path = entry ? bks_derive_from_entry(&place, entry, row) : BKS_PATH_NONE;
    if (path <= BKS_PATH_TO_JUMP && frame->is_interrupted && bks_derive_frame_edge(&place, row))
        return BKS_PATH_SURE;
    return path;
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
    bks_row row;
    bks_path path = derive(frame, code_function_start(frame->map, frame->pc), &row);
    bool is_linked = path >= BKS_PATH_TO_JUMP && row.cfa.source == RBP;
    if (is_linked || path <= BKS_PATH_TO_JUMP || !layout_from_row(&row, layout)) {
        describe_by_chain(frame, layout);
        /* The chain passes over the caller of a function that has linked no record. */
        layout->guessed = !is_linked;
    }
}

static bool follows_call_to(virtual_memory *space, uint64_t address, uint64_t callee) {
    uint8_t bytes[CALL_SIZE];
    bks_effect call;
    return memory_read(space, address - sizeof bytes, bytes, sizeof bytes) == BKS_OK &&
           bks_x86_classify((bks_span){bytes, sizeof bytes}, &call) &&
           call.kind == BKS_EFFECT_CALL && address + (uint64_t)call.offset == callee;
}

/* Entry code, which objtool also leaves undefined, only pushes. */
static bool has_locals(const bare_frame *frame, const bks_row *row) {
    int64_t pushed = 0;
    for (uint64_t left = row->ruled; left; left &= left - 1)
        pushed += WORD;
    uint64_t base = row->cfa.source == RBP ? frame->fp : frame->sp;
    return (row->cfa.source == RSP || row->cfa.source == RBP) &&
           (int64_t)(base - frame->sp) > pushed - row->cfa.offset;
}

/* objtool passes over a few C functions. One is __crash_kexec, where the panicking CPU is in every
 * kdump. What the code suggests counts only if it leads to a call of this very function. */
static bks_status describe_by_code(const bare_frame *frame, bks_frame_layout *layout) {
    enum { SAMPLED_SIZE = 48 };
    virtual_memory *space = frame->map->memory;
    const char *name;
    uint64_t start;
    BKS_TRY(code_find_function(frame->map, frame->pc - !frame->is_interrupted, &name, &start));
    BKS_TRY(memory_sample(space, start, SAMPLED_SIZE));
    bks_row row;
    if (derive(frame, start, &row) < BKS_PATH_TO_JUMP || !has_locals(frame, &row) ||
        !layout_from_row(&row, layout))
        return BKS_ERROR_NOT_FOUND;
    uint64_t base = layout->base == RSP ? frame->sp : frame->fp;
    uint64_t caller;
    BKS_TRY(read_word(space, base + (uint64_t)layout->offsets[RIP], &caller));
    return follows_call_to(space, caller, start) ? BKS_OK : BKS_ERROR_NOT_FOUND;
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
        return describe_by_code(frame, layout);
    if (frame->is_interrupted)
        describe_interrupted(frame, layout);
    else
        describe_by_chain(frame, layout);
    return BKS_OK;
}
