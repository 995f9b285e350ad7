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

static bks_memory memory_of(const bare_frame *frame) {
    return (bks_memory){frame->map->memory, read_code, NULL};
}

static bks_code_place place_of(const bare_frame *frame, const bks_memory *memory) {
    return (bks_code_place){.cpu = &bks_cpu_x86_64,
                            .memory = memory,
                            .pc = frame->pc,
                            .is_return_address = !frame->is_interrupted};
}

/* The frame that the code builds between the function's entry and the PC. */
static bks_path derive_from_entry(const bare_frame *frame, uint64_t entry, bks_row *row) {
    const bks_memory memory = memory_of(frame);
    const bks_code_place place = place_of(frame, &memory);
    return bks_derive_from_entry(&place, entry, row);
}

/* The frame that the code takes down, or completes, before it makes any call. */
static bool derive_at_edge(const bare_frame *frame, bks_row *row) {
    const bks_memory memory = memory_of(frame);
    const bks_code_place place = place_of(frame, &memory);
    return frame->is_interrupted && bks_derive_frame_edge(&place, row);
}

static bool decode(virtual_memory *space, uint64_t address, bks_effect *effect) {
    uint8_t bytes[BKS_LONGEST_INSTRUCTION];
    return memory_read(space, address, bytes, sizeof bytes) == BKS_OK &&
           bks_x86_classify((bks_span){bytes, sizeof bytes}, effect);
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

static const char *name_at(code_map *map, uint64_t address, uint64_t *start) {
    const char *name;
    return code_find_function(map, address, &name, start) == BKS_OK ? name : "";
}

/* These stand for one jump or return, and make a call of their own to mislead the CPU's guesses. */
static bool is_thunk(const char *name) {
    return strstr(name, "__x86_indirect_") || strstr(name, "_return_thunk");
}

/* Where a function jumps to a thunk, its frame is gone. */
static bool describe_thunk(const bare_frame *frame, uint64_t start, bks_frame_layout *layout) {
    bks_effect effect;
    for (uint64_t at = start; at != frame->pc; at += effect.length) {
        if (at > frame->pc || !decode(frame->map->memory, at, &effect))
            return false;
        if (effect.kind == BKS_EFFECT_CALL) {
            layout_frameless(WORD, layout);
            return within(bks_effect_target(&effect, at), at, frame->pc + 1);
        }
        if (!bks_effect_is_padding(&effect) && effect.kind != BKS_EFFECT_OTHER)
            return false;
    }
    layout_frameless(0, layout);
    return true;
}

/* The build checks that a function has linked its record wherever it makes a call. So it has here
 * too, if the code leaves rbp alone on the way to one, or to where it pops rbp. That holds for
 * blocks which no path from the entry reaches: cold parts, and the targets of static keys and
 * fixups. */
static bool leads_to_call(const bare_frame *frame) {
    enum { MAX_STEPS = 256 };
    bks_effect effect;
    uint64_t at = frame->pc;
    for (int step = 0; step < MAX_STEPS && decode(frame->map->memory, at, &effect); step++) {
        uint64_t start = 0;
        /* That one stands in for an instruction, and the compiler does not know of the call. */
        if (effect.kind == BKS_EFFECT_CALL &&
            strstr(name_at(frame->map, bks_effect_target(&effect, at), &start), "__sw_hweight"))
            return false;
        if (bks_effect_is_call(&effect) || (effect.kind == BKS_EFFECT_LOAD && effect.reg == RBP))
            return true;
        if ((effect.written & BKS_BIT(RBP)) || effect.kind == BKS_EFFECT_INDIRECT_JUMP ||
            effect.kind == BKS_EFFECT_RETURN || effect.kind == BKS_EFFECT_BREAKPOINT ||
            (effect.kind == BKS_EFFECT_SET && effect.reg == RBP))
            return false;
        at = effect.kind == BKS_EFFECT_JUMP ? bks_effect_target(&effect, at) : at + effect.length;
        /* A tail call, or the end of the function after a trap. */
        const char *name = name_at(frame->map, at, &start);
        if (!*name || is_thunk(name) || (start == at && !strstr(name, ".cold")))
            return false;
    }
    return false;
}

/* It has the registers of what it interrupted, and no return address. */
static bool is_in_entry_code(const bare_frame *frame) {
    const landmarks *at = &frame->map->symbols->at;
    return within(frame->pc, at->__entry_text_start, at->__entry_text_end);
}

/* What the CPU pushes for an interrupt: the PC, CS, the flags, the SP and SS. */
enum { IRET_CS = WORD, IRET_SP = 3 * WORD, IRET_SS = 4 * WORD };

static bool is_iret_frame(virtual_memory *space, uint64_t place) {
    enum { KERNEL_CS = 0x10, KERNEL_SS = 0x18, USER_CS = 0x33, USER_SS = 0x2b };
    uint64_t cs = memory_peek(space, place + IRET_CS, WORD);
    uint64_t ss = memory_peek(space, place + IRET_SS, WORD);
    return cs == USER_CS ? ss == USER_SS : cs == KERNEL_CS && (ss == KERNEL_SS || !ss);
}

/* An emulator often pauses just as it has delivered an interrupt. The CPU's frame is then on top,
 * or under an error code or a vector, and the other registers are as they were. */
static bool describe_delivery(const bare_frame *frame, bks_frame_layout *layout) {
    for (int32_t offset = 0; offset <= WORD; offset += WORD) {
        if (!is_iret_frame(frame->map->memory, frame->sp + (uint64_t)offset))
            continue;
        *layout = (bks_frame_layout){.base = RSP,
                                     .saved = BKS_BIT(RIP) | BKS_BIT(RSP),
                                     .kept = BKS_BIT(RIP) - 1 - BKS_BIT(RSP),
                                     .offsets = {[RIP] = offset, [RSP] = offset + IRET_SP},
                                     .interrupted = true};
        return true;
    }
    return false;
}

static bool describe_in_entry(const bare_frame *frame, const char *name, uint64_t start,
                              bks_frame_layout *layout) {
    /* Only user mode makes system calls, and rbp may still, or again, be its own. */
    if (bks_starts_with(name, "entry_SYS") || bks_starts_with(name, "syscall_return")) {
        layout->base = RSP;
        layout->outermost = true;
        return true;
    }
    bool is_edge = bks_starts_with(name, "asm_") || !strcmp(name, "native_irq_return_iret");
    return ((is_edge && frame->pc == start) || !strcmp(name, "irq_entries_start")) &&
           describe_delivery(frame, layout);
}

/* An interrupt can come before a function has set rbp, or after it has restored it. */
static bool describe_interrupted(const bare_frame *frame, bks_frame_layout *layout) {
    uint64_t start = 0;
    const char *name = name_at(frame->map, frame->pc, &start);
    if (is_in_entry_code(frame))
        return describe_in_entry(frame, name, start, layout);
    if (is_thunk(name))
        return describe_thunk(frame, start, layout);
    bks_row row;
    if (derive_at_edge(frame, &row) && layout_from_row(&row, layout))
        return true;
    bool is_reached =
        *name && !strstr(name, ".cold") && derive_from_entry(frame, start, &row) > BKS_PATH_TO_JUMP;
    if (is_reached && row.cfa.source == RSP)
        return layout_from_row(&row, layout);
    describe_by_chain(frame, layout);
    return is_reached || leads_to_call(frame);
}

/* A few routines without a frame are called from where there is none either, as ftrace's is. */
static bool describe_frameless_caller(const bare_frame *frame, bks_frame_layout *layout) {
    if (bks_cursor_method(frame->cursor) != BKS_METHOD_LEAF)
        return false;
    uint64_t start = 0;
    const char *name = name_at(frame->map, frame->pc - 1, &start);
    bks_row row;
    return *name && !strstr(name, ".cold") && !is_in_entry_code(frame) &&
           derive_from_entry(frame, start, &row) > BKS_PATH_TO_JUMP && row.cfa.source == RSP &&
           layout_from_row(&row, layout);
}

static bool follows_call_to(virtual_memory *space, uint64_t address, uint64_t callee) {
    bks_effect call;
    return decode(space, address - CALL_SIZE, &call) && call.kind == BKS_EFFECT_CALL &&
           address + (uint64_t)call.offset == callee;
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
    bool has_row =
        derive_from_entry(frame, start, &row) >= BKS_PATH_TO_JUMP || derive_at_edge(frame, &row);
    if (!has_row || !has_locals(frame, &row) || !layout_from_row(&row, layout))
        return BKS_ERROR_NOT_FOUND;
    uint64_t base = layout->base == RSP ? frame->sp : frame->fp;
    uint64_t caller;
    BKS_TRY(read_word(space, base + (uint64_t)layout->offsets[RIP], &caller));
    return follows_call_to(space, caller, start) ? BKS_OK : BKS_ERROR_NOT_FOUND;
}

/* Some releases leave the thunks undefined, though each indirect call passes through one. */
static bks_status describe_without_orc(const bare_frame *frame, bks_frame_layout *layout) {
    uint64_t start = 0;
    if (!frame->is_interrupted || !is_thunk(name_at(frame->map, frame->pc, &start)))
        return describe_by_code(frame, layout);
    return describe_thunk(frame, start, layout) ? BKS_OK : BKS_ERROR_NOT_FOUND;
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
        return describe_without_orc(frame, layout);
    if (frame->is_interrupted ? describe_interrupted(frame, layout)
                              : describe_frameless_caller(frame, layout))
        return BKS_OK;
    *layout = (bks_frame_layout){0};
    describe_by_chain(frame, layout);
    /* The chain passes over the caller of a function that has linked no record. */
    layout->guessed = frame->is_interrupted && frame->fp != frame->sp + 1;
    return BKS_OK;
}
