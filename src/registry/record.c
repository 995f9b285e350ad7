#include "registry/record.h"

#include "base/bisect.h"
#include "base/error.h"

/* Reads the item at *offset, and moves past it. Gives BKS_END after the last. */
static BKS_ALWAYS_INLINE bks_status next_item(const bks_section *record, const bks_memory *memory,
                                              uint64_t *offset, uint32_t *kind,
                                              bks_section *payload) {
    if (*offset == record->size)
        return BKS_END;
    bks_registry_item item;
    BKS_TRY(bks_section_read(record, memory, *offset, &item, sizeof item));
    uint64_t start = *offset + sizeof item;
    *offset = start + bks_align_up(item.size, 8);
    if (*offset > record->size)
        return BKS_ERROR_TRUNCATED;
    const uint8_t *data = record->data;
    *kind = item.kind;
    *payload = (bks_section){record->address + start, item.size, data ? data + start : NULL};
    return BKS_OK;
}

bks_status bks_record_find(const bks_section *record, const bks_memory *memory, uint32_t kind,
                           bks_section *payload) {
    uint32_t found;
    uint64_t offset = sizeof(bks_registry_region);
    do
        BKS_TRY(next_item(record, memory, &offset, &found, payload));
    while (found != kind);
    return BKS_OK;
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
    bks_section payload;
    if (bks_record_find(&(bks_section){0, record.size, record.data}, NULL, kind, &payload) !=
        BKS_OK)
        return (bks_span){NULL, 0};
    return bks_section_span(&payload);
}

bks_section bks_record_section(bks_span record, uint32_t kind) {
    return placed(bks_record_item(record, kind));
}

bool bks_record_find_function(bks_span functions, uint64_t offset,
                              bks_registry_function *function) {
    return bks_copy_last_up_to(functions, offset, function, sizeof *function) &&
           offset - function->offset < function->size;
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
    const bks_section whole = {0, record.size, record.data};
    module->sections[BKS_SECTION_REGION] = whole;

    uint64_t offset = sizeof region;
    uint32_t kind;
    bks_section payload;
    bks_status status;
    while ((status = next_item(&whole, NULL, &offset, &kind, &payload)) == BKS_OK)
        take_item(module, kind, bks_section_span(&payload));
    module->base = module->sections[BKS_SECTION_PDATA].address;
    return status == BKS_END;
}
