/* The memory that a reader of the registry will ask for. It is read through the target even in this
 * process, whose heap a crash may have damaged. */
#include <backstair/crash.h>

#include "registry/record.h"
#include "space/sources/registry.h"

typedef struct lister {
    bks_target *target;
    bks_range_visitor visit;
    void *context;
} lister;

/* Unwind info that the record has no copy of lies in the region's read-only data. */
static bks_status list_unwind_info(const lister *l, const bks_section *record) {
    const bks_memory *memory = &l->target->memory;
    bks_section item;
    bks_registry_data data = {0};
    bks_status status = bks_record_find(record, memory, BKS_ITEM_XDATA, &item);
    if (status != BKS_END)
        return status;
    if (bks_record_find(record, memory, BKS_ITEM_PDATA, &item) == BKS_OK &&
        bks_record_find(record, memory, BKS_ITEM_DATA, &item) == BKS_OK)
        BKS_TRY(bks_section_read(&item, memory, 0, &data, sizeof data));
    return data.rodata_size ? l->visit(l->context, data.rodata, data.rodata_size) : BKS_OK;
}

/* The code is needed because Win64 tables leave epilogs to be recognized by their instructions. */
static bks_status list_region(void *context, uint64_t record) {
    const lister *l = context;
    bks_registry_region region;
    BKS_TRY(bks_target_read(l->target, record, &region, sizeof region));
    if (region.record_size > BKS_REGISTRY_MAX_RECORD)
        return BKS_ERROR_MALFORMED;
    BKS_TRY(l->visit(l->context, record, region.record_size));
    BKS_TRY(l->visit(l->context, region.start, region.code_size));
    return list_unwind_info(l, &(bks_section){record, region.record_size, NULL});
}

static bks_status list_node(void *context, uint64_t node) {
    const lister *l = context;
    return l->visit(l->context, node, sizeof(bks_registry_node));
}

static bks_status list_registry(lister *l, uint64_t address) {
    BKS_TRY(l->visit(l->context, address, sizeof(bks_registry_header)));
    return bks_registry_walk(&l->target->memory, address, list_region, list_node, l);
}

static bks_status list_own(lister *l) {
    BKS_TRY(l->visit(l->context, bks_address(&bks_anchor), sizeof bks_anchor));
    const bks_registry_header *registry = bks_registry_first();
    for (size_t i = 0; registry && i < BKS_REGISTRY_MAX_COPIES; i++) {
        BKS_TRY(list_registry(l, bks_address(registry)));
        registry = bks_registry_next(registry);
    }
    return BKS_OK;
}

static bks_status list_remote(lister *l) {
    const bks_remote_regions *regions = bks_remote_regions_of(l->target);
    for (size_t i = 0; i < regions->anchor_count; i++)
        BKS_TRY(l->visit(l->context, regions->anchors[i], sizeof(bks_registry_anchor)));
    for (size_t i = 0; i < regions->registry_count; i++)
        BKS_TRY(list_registry(l, regions->registries[i]));
    return BKS_OK;
}

bks_status bks_crash_each_range(bks_target *target, bks_range_visitor visit, void *context) {
    BKS_EACH_LAYER (layer, target) {
        lister l = {layer, visit, context};
        BKS_TRY(layer->is_self ? list_own(&l) : list_remote(&l));
    }
    return BKS_OK;
}
