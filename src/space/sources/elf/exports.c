/* Names for a library that was deleted or replaced: its dynamic symbols are still in memory. */
#include "space/sources/elf/image.h"

enum { MAX_EXPORT_BYTES = 1 << 28 };

typedef struct exported {
    uint64_t start, size;
    uint32_t name;
} exported;

/* The limit is for all images together, since any number of them can name one table. */
static bool may_read(bks_images *images, const bks_image *image, uint64_t size) {
    if (size > MAX_EXPORT_BYTES - images->export_bytes) {
        bks_warn(&images->space->warnings,
                 "the names in %s are left out: the limit is %d MiB for all modules without files",
                 image->name, MAX_EXPORT_BYTES >> 20);
        return false;
    }
    images->export_bytes += size;
    return true;
}

static void read_exports(bks_images *images, bks_image *image) {
    const bks_loaded_elf loaded = bks_image_loaded(images->space, image);
    bks_dynamic_symbols table;
    bks_elf_symbol symbol;
    if (!bks_loaded_symbols(&loaded, &table) ||
        !bks_space_seems_to_hold(images->space, table.names,
                                 bks_min(table.names_size, MAX_EXPORT_BYTES)) ||
        !may_read(images, image, table.names_size) ||
        !may_read(images, image, table.count * sizeof symbol) ||
        !bks_write_zeros(&image->export_names, table.names_size) ||
        bks_memory_read(loaded.memory, table.names, image->export_names.data, table.names_size) !=
            BKS_OK)
        return;
    for (uint64_t i = 0;
         i < table.count && bks_memory_read(loaded.memory, table.symbols + i * sizeof symbol,
                                            &symbol, sizeof symbol) == BKS_OK;
         i++) {
        exported found = {image->module.base + symbol.value, symbol.size, symbol.name};
        if ((symbol.info & BKS_STT_MASK) == BKS_STT_FUNC && symbol.section != BKS_SHN_UNDEF)
            bks_write_bytes(&image->exports, &found, sizeof found);
    }
    bks_sort_by_start(&image->exports, sizeof(exported));
}

bks_status bks_image_find_export(bks_images *images, bks_image *image, uint64_t address,
                                 const char **name, uint64_t *start) {
    if (!image->has_exports)
        read_exports(images, image);
    image->has_exports = true;
    if (image->exports.failed || image->export_names.failed)
        bks_warn(&images->space->warnings, "out of memory; some names in %s are left out",
                 image->name);
    const exported *found = bks_last_at_or_below(&image->exports, sizeof *found, address);
    if (!found || address - found->start >= found->size)
        return BKS_ERROR_NOT_FOUND;
    *name = bks_span_string(bks_writer_span(&image->export_names), found->name);
    *start = found->start;
    return *name ? BKS_OK : BKS_ERROR_NOT_FOUND;
}
