/* Checks and indexes each region's stack map. */
#include <stdlib.h>

#include "jit/jit.h"
#include "jit/sites.h"
#include "jit/sites_held.h"
#include "os/lock.h"
#include "os/self.h"
#include "registry/record.h"

typedef struct jit_sites {
    bks_map ids;
    bks_held_sites held;
} jit_sites;

static bks_status open_ids(const bks_jit_options *options, void **state, bks_error *error) {
    (void)options;
    *state = calloc(1, sizeof(jit_sites));
    return *state ? BKS_OK : bks_fail_no_memory(error);
}

static void close_ids(void *state) {
    jit_sites *sites = state;
    bks_held_sites_deinit(&sites->held);
    bks_map_deinit(&sites->ids, NULL);
    free(state);
}

static bks_status add_region(void *state, const bks_registry_region *record, void **slot,
                             bks_error *error) {
    (void)slot;
    bks_section bytes = bks_record_section(bks_record_span(record), BKS_ITEM_STACK_MAP);
    if (!bytes.size)
        return BKS_OK;
    bks_module module = {0};
    (void)bks_record_describe(bks_record_span(record), &module);
    bks_map_section *section;
    BKS_TRY(bks_map_section_parse(bks_section_span(&bytes), BKS_HOST_ARCH, false, &section, error));
    if (!section->record_count) {
        free(section);
        return BKS_OK;
    }
    bks_sites_name(section, bks_record_span(record));
    bks_status status = bks_live_add(section, &module, error);
    if (status != BKS_OK) {
        free(section);
        return status;
    }
    if (!bks_id_index_add(&((jit_sites *)state)->ids, section)) {
        bks_live_remove(section, false);
        return bks_fail_no_memory(error);
    }
    return BKS_OK;
}

static void remove_region(void *state, const bks_registry_region *record, void **slot) {
    (void)slot;
    bks_map_section *section;
    if (bks_live_section_of(record, &section) != BKS_OK)
        return;
    jit_sites *sites = state;
    bks_entry *entry = bks_entry_of(record);
    entry->is_held = bks_held_sites_keep(&sites->held, section, record);
    bks_id_index_remove(&sites->ids, section);
    bks_live_unlink(section, false);
    if (!entry->is_held)
        bks_live_discard(section);
}

const bks_publisher bks_stack_map_publisher = {
    .open = open_ids, .close = close_ids, .add = add_region, .remove = remove_region};

const bks_site *bks_jit_find_site(bks_jit *jit, uint64_t id, const bks_site *after) {
    const bks_site *site = NULL;
    bks_os_lock_writers();
    for (size_t i = 0; i < jit->publisher_count; i++) {
        jit_sites *sites = jit->publishers[i].state;
        if (jit->publishers[i].calls == &bks_stack_map_publisher)
            site = bks_held_sites_find(&sites->held, &sites->ids, id, after);
    }
    bks_os_unlock_writers();
    return site;
}

static bool holds(const bks_mapped_function *function, uint64_t address) {
    return address == function->view.address ||
           (address > function->view.address && address < function->end);
}

static size_t list_sites(const bks_jit *jit, uint64_t address, bool of_function,
                         const bks_site **sites, size_t capacity) {
    size_t count = 0;
    bks_map_section *section;
    bks_os_lock_writers();
    const bks_entry *entry = bks_entry_find(address);
    bool has_sites =
        entry && entry->jit == jit && bks_live_section_of(&entry->record, &section) == BKS_OK;
    for (size_t i = 0; has_sites && i < section->function_count; i++) {
        const bks_mapped_function *function = &section->functions[i];
        if (of_function && !holds(function, address))
            continue;
        for (size_t n = 0; n < function->record_count && count + n < capacity; n++)
            sites[count + n] = bks_site_of(&function->records[n]);
        count += function->record_count;
    }
    bks_os_unlock_writers();
    return count;
}

size_t bks_jit_region_sites(bks_jit *jit, const void *address, const bks_site **sites,
                            size_t capacity) {
    return list_sites(jit, bks_address(address), false, sites, capacity);
}

size_t bks_jit_function_sites(bks_jit *jit, const void *address, const bks_site **sites,
                              size_t capacity) {
    return list_sites(jit, bks_address(address), true, sites, capacity);
}
