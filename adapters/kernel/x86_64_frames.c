#include "x86_64_frames.h"

enum { PT_REGS_SIZE = 21 * WORD, CALL = 0xe8, CALL_SIZE = 5, LONGEST_INSTRUCTION = 15 };

static void layout_frameless(int32_t pushed, bks_frame_layout *layout) {
    layout->base = RSP;
    layout->sp_offset = pushed + WORD;
    layout->saved = BIT(RIP);
    layout->kept = BIT(RBP);
    layout->offsets[RIP] = pushed;
}

/* Whether the frame lies right below the registers that the entry from user mode saves. A kernel
 * built for FRED leaves two words above them. */
static bool is_at_entry(const kernel *self, const bare_frame *frame) {
    uint64_t above = frame->task ? frame->task->stack + self->stack_size - frame->sp : 0;
    return above == PT_REGS_SIZE + (self->at.asm_fred_entrypoint_user ? 2U * WORD : 0);
}

/* Whether the next instruction returns or makes a tail call, now that rbp is the caller's. */
static bool is_past_epilogue(kernel *self, uint64_t pc) {
    enum { LEAVE = 0xc9, POP_RBP = 0x5d, RET = 0xc3, JMP = 0xe9 };
    uint64_t before = memory_peek(&self->memory, pc - 1, 1);
    uint64_t next = memory_peek(&self->memory, pc, 1);
    return next == RET || (next == JMP && (before == LEAVE || before == POP_RBP));
}

/* An interrupt can come before a function has set rbp, or after it has restored it. */
static void describe_interrupted(kernel *self, const bare_frame *frame, bks_frame_layout *layout) {
    static const uint8_t prologue[] = {0x55, 0x48, 0x89, 0xe5}; /* push %rbp; mov %rsp, %rbp */
    uint8_t head[32];
    const char *name;
    uint64_t start;
    const uint8_t *found = NULL;
    if (code_find_function(self, frame->pc, &name, &start) == BKS_OK &&
        memory_read(&self->memory, start, head, sizeof head) == BKS_OK)
        found = memmem(head, sizeof head, prologue, sizeof prologue);
    uint64_t push = found ? start + (uint64_t)(found - head) : 0;
    if (frame->pc <= push || is_past_epilogue(self, frame->pc)) {
        layout_frameless(0, layout);
    } else if (frame->pc == push + 1) {
        layout_frameless(WORD, layout);
    } else {
        if (frame->fp & 1)
            layout_pt_regs(self, RBP, -1, layout);
        else
            layout_frame_record(RBP, RIP, layout);
        /* Without the usual prologue the chain may pass over this function's caller. */
        layout->guessed = !found;
    }
}

/* The length of an instruction that compilers put in a prologue and that leaves rsp alone, or 0. */
static size_t harmless_length(const uint8_t *at) {
    enum { REX = 0x40, MOV = 0x89, XOR = 0x31, MOV_CONSTANT = 0xb8, TO_REGISTER = 0xc0 };
    if (!memcmp(at, "\xf3\x0f\x1e\xfa", 4) || !memcmp(at, "\x66\x0f\x1f\x00", 4) ||
        !memcmp(at, "\x0f\x1f\x40", 3))
        return 4; /* endbr64, or a NOP that has replaced it */
    if (*at == CALL || !memcmp(at, "\x0f\x1f\x44", 3))
        return CALL_SIZE; /* ftrace's call, or its NOP */
    size_t prefix = (*at & 0xf0) == REX;
    if ((at[prefix] == MOV || at[prefix] == XOR) && at[prefix + 1] >= TO_REGISTER)
        return prefix + 2;
    return (at[prefix] & 0xf8) == MOV_CONSTANT ? prefix + 1 + sizeof(uint32_t) : 0;
}

/* Follows the pushes up to `sub $n, %rsp`. Returns false at an unknown instruction. */
static bool read_prologue(const uint8_t *at, const uint8_t *end, bks_frame_layout *layout) {
    enum { PUSH = 0x50, PUSH_RBP = 0x55, HIGH_REGISTER = 0x41, LARGEST_FRAME = 8192 };
    int32_t pushed = 0;
    int32_t down_to_rbp = 0;
    while (at < end && memcmp(at, "\x48\x81\xec", 3) != 0 && memcmp(at, "\x48\x83\xec", 3) != 0) {
        size_t length = 1U + (*at == HIGH_REGISTER);
        if ((at[length - 1] & 0xf8) == PUSH)
            pushed += WORD;
        else if (!(length = harmless_length(at)))
            return false;
        if (*at == PUSH_RBP)
            down_to_rbp = pushed;
        at += length;
    }
    uint64_t locals = at < end ? load(at + 3, at[1] == 0x81 ? sizeof(uint32_t) : 1) : UINT64_MAX;
    if (locals > LARGEST_FRAME)
        return false;
    layout_frameless(pushed + (int32_t)locals, layout);
    if (down_to_rbp) {
        layout->saved |= BIT(RBP);
        layout->offsets[RBP] = layout->offsets[RIP] - down_to_rbp;
    }
    return true;
}

/* objtool passes over a few C functions. One is __crash_kexec, where the panicking CPU is in every
 * kdump. What the prologue suggests counts only if it leads to a call of this very function. */
static bks_status describe_by_prologue(kernel *self, const bare_frame *frame,
                                       bks_frame_layout *layout) {
    enum { LONGEST_PROLOGUE = 48 };
    uint8_t head[LONGEST_PROLOGUE + LONGEST_INSTRUCTION];
    const char *name;
    uint64_t start;
    TRY(code_find_function(self, frame->pc - !frame->is_interrupted, &name, &start));
    TRY(memory_read(&self->memory, start, head, sizeof head));
    if (!read_prologue(head, head + smaller(frame->pc - start, LONGEST_PROLOGUE), layout))
        return BKS_ERROR_NOT_FOUND;
    uint64_t caller;
    uint8_t call[CALL_SIZE];
    TRY(read_word(self, frame->sp + (uint64_t)layout->offsets[RIP], &caller));
    TRY(memory_read(&self->memory, caller - CALL_SIZE, call, sizeof call));
    int32_t distance = (int32_t)load(call + 1, sizeof distance);
    return call[0] == CALL && caller + (uint64_t)distance == start ? BKS_OK : BKS_ERROR_NOT_FOUND;
}

bks_status x86_64_describe_frame(kernel *self, const bare_frame *frame, bks_frame_layout *layout) {
    if (frame->is_interrupted && frame->pc < PAGE) { /* a call through a null pointer */
        layout_frameless(0, layout);
        return BKS_OK;
    }
    if (!frame->code)
        return BKS_ERROR_NOT_FOUND;
    bool has_chain = frame->code->module.flags & BKS_MODULE_FRAME_POINTERS;
    /* Entry code points rbp one byte into the registers that it has saved, or clears it. */
    bool points_at_pt_regs = frame->fp & 1;
    if (is_at_entry(self, frame) && (!has_chain || points_at_pt_regs || !frame->fp))
        layout_task_entry(self, frame->task, RSP, 0, layout);
    else if (!has_chain)
        return describe_by_prologue(self, frame, layout);
    else if (frame->is_interrupted)
        describe_interrupted(self, frame, layout);
    else if (points_at_pt_regs)
        layout_pt_regs(self, RBP, -1, layout);
    else
        layout_frame_record(RBP, RIP, layout);
    return BKS_OK;
}
