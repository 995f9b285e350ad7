/* The memory that a reader of the registry will ask for. It is read through the target even in this
 * process, whose heap a crash may have damaged. */
#include <backstair/crash.h>

#include "space/remote.h"

typedef struct lister {
    bks_target *target;
    bks_range_visitor visit;
    void *context;
    size_t budget;
} lister;

/* Unwind info that the record has no copy of lies in the region's read-only data. */
static bks_status list_unwind_info(const lister *l, uint64_t record, uint32_t size) {
    bks_registry_data data = {0};
    bool wants_rodata = false;
    bks_registry_item item;
    for (uint64_t at = sizeof(bks_registry_region); at < size;
         at += sizeof item + bks_align_up(item.size, 8)) {
        BKS_TRY(bks_target_read(l->target, record + at, &item, sizeof item));
        if (item.kind == BKS_ITEM_XDATA)
            return BKS_OK;
        if (item.kind == BKS_ITEM_DATA)
            BKS_TRY(bks_target_read(l->target, record + at + sizeof item, &data, sizeof data));
        wants_rodata |= item.kind == BKS_ITEM_PDATA;
    }
    return wants_rodata && data.rodata_size ? l->visit(l->context, data.rodata, data.rodata_size)
                                            : BKS_OK;
}

/* The code is needed because Win64 tables leave epilogs to be recognized by their instructions. */
static bks_status list_region(const lister *l, uint64_t record) {
    bks_registry_region region;
    BKS_TRY(bks_target_read(l->target, record, &region, sizeof region));
    if (region.record_size > BKS_REGISTRY_MAX_RECORD)
        return BKS_ERROR_MALFORMED;
    BKS_TRY(l->visit(l->context, record, region.record_size));
    BKS_TRY(l->visit(l->context, region.start, region.code_size));
    return list_unwind_info(l, record, region.record_size);
}

/* Shifts fall on the way down, which bounds the recursion at 16 levels. */
static bks_status list_link(lister *l, uint64_t link, uint64_t parent_shift) {
    if (!link)
        return BKS_OK;
    if (!l->budget--)
        return BKS_ERROR_LIMIT;
    if (link & BKS_REGISTRY_LEAF)
        return list_region(l, link - BKS_REGISTRY_LEAF);
    bks_registry_node node;
    BKS_TRY(bks_target_read(l->target, link, &node, sizeof node));
    if (node.shift >= parent_shift || node.shift % 4)
        return BKS_ERROR_MALFORMED;
    BKS_TRY(l->visit(l->context, link, sizeof node));
    for (size_t i = 0; i < BKS_REGISTRY_FANOUT; i++)
        BKS_TRY(list_link(l, node.children[i], node.shift));
    return BKS_OK;
}

static bks_status list_registry(lister *l, uint64_t address) {
    enum { ADDRESS_BITS = 64 };
    bks_pin pin = l->target->is_self ? bks_registry_pin(bks_pointer(address)) : NULL;
    bks_registry_header header;
    bks_status status = bks_target_read(l->target, address, &header, sizeof header);
    if (status == BKS_OK)
        status = l->visit(l->context, address, sizeof header);
    if (status == BKS_OK)
        status = list_link(l, header.root, ADDRESS_BITS);
    bks_registry_unpin(pin);
    return status;
}

bks_status bks_crash_each_range(bks_target *target, bks_range_visitor visit, void *context) {
    lister l = {target, visit, context, 2 * (size_t)BKS_REGISTRY_MAX_REGIONS};
    if (target->is_self) {
        BKS_TRY(visit(context, bks_address(&bks_anchor), sizeof bks_anchor));
        const bks_registry_header *registry = bks_registry_first();
        for (size_t i = 0; registry && i < BKS_REGISTRY_MAX_COPIES; i++) {
            BKS_TRY(list_registry(&l, bks_address(registry)));
            registry = bks_registry_next(registry);
        }
        return BKS_OK;
    }
    const bks_remote_regions *regions = &((const bks_remote *)target)->regions;
    for (size_t i = 0; i < regions->anchor_count; i++)
        BKS_TRY(visit(context, regions->anchors[i], sizeof(bks_registry_anchor)));
    for (size_t i = 0; i < regions->registry_count; i++)
        BKS_TRY(list_registry(&l, regions->registries[i]));
    return BKS_OK;
}
