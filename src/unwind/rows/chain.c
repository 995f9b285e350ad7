/* The frame-pointer chain. */
#include "unwind/resolve.h"
#include "unwind/rows/known_code.h"

enum { FRAME_RECORD_SIZE = 16, LARGEST_GUESSED_FRAME = 1 << 24 };

/* Returns false at the edge of a function, where the frame pointer is the caller's. */
static bool make_row(const bks_query *query, bks_row *row) {
    const bks_cpu *cpu = query->target->cpu;
    bool edge = !query->is_return_address && bks_frame_edge_row(query, row);
    if (!edge) {
        bks_row_init(row, cpu, query->pc);
        row->cfa = bks_rule_of(BKS_RULE_REGISTER, cpu->fp, FRAME_RECORD_SIZE);
        /* The chain does not say where the other registers went. */
        for (uint64_t left = cpu->preserved; left; left &= left - 1)
            bks_row_set(row, bks_lowest_bit(left), bks_rule_of(BKS_RULE_UNDEFINED, 0, 0));
        bks_row_save_at_cfa(row, cpu->fp, -FRAME_RECORD_SIZE);
        bks_row_save_at_cfa(row, cpu->return_slot, -FRAME_RECORD_SIZE / 2);
    }
    row->flags = BKS_ROW_SIGNED;
    return !edge;
}

bks_status bks_promised_chain_row(const bks_query *query, bks_row *row) {
    if (!query->module || !(query->module->flags & BKS_MODULE_FRAME_POINTERS))
        return BKS_ERROR_NOT_FOUND;
    (void)make_row(query, row);
    return BKS_OK;
}

static bool frame_pointer_is_near(const bks_walker *walker) {
    uint64_t fp;
    return bks_cursor_get((const bks_cursor *)walker, BKS_REGISTER_FP, &fp) == BKS_OK &&
           fp % 8 == 0 && fp - walker->frame.sp <= LARGEST_GUESSED_FRAME;
}

/* An interpreter such as the JVM's pushes the address at which it resumes, and jumps. */
BKS_NOINLINE static bool is_in_jit(bks_target *target, uint64_t pc) {
    bks_module module;
    bks_pin pin;
    bks_status status = bks_target_pin_module(target, pc, &module, &pin);
    bks_registry_unpin(pin);
    return status == BKS_OK && (module.flags & BKS_MODULE_JIT);
}

bks_status bks_guessed_chain_row(const bks_query *query, bks_row *row) {
    /* Win64 code uses its frame register in other ways, so there is no chain to follow. */
    if (query->target->accessors.windows || bks_at_wild_call(query) ||
        (make_row(query, row) && !frame_pointer_is_near(query->walker)))
        return BKS_ERROR_NOT_FOUND;
    uint64_t caller = bks_peek_caller(query->walker, row);
    bool looks_right =
        bks_follows_call(query->target, caller) || (caller && is_in_jit(query->target, caller));
    return looks_right ? BKS_OK : BKS_ERROR_NOT_FOUND;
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
