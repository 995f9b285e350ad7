/* Code that commonly has no table, known by its instructions. */
#include "unwind/rows/known_code.h"

static const bks_stub *stub_at(const bks_query *query, uint64_t *start) {
    const bks_known_code *known = query->target->cpu->known_code;
    return bks_match_code(query->target, query->pc, query->is_return_address, known->stubs,
                          known->stub_count, start);
}

bool bks_at_sigreturn(const bks_query *query) {
    const bks_stub *stub = stub_at(query, NULL);
    return stub && stub->kind == BKS_STUB_SIGRETURN;
}

void bks_sigreturn_row(const bks_query *query, bks_row *row) {
    const bks_cpu *cpu = query->target->cpu;
    bks_row_init(row, cpu, query->pc);
    row->flags = BKS_ROW_SIGNAL;
    row->cfa = bks_rule_of(BKS_RULE_REGISTER, cpu->sp, cpu->signal_context);
    row->return_slot = cpu->pc;
    for (unsigned slot = 0; slot < cpu->general_count + cpu->context_vectors; slot++)
        bks_row_save_at_cfa(row, slot, cpu->context_offsets[slot]);
}

static bool is_new_thread(const bks_walker *walker) {
    uint64_t result;
    return bks_cursor_get((const bks_cursor *)walker, 0, &result) == BKS_OK && !result;
}

bks_status bks_stub_row(const bks_query *query, bks_row *row) {
    const bks_stub *stub = stub_at(query, NULL);
    if (!stub)
        return BKS_ERROR_NOT_FOUND;
    bks_frameless_row(query, stub->pushed, row);
    if (stub->kind == BKS_STUB_SIGRETURN)
        bks_sigreturn_row(query, row);
    if (stub->kind == BKS_STUB_FIBER_START ||
        (stub->kind == BKS_STUB_CLONE && is_new_thread(query->walker)))
        row->flags = BKS_ROW_OUTERMOST;
    return BKS_OK;
}
