#include "tables/tables.h"

#include <stdlib.h>

#include "image/elf/elf.h"
#include "os/file.h"

bks_status bks_tables_parse(bks_span file, bool derives, bks_tables **tables, bks_error *error) {
    if (!bks_is_elf(file) && !bks_is_pe(file))
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "%s",
                        bks_is_coff(file) ? "an object's tables have no addresses yet; link it"
                                          : "neither an ELF file nor a PE image");
    bks_tables *made = calloc(1, sizeof *made);
    if (!made)
        return bks_fail_no_memory(error);
    bks_status status =
        (bks_is_elf(file) ? bks_tables_init_elf : bks_tables_init_pe)(made, file, error);
    if (derives && (status == BKS_OK || (status == BKS_ERROR_NOT_FOUND && made->cpu)))
        status = bks_tables_derive(made, file, error);
    if (status == BKS_OK)
        *tables = made;
    else
        bks_tables_destroy(made);
    return status;
}

static bks_status open_file(const char *path, bool derives, bks_tables **tables, bks_error *error) {
    if (!path || !tables)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "the path and the result must not be NULL");
    bks_span file;
    BKS_TRY(bks_os_map_file(path, &file, error));
    bks_status status = bks_tables_parse(file, derives, tables, error);
    if (status == BKS_OK) {
        (*tables)->mapping = file;
    } else {
        bks_os_unmap_file(file);
        bks_error_prefix(error, "%s", path);
    }
    return status;
}

bks_status bks_tables_open(const char *path, bks_tables **tables, bks_error *error) {
    return open_file(path, false, tables, error);
}

bks_status bks_tables_open_derived(const char *path, bks_tables **tables, bks_error *error) {
    return open_file(path, true, tables, error);
}

void bks_tables_destroy(bks_tables *tables) {
    if (!tables)
        return;
    bks_os_unmap_file(tables->mapping);
    bks_writer_deinit(&tables->records);
    bks_derivation_deinit(&tables->derived);
    free(tables->unpacked);
    free(tables);
}

bks_arch bks_tables_arch(const bks_tables *tables) { return tables->cpu->arch; }

static bks_table_rule show_rule(const bks_cpu *cpu, const bks_row *row, bks_rule rule,
                                int32_t number) {
    static const bks_table_rule_kind kinds[] = {[BKS_RULE_UNDEFINED] = BKS_TABLE_RULE_UNDEFINED,
                                                [BKS_RULE_SAME] = BKS_TABLE_RULE_SAME,
                                                [BKS_RULE_CFA] = BKS_TABLE_RULE_CFA,
                                                [BKS_RULE_AT_CFA] = BKS_TABLE_RULE_CFA,
                                                [BKS_RULE_REGISTER] = BKS_TABLE_RULE_REGISTER,
                                                [BKS_RULE_AT_REGISTER] = BKS_TABLE_RULE_REGISTER,
                                                [BKS_RULE_EXPRESSION] = BKS_TABLE_RULE_EXPRESSION,
                                                [BKS_RULE_AT_EXPRESSION] =
                                                    BKS_TABLE_RULE_EXPRESSION};
    bks_table_rule shown = {.number = number, .kind = kinds[rule.kind]};
    shown.is_address = rule.kind == BKS_RULE_AT_CFA || rule.kind == BKS_RULE_AT_REGISTER ||
                       rule.kind == BKS_RULE_AT_EXPRESSION;
    if (shown.kind == BKS_TABLE_RULE_EXPRESSION) {
        shown.expression = row->programs[rule.source] + rule.offset;
        shown.expression_size = rule.size;
    } else {
        shown.offset = rule.offset;
    }
    if (shown.kind == BKS_TABLE_RULE_REGISTER)
        shown.source = (int32_t)bks_cpu_number(cpu, rule.source);
    return shown;
}

static const bks_table_row *show(bks_tables *tables, const bks_row *row) {
    const bks_cpu *cpu = tables->cpu;
    bks_table_row *shown = &tables->shown;
    shown->start = row->start;
    shown->end = row->end;
    shown->flags = (row->flags & BKS_ROW_SIGNAL ? BKS_TABLE_ROW_INTERRUPTED : 0U) |
                   (row->flags & BKS_ROW_SIGNED ? BKS_TABLE_ROW_SIGNED : 0U);
    shown->cfa = show_rule(cpu, row, row->cfa, BKS_REGISTER_SP);
    shown->cfa_addend = row->cfa_addend;
    shown->rules = tables->rules;
    shown->rule_count = 0;
    for (uint64_t left = row->ruled; left; left &= left - 1) {
        unsigned slot = bks_lowest_bit(left);
        tables->rules[shown->rule_count++] =
            show_rule(cpu, row, row->rules[slot], (int32_t)bks_cpu_number(cpu, slot));
    }
    return shown;
}

bks_status bks_tables_next(bks_tables *tables, const bks_table_row **row, bks_error *error) {
    bks_row decoded;
    bks_status status = tables->next(tables, &decoded, error);
    tables->pc = status == BKS_OK && decoded.end > tables->pc ? decoded.end : tables->end;
    if (status == BKS_OK)
        *row = show(tables, &decoded);
    return status;
}

bks_status bks_tables_find(bks_tables *tables, uint64_t address, const bks_table_row **row,
                           bks_error *error) {
    bks_row decoded;
    uint64_t base = address < tables->rva_limit ? tables->rva_base : 0;
    bks_status status = tables->find(tables, base + address, &decoded, error);
    if (status == BKS_ERROR_NOT_FOUND)
        return bks_fail(error, status, "no unwind table covers 0x%" PRIx64, address);
    if (status == BKS_OK)
        *row = show(tables, &decoded);
    return status;
}
