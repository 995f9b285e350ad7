/* The function tables that another Windows process has registered with the system. */
#include "base/ranges.h"
#include "format/win64/dynamic.h"
#include "os/search.h"
#include "space/sources/list_sites.h"
#include "space/target.h"

typedef struct function_tables {
    bool is_read;
    bks_writer code; /* bks_dynamic_code */
    bks_ranges ranges;
} function_tables;

/* A function outranks the gap between another table's. */
#define IS_FUNCTION BKS_BIT(63)

static bks_status take_each(void *context, const bks_dynamic_code *code) {
    function_tables *tables = context;
    bks_ranges_add(&tables->ranges, code->start, code->end - code->start,
                   BKS_ITEM_COUNT(tables->code, bks_dynamic_code) |
                       (code->entry ? IS_FUNCTION : 0));
    bks_write_bytes(&tables->code, code, sizeof *code);
    return tables->code.failed ? BKS_ERROR_NO_MEMORY : BKS_OK;
}

static bks_status read_list(function_tables *tables, bks_space *space) {
    const bks_mapping *mapping = BKS_ITEMS(space->mappings, bks_mapping);
    size_t left = BKS_ITEM_COUNT(space->mappings, bks_mapping);
    for (; left && !bks_is_windows_file(mapping->path, "ntdll.dll"); left--)
        mapping++;
    bks_list_site list;
    if (!left || !bks_find_function_table_list(&space->own_memory, mapping->start, &list))
        return BKS_OK;
    bks_dynamic_search search = {&space->own_memory, 0, UINT64_MAX, take_each, tables, 0, false};
    bks_status status = bks_search_dynamic(&search, &list);
    if (status == BKS_ERROR_LIMIT)
        bks_warn(&space->warnings,
                 "the registered function tables have over %d entries; the rest are left out",
                 BKS_MAX_DYNAMIC_STEPS);
    return status != BKS_ERROR_NO_MEMORY && bks_ranges_sort(&tables->ranges) ? BKS_OK
                                                                             : BKS_ERROR_NO_MEMORY;
}

static void forget(bks_space *space, void *state) {
    function_tables *tables = state;
    (void)space;
    bks_writer_deinit(&tables->code);
    bks_ranges_deinit(&tables->ranges);
    tables->is_read = false;
}

static bks_status find(bks_space *space, void *state, uint64_t pc, bks_module *module,
                       bks_pin *pin) {
    function_tables *tables = state;
    (void)pin;
    if (!tables->is_read && read_list(tables, space) != BKS_OK) {
        forget(space, tables);
        return BKS_ERROR_NO_MEMORY;
    }
    tables->is_read = true;
    const bks_range *range = bks_ranges_find(&tables->ranges, pc);
    if (!range)
        return BKS_ERROR_NOT_FOUND;
    bks_describe_dynamic(&space->own_memory,
                         &BKS_ITEMS(tables->code, bks_dynamic_code)[range->value & ~IS_FUNCTION],
                         pc, module);
    return BKS_OK;
}

const bks_code_source bks_function_tables_source = {.state_size = sizeof(function_tables),
                                                    .serves = BKS_SERVES_WINDOWS_PROCESSES,
                                                    .find = find,
                                                    .forget = forget};
