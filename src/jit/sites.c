#include "jit/sites.h"

#include <stdlib.h>

#include "base/bisect.h"
#include "format/dwarf/cfi.h"
#include "format/win64/info.h"
#include "jit/patch.h"
#include "os/self.h"
#include "registry/record.h"
#include "registry/writer.h"

/* Finds the entry, in a sorted array, that begins with this 32-bit offset. */
static bool find_entry(bks_span table, uint64_t offset, void *entry, size_t size) {
    return bks_copy_last_up_to(table, offset, entry, size) && *(const uint32_t *)entry == offset;
}

void bks_sites_name(bks_map_section *section, bks_span record) {
    bks_registry_region region;
    if (!bks_span_copy(record, 0, &region, sizeof region))
        return;
    bks_span functions = bks_record_item(record, BKS_ITEM_FUNCTIONS);
    bks_span strings = bks_record_item(record, BKS_ITEM_STRINGS);
    for (size_t i = 0; i < section->function_count; i++) {
        bks_mapped_function *function = &section->functions[i];
        bks_registry_function entry;
        if (find_entry(functions, function->view.address - region.start, &entry, sizeof entry)) {
            function->view.name = bks_span_string(strings, entry.name);
            function->end = bks_max(function->end, function->view.address + entry.size);
            function->end_is_exact = true;
        } else if (!functions.size && section->function_count == 1) {
            function->view.name = bks_span_string(bks_record_item(record, BKS_ITEM_NAME), 0);
        }
    }
}

/* A stack map does not say where a function ends, but its unwind table does. */
static void measure(bks_mapped_function *function, const bks_module *module) {
    const bks_cfi cfi = {.cpu = &BKS_HOST_CPU, .section = module->sections[BKS_SECTION_EH_FRAME]};
    const bks_win64_tables tables = bks_win64_tables_of(module, NULL);
    bks_win64_entry entry;
    bks_fde fde;
    bks_fault fault;
    uint64_t end;
    if (bks_win64_find_entry(&tables, function->view.address, &entry, &fault) == BKS_OK &&
        module->base + entry.begin == function->view.address)
        end = module->base + entry.end;
    else if (bks_cfi_find_fde(&cfi, &module->sections[BKS_SECTION_EH_FRAME_HDR],
                              function->view.address, &fde, &fault) == BKS_OK)
        end = fde.end;
    else
        return;
    function->end = bks_max(function->end, end);
    function->end_is_exact = true;
}

static int by_address(const void *a, const void *b) {
    return bks_compare((*(const bks_mapped_function *const *)a)->view.address,
                       (*(const bks_mapped_function *const *)b)->view.address);
}

bks_status bks_live_add(bks_map_section *section, const bks_module *module, bks_error *error) {
    section->managed_count = 0;
    for (size_t i = 0; i < section->function_count; i++) {
        bks_mapped_function *function = &section->functions[i];
        if (!function->record_count)
            continue;
        if (function->view.address < module->start || function->end > module->end ||
            function->end < function->view.address)
            return bks_fail_at(error, BKS_ERROR_ARGUMENT, function->field,
                               "the code at 0x%" PRIx64 "-0x%" PRIx64 " does not hold the sites "
                               "of a function at 0x%" PRIx64 "; is the stack map relocated? See it",
                               module->start, module->end, function->view.address);
        if (!function->end_is_exact)
            measure(function, module);
        if (function->has_statepoints)
            section->managed[section->managed_count++] = function;
    }
    qsort((void *)section->managed, section->managed_count, sizeof(void *), by_address);
    bks_atomic_store(&bks_live.registry, bks_address(bks_registry_ours()));
    if (!bks_address_index_reserve(&bks_live.index, section->record_count, bks_registry_defer))
        return bks_fail_no_memory(error);
    bks_address_index_add(&bks_live.index, section);
    return BKS_OK;
}

void bks_live_unlink(bks_map_section *section, bool restore) {
    for (size_t i = 0; i < section->record_count; i++) {
        bks_patch *patch = bks_pointer(section->records[i].patch);
        if (!patch)
            continue;
        bks_atomic_store(&section->records[i].patch, 0);
        bks_patch_release(patch, restore);
    }
    bks_address_index_remove(&bks_live.index, section, bks_registry_defer);
}

void bks_live_discard(bks_map_section *section) {
    bks_registry_defer(section, bks_address(section->records + section->record_count) -
                                    bks_address(section));
}

void bks_live_remove(bks_map_section *section, bool restore) {
    bks_live_unlink(section, restore);
    bks_live_discard(section);
}
