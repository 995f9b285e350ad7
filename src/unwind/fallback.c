#include "unwind/fallback.h"

#include "arch/stubs.h"
#include "unwind/tables.h"

enum { LONGEST_PATTERN = 16, FRAME_RECORD_SIZE = 16, LARGEST_GUESSED_FRAME = 1 << 24 };

/* The bytes around a PC. Those at the edge of a mapping may be missing. */
typedef struct code_window {
    uint8_t bytes[2 * LONGEST_PATTERN];
    size_t first, end;
} code_window;

static void read_window(bks_target *target, uint64_t pc, code_window *window) {
    enum { PAGE = 4096 };
    uint64_t origin = pc - LONGEST_PATTERN;
    window->first = 0;
    window->end = sizeof window->bytes;
    if (bks_target_read(target, origin, window->bytes, sizeof window->bytes) == BKS_OK)
        return;
    window->first = LONGEST_PATTERN - bks_min(pc % PAGE, LONGEST_PATTERN);
    window->end = LONGEST_PATTERN + bks_min(PAGE - pc % PAGE, LONGEST_PATTERN);
    if (bks_target_read(target, origin + window->first, window->bytes + window->first,
                        window->end - window->first) != BKS_OK)
        window->first = window->end = 0;
}

static bool matches_at(const code_window *window, const char *pattern, size_t position) {
    static const char digits[] = "0123456789abcdef";
    for (; *pattern; pattern += 2, position++) {
        if (position < window->first || position >= window->end)
            return false;
        uint8_t byte = window->bytes[position];
        if ((pattern[0] != '.' && pattern[0] != digits[byte >> 4]) ||
            (pattern[1] != '.' && pattern[1] != digits[byte & 15]))
            return false;
    }
    return true;
}

static const bks_stub *match(bks_target *target, uint64_t pc, bool is_return_address,
                             const bks_stub *stubs, size_t count) {
    code_window window;
    read_window(target, pc, &window);
    for (const bks_stub *stub = stubs; stub < stubs + count; stub++) {
        /* Nothing returns into a stub, though a return may arrive at a trampoline's start. */
        uint64_t stops = stub->stops;
        if (is_return_address)
            stops &= stub->kind == BKS_STUB_SIGRETURN || stub->kind == BKS_STUB_FIBER_START;
        for (; stops; stops &= stops - 1)
            if (matches_at(&window, stub->pattern, LONGEST_PATTERN - bks_lowest_bit(stops)))
                return stub;
    }
    return NULL;
}

static void frameless_row(const bks_walker *walker, unsigned pushed, bks_row *row) {
    const bks_cpu *cpu = walker->target->cpu;
    bks_row_init(row, cpu, walker->frame.pc);
    row->cfa = bks_rule_of(BKS_RULE_REGISTER, cpu->sp, (int32_t)(pushed + cpu->call_push));
    if (cpu->call_push)
        bks_row_save_at_cfa(row, cpu->pc, -cpu->call_push);
}

static const bks_stub *stub_at(const bks_walker *walker) {
    const bks_cpu *cpu = walker->target->cpu;
    return match(walker->target, walker->frame.pc, walker->at_return_address,
                 cpu->known_code->stubs, cpu->known_code->stub_count);
}

bool bks_at_sigreturn(const bks_walker *walker) {
    const bks_stub *stub = stub_at(walker);
    return stub && stub->kind == BKS_STUB_SIGRETURN;
}

bool bks_stub_row(const bks_walker *walker, bks_row *row) {
    const bks_cpu *cpu = walker->target->cpu;
    const bks_stub *stub = stub_at(walker);
    if (!stub)
        return false;
    frameless_row(walker, stub->pushed, row);
    uint64_t result = 1;
    bks_fault ignored;
    if (stub->kind == BKS_STUB_CLONE)
        (void)bks_walker_get(walker, &walker->frame, 0, &result, &ignored);
    if (stub->kind == BKS_STUB_FIBER_START || result == 0) {
        row->flags = BKS_ROW_OUTERMOST;
    } else if (stub->kind == BKS_STUB_SIGRETURN) {
        row->flags = BKS_ROW_SIGNAL;
        row->cfa.offset = cpu->signal_context;
        row->return_slot = cpu->pc;
        for (unsigned slot = 0; slot < cpu->general_count + cpu->context_vectors; slot++)
            bks_row_save_at_cfa(row, slot, cpu->context_offsets[slot]);
    }
    return true;
}

bool bks_follows_call(bks_target *target, uint64_t pc) {
    const bks_cpu *cpu = target->cpu;
    uint8_t code[8];
    bks_status status = bks_target_read(target, pc - sizeof code, code, sizeof code);
    if (status != BKS_OK)
        return status == BKS_ERROR_NOT_IN_DUMP;
    if (cpu->known_code->ends_in_call(code))
        return true;
    /* A signal handler's or a fiber's return address was planted rather than pushed by a call. */
    return match(target, pc, true, cpu->known_code->stubs, cpu->known_code->stub_count) != NULL;
}

static bool leads_to_call(const bks_walker *walker, const bks_row *row) {
    bks_frame_state caller;
    bks_fault ignored;
    return bks_evaluate_row(walker, row, &caller, &ignored) == BKS_OK &&
           bks_follows_call(walker->target, bks_strip_signature(walker->target, caller.pc));
}

bool bks_at_wild_call(const bks_walker *walker, bool in_module) {
    const bks_target *target = walker->target;
    if (!walker->at_return_address && target->is_data &&
        target->is_data(target->context, walker->frame.pc))
        return true;
    if (in_module)
        return false;
    uint8_t byte;
    if (bks_target_read(walker->target, walker->frame.pc, &byte, 1) == BKS_ERROR_UNMAPPED)
        return true;
    /* Data can be read. But in running code, a register seldom holds the PC itself. */
    const bks_cpu *cpu = walker->target->cpu;
    for (unsigned slot = 0; slot < cpu->general_count && !walker->at_return_address; slot++) {
        uint64_t value;
        bks_fault ignored;
        if (slot != cpu->pc && slot != cpu->return_slot &&
            bks_walker_get(walker, &walker->frame, slot, &value, &ignored) == BKS_OK &&
            value == walker->frame.pc)
            return true;
    }
    return false;
}

bool bks_wild_call_row(const bks_walker *walker, bks_row *row) {
    if (walker->at_return_address)
        return false;
    frameless_row(walker, 0, row);
    row->flags = BKS_ROW_SIGNED;
    return leads_to_call(walker, row);
}

static bool at_frame_edge(const bks_walker *walker, bks_row *row) {
    const bks_cpu *cpu = walker->target->cpu;
    const bks_stub *edge = walker->at_return_address ? NULL
                                                     : match(walker->target, walker->frame.pc,
                                                             false, cpu->known_code->frame_edges,
                                                             cpu->known_code->frame_edge_count);
    if (edge)
        frameless_row(walker, edge->pushed, row);
    return edge != NULL;
}

/* An interpreter such as the JVM's pushes the address at which it resumes, and jumps. */
BKS_NOINLINE static bool leads_into_jit(const bks_walker *walker, const bks_row *row) {
    bks_frame_state caller;
    bks_fault ignored;
    bks_module module;
    return bks_evaluate_row(walker, row, &caller, &ignored) == BKS_OK &&
           bks_target_find_module(walker->target, bks_strip_signature(walker->target, caller.pc),
                                  &module) == BKS_OK &&
           (module.flags & BKS_MODULE_JIT);
}

bool bks_frame_pointer_row(const bks_walker *walker, bool promised, bks_row *row) {
    const bks_cpu *cpu = walker->target->cpu;
    if (!at_frame_edge(walker, row)) {
        bks_row_init(row, cpu, walker->frame.pc);
        row->cfa = bks_rule_of(BKS_RULE_REGISTER, cpu->fp, FRAME_RECORD_SIZE);
        /* The chain does not say where the other registers went. */
        for (uint64_t left = cpu->preserved; left; left &= left - 1)
            bks_row_set(row, bks_lowest_bit(left), bks_rule_of(BKS_RULE_UNDEFINED, 0, 0));
        bks_row_save_at_cfa(row, cpu->fp, -FRAME_RECORD_SIZE);
        bks_row_save_at_cfa(row, cpu->return_slot, -FRAME_RECORD_SIZE / 2);

        uint64_t fp;
        bks_fault ignored;
        if (!promised &&
            (bks_walker_get(walker, &walker->frame, cpu->fp, &fp, &ignored) != BKS_OK || fp % 8 ||
             fp - walker->frame.sp > LARGEST_GUESSED_FRAME))
            return false;
    }
    row->flags = BKS_ROW_SIGNED;
    return promised || leads_to_call(walker, row) || leads_into_jit(walker, row);
}

static bool saves_frame_record(const bks_cpu *cpu, const bks_row *row) {
    if (!bks_row_has(row, cpu->fp) || !bks_row_has(row, cpu->return_slot))
        return false;
    bks_rule fp = row->rules[cpu->fp], link = row->rules[cpu->return_slot];
    return fp.kind == BKS_RULE_AT_CFA && link.kind == BKS_RULE_AT_CFA &&
           (int64_t)link.offset - fp.offset == FRAME_RECORD_SIZE / 2;
}

BKS_NOINLINE void bks_correct_guessed_sp(const bks_walker *walker, bks_frame_state *caller) {
    const bks_cpu *cpu = walker->target->cpu;
    bks_row row;
    uint64_t fp;
    bks_fault ignored;
    if (!bks_peek_row(walker->target, caller->pc - 1, &row) || !saves_frame_record(cpu, &row) ||
        row.cfa.kind != BKS_RULE_REGISTER || row.cfa.source != cpu->sp ||
        bks_walker_get(walker, caller, cpu->fp, &fp, &ignored) != BKS_OK)
        return;
    uint64_t sp = fp - (uint64_t)row.rules[cpu->fp].offset - (uint64_t)row.cfa.offset;
    if (sp % FRAME_RECORD_SIZE || sp - caller->sp > LARGEST_GUESSED_FRAME)
        return;
    caller->sp = sp;
    bks_frame_set_value(caller, cpu->sp, sp);
}
