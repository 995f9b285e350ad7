/* Checks and indexes each region's stack map. A JIT's state is its index of IDs. */
#include <stdlib.h>

#include "jit/jit.h"
#include "jit/sites.h"
#include "os/lock.h"
#include "os/self.h"
#include "registry/record.h"

static bks_status open_ids(const bks_jit_options *options, void **state, bks_error *error) {
    (void)options;
    *state = calloc(1, sizeof(bks_map));
    return *state ? BKS_OK : bks_fail_no_memory(error);
}

static void close_ids(void *state) {
    bks_map_deinit(state, NULL);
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
    if (!bks_id_index_add(state, section)) {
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
    bks_id_index_remove(state, section);
    bks_live_remove(section, false);
}

const bks_publisher bks_stack_map_publisher = {
    .open = open_ids, .close = close_ids, .add = add_region, .remove = remove_region};

const bks_site *bks_jit_find_site(bks_jit *jit, uint64_t id, const bks_site *after) {
    const bks_site *site = NULL;
    bks_os_lock_writers();
    for (size_t i = 0; i < jit->publisher_count; i++)
        if (jit->publishers[i].calls == &bks_stack_map_publisher)
            site = bks_id_index_find(jit->publishers[i].state, id, after);
    bks_os_unlock_writers();
    return site;
}
