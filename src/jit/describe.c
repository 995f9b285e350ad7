#include "jit/describe.h"

#include "image/pe/coff.h"
#include "jit/publisher.h"
#include "os/self.h"
#include "registry/lookup.h"

static void write_item(bks_writer *record, uint32_t kind, bks_span prefix, bks_span payload) {
    if (!payload.size)
        return;
    bks_write_u32(record, kind);
    bks_write_u32(record, (uint32_t)(prefix.size + payload.size));
    bks_write_bytes(record, prefix.data, prefix.size);
    bks_write_bytes(record, payload.data, payload.size);
    bks_writer_align(record, 8);
}

void bks_write_item(bks_writer *record, uint32_t kind, bks_span payload) {
    write_item(record, kind, (bks_span){NULL, 0}, payload);
}

void bks_write_placed_item(bks_writer *record, uint32_t kind, const bks_bytes *payload) {
    uint64_t address = payload->address ? payload->address : bks_address(payload->data);
    write_item(record, kind, (bks_span){(const uint8_t *)&address, sizeof address},
               (bks_span){payload->data, payload->size});
}

static bks_status check_arguments(const bks_description *d, bks_error *error) {
    const bks_bytes *raw[] = {&d->eh_frame, &d->pdata, &d->xdata, &d->stack_map, &d->object};
    bool missing = (d->function_count && !d->functions) || (d->line_count && !d->lines) ||
                   (d->inline_count && !d->inlines);
    for (size_t i = 0; i < BKS_COUNT(raw); i++) {
        missing |= raw[i]->size && !raw[i]->data;
        if (raw[i]->size > BKS_REGISTRY_MAX_RECORD)
            return bks_fail(error, BKS_ERROR_LIMIT, "a region's description is over 1 GiB");
    }
    if (missing)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "a description has a size without its pointer");
    if (d->flags &
        ~(unsigned)(BKS_REGION_FRAME_POINTERS | BKS_REGION_DERIVE_FRAMES | BKS_REGION_THUNKS))
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "unknown region flags 0x%x", d->flags);
    return BKS_OK;
}

static uint32_t flags_of(const bks_description *description) {
    uint32_t flags = description->flags & BKS_REGION_THUNKS ? BKS_REGISTRY_THUNKS : 0;
    if (description->flags & BKS_REGION_FRAME_POINTERS)
        flags |= BKS_REGISTRY_FRAME_POINTERS;
    else if (BKS_HOST_IS_WINDOWS && !description->eh_frame.size)
        flags |= BKS_REGISTRY_WIN64;
    return flags;
}

static void diagnose_dwarf(const bks_jit_options *options, const bks_description *description) {
    const bks_span object = {description->object.data, description->object.size};
    bks_coff coff;
    if (bks_is_coff(object) && bks_coff_parse(object, &coff, NULL) == BKS_OK &&
        bks_coff_has_only_dwarf(&coff))
        bks_diagnose(options,
                     "%.200s has DWARF and no CodeView, so debuggers will show no locals or types: "
                     "set the LLVM module flag \"CodeView\" to 1, or compile with -gcodeview",
                     description->name ? description->name : "a COFF object");
}

bks_status bks_describe(const bks_jit_options *options, const bks_region *region,
                        const bks_description *description, bks_writer *record, bks_error *error) {
    BKS_TRY(check_arguments(description, error));
    (void)bks_write_zeros(record, sizeof(bks_registry_region));
    const char *name = description->name;
    if (name)
        bks_write_item(record, BKS_ITEM_NAME, (bks_span){(const uint8_t *)name, strlen(name) + 1});
    if (region->rodata.size || region->data.size) {
        const bks_registry_data data = {bks_address(region->rodata.address), region->rodata.size,
                                        bks_address(region->data.address), region->data.size};
        bks_write_item(record, BKS_ITEM_DATA, (bks_span){(const uint8_t *)&data, sizeof data});
    }
    BKS_TRY(bks_describe_names(region, description, record, error));
    if (record->failed) /* then the functions have not been checked */
        return bks_fail_no_memory(error);
    BKS_TRY(bks_describe_tables(options, region, description, record, error));
    if (description->object.size && options->diagnostic)
        diagnose_dwarf(options, description);
    bks_write_placed_item(record, BKS_ITEM_STACK_MAP, &description->stack_map);
    bks_write_item(record, BKS_ITEM_OBJECT,
                   (bks_span){description->object.data, description->object.size});

    if (record->size > BKS_REGISTRY_MAX_RECORD)
        return bks_fail(error, BKS_ERROR_LIMIT, "a region's description is over 1 GiB");
    const bks_registry_region header = {.start = bks_address(region->code.address),
                                        .code_size = (uint32_t)region->code.size,
                                        .record_size = (uint32_t)record->size,
                                        .id = region->id,
                                        .flags = flags_of(description)};
    bks_writer_patch(record, 0, &header, sizeof header);
    return record->failed ? bks_fail_no_memory(error) : BKS_OK;
}
