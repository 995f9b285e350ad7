/* The frame-pointer chain. */
#include "unwind/rows/chain.h"

#include "registry/record.h"
#include "unwind/effort.h"
#include "unwind/resolve.h"
#include "unwind/rows/evidence.h"
#include "unwind/rows/known_code.h"

void bks_chain_row(const bks_query *query, bks_row *row) {
    const bks_cpu *cpu = query->target->cpu;
    bks_row_init(row, cpu, query->pc);
    row->cfa = bks_rule_of(BKS_RULE_REGISTER, cpu->fp, BKS_FRAME_RECORD_SIZE);
    /* The chain does not say where the other registers went. */
    bks_row_lose(row, cpu->preserved);
    bks_row_save_at_cfa(row, cpu->fp, -BKS_FRAME_RECORD_SIZE);
    bks_row_save_at_cfa(row, cpu->return_slot, -BKS_FRAME_RECORD_SIZE / 2);
    row->flags = BKS_ROW_SIGNED;
}

/* What the commit derived from the code of a region. */
BKS_NOINLINE static bool find_committed_row(const bks_query *query, bks_row *row) {
    const bks_module *module = query->module;
    bks_span record = bks_section_span(&module->sections[BKS_SECTION_REGION]);
    const bks_section header = bks_record_section(record, BKS_ITEM_CHAIN_INDEX);
    bks_span table = bks_record_item(record, BKS_ITEM_CHAIN_FRAME);
    const bks_cfi cfi = {.cpu = query->target->cpu,
                         .section = {module->start, table.size, table.data}};
    uint64_t address = bks_query_address(query);
    bks_fde fde;
    bks_fault ignored;
    return header.size && bks_cfi_find_fde(&cfi, &header, address, &fde, &ignored) == BKS_OK &&
           bks_effort_spend(query->target, fde.program.size, query->pc, &ignored) == BKS_OK &&
           bks_cfi_row(&cfi, &fde, address, row, &ignored) == BKS_OK;
}

/* At the edges of a function, the frame pointer is the caller's. */
BKS_NOINLINE static bool find_edge_row(const bks_query *query, bks_row *row) {
    const bks_code_place place = bks_place_of(query);
    if (bks_derive_frame_edge(&place, row))
        return true;
    /* A walk of this process that does not guess has too little stack for the longer search. */
    uint64_t entry = query->target->is_self ? 0 : bks_known_entry(query);
    return entry && bks_derive_from_entry(&place, entry, row) > BKS_PATH_TO_JUMP &&
           bks_follows_call(query->target, bks_caller_by(query->walker, row).pc);
}

bks_status bks_promised_chain_row(const bks_query *query, bks_row *row) {
    if (!query->module || !(query->module->flags & BKS_MODULE_FRAME_POINTERS))
        return BKS_ERROR_NOT_FOUND;
    if (!find_committed_row(query, row) && (query->is_return_address || !find_edge_row(query, row)))
        bks_chain_row(query, row);
    row->flags |= BKS_ROW_SIGNED;
    return BKS_OK;
}

bool bks_saves_frame_record(const bks_cpu *cpu, const bks_row *row) {
    if (!bks_row_has(row, cpu->fp) || !bks_row_has(row, cpu->return_slot))
        return false;
    bks_rule fp = row->rules[cpu->fp], link = row->rules[cpu->return_slot];
    return fp.kind == BKS_RULE_AT_CFA && link.kind == BKS_RULE_AT_CFA &&
           (int64_t)link.offset - fp.offset == BKS_FRAME_RECORD_SIZE / 2;
}

BKS_NOINLINE void bks_correct_guessed_sp(const bks_walker *walker, bks_frame_state *caller) {
    const bks_cpu *cpu = walker->target->cpu;
    bks_row row;
    uint64_t fp;
    bks_fault ignored;
    if (!bks_peek_row(walker->target, caller->pc - 1, &row) || !bks_saves_frame_record(cpu, &row) ||
        !bks_row_counts_from(&row, cpu->sp) ||
        bks_walker_get(walker, caller, cpu->fp, &fp, &ignored) != BKS_OK)
        return;
    uint64_t sp = bks_sp_by_record(cpu, &row, fp);
    if (sp % BKS_FRAME_RECORD_SIZE || sp - caller->sp > BKS_LARGEST_GUESSED_FRAME)
        return;
    caller->sp = sp;
    bks_frame_set_value(caller, cpu->sp, sp);
}
