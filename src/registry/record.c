#include "registry/record.h"

static bks_reader items_of(bks_span record) {
    bks_reader items = bks_reader_over(record);
    bks_reader_skip(&items, sizeof(bks_registry_region));
    return items;
}

static bool next_item(bks_reader *items, uint32_t *kind, bks_span *payload) {
    if (!bks_reader_left(items))
        return false;
    *kind = bks_read_u32(items);
    *payload = bks_read_span(items, bks_read_u32(items));
    bks_reader_align(items, 8);
    return !items->failed;
}

static bks_section placed(bks_span payload) {
    bks_section section = {0};
    size_t prefix = sizeof section.address;
    if (bks_span_copy(payload, 0, &section.address, prefix)) {
        section.size = payload.size - prefix;
        section.data = payload.data + prefix;
    }
    return section;
}

bks_span bks_record_item(bks_span record, uint32_t kind) {
    bks_reader items = items_of(record);
    uint32_t found;
    bks_span payload;
    while (next_item(&items, &found, &payload))
        if (found == kind)
            return payload;
    return (bks_span){NULL, 0};
}

bks_section bks_record_section(bks_span record, uint32_t kind) {
    return placed(bks_record_item(record, kind));
}

static void take_item(bks_module *module, uint32_t kind, bks_span payload) {
    static const uint8_t sections[] = {
        [BKS_ITEM_EH_FRAME] = BKS_SECTION_EH_FRAME,
        [BKS_ITEM_EH_FRAME_HDR] = BKS_SECTION_EH_FRAME_HDR,
        [BKS_ITEM_PDATA] = BKS_SECTION_PDATA,
        [BKS_ITEM_XDATA] = BKS_SECTION_XDATA,
        [BKS_ITEM_STACK_MAP] = BKS_SECTION_STACK_MAP,
    };
    if (kind == BKS_ITEM_NAME)
        module->name = bks_span_string(payload, 0);
    else if (kind == BKS_ITEM_OBJECT)
        module->sections[BKS_SECTION_OBJECT] = (bks_section){0, payload.size, payload.data};
    else if (kind >= BKS_ITEM_EH_FRAME && kind <= BKS_ITEM_STACK_MAP)
        module->sections[sections[kind]] = placed(payload);
}

bool bks_record_describe(bks_span record, bks_module *module) {
    bks_registry_region region;
    if (!bks_span_copy(record, 0, &region, sizeof region) ||
        !bks_add(region.start, region.code_size, &module->end))
        return false;
    module->start = region.start;
    module->flags = BKS_MODULE_JIT;
    if (region.flags & BKS_REGISTRY_FRAME_POINTERS)
        module->flags |= BKS_MODULE_FRAME_POINTERS;
    if (region.flags & BKS_REGISTRY_WIN64)
        module->flags |= BKS_MODULE_WIN64;
    module->sections[BKS_SECTION_REGION] = (bks_section){0, record.size, record.data};

    bks_reader items = items_of(record);
    uint32_t kind;
    bks_span payload;
    while (next_item(&items, &kind, &payload))
        take_item(module, kind, payload);
    module->base = module->sections[BKS_SECTION_PDATA].address;
    return !items.failed;
}
