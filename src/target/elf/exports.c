/* Names for a library that was deleted or replaced: its dynamic symbols are still in memory. */
#include "target/elf/image.h"

enum { MAX_DYNAMIC_ENTRIES = 4096, MAX_SYMBOLS = 1 << 22, MAX_EXPORT_BYTES = 1 << 28 };

typedef struct exported {
    uint64_t start, size;
    uint32_t name;
} exported;

uint64_t bks_image_dynamic_value(bks_userspace *space, const bks_image *image, uint64_t tag) {
    const bks_elf_segment *segment = bks_image_segment(image, BKS_PT_DYNAMIC);
    for (size_t i = 0; segment && i < MAX_DYNAMIC_ENTRIES; i++) {
        bks_elf_dynamic entry;
        uint64_t address = image->module.base + segment->address + i * sizeof entry;
        if (space->read(space, address, &entry, sizeof entry) != BKS_OK || !entry.tag)
            break;
        if (entry.tag == tag)
            return entry.value;
    }
    return 0;
}

/* glibc relocates these entries in place, and musl does not. */
static uint64_t dynamic_address(bks_userspace *space, const bks_image *image, uint64_t tag) {
    uint64_t value = bks_image_dynamic_value(space, image, tag);
    return value && value < image->module.start ? value + image->module.base : value;
}

static uint32_t read_word(bks_userspace *space, uint64_t table, uint64_t index, bool *ok) {
    uint32_t word = 0;
    *ok = *ok && space->read(space, table + index * sizeof word, &word, sizeof word) == BKS_OK;
    return word;
}

/* The chains follow the order of the buckets, so the last chain ends at the last symbol. */
static uint64_t count_by_gnu_hash(bks_userspace *space, uint64_t table) {
    enum { BUCKET_COUNT, FIRST_SYMBOL, BLOOM_WORDS, HEADER_WORDS = 4 };
    bool ok = true;
    uint64_t bucket_count = read_word(space, table, BUCKET_COUNT, &ok);
    uint64_t first = read_word(space, table, FIRST_SYMBOL, &ok);
    uint64_t buckets = HEADER_WORDS + 2 * (uint64_t)read_word(space, table, BLOOM_WORDS, &ok);
    uint64_t last = 0;
    for (uint64_t i = bks_min(bucket_count, MAX_SYMBOLS); ok && i > 0 && !last; i--)
        last = read_word(space, table, buckets + i - 1, &ok);
    while (ok && last >= first && last < MAX_SYMBOLS &&
           !(read_word(space, table, buckets + bucket_count + last - first, &ok) & 1))
        last++;
    return ok ? last + 1 : 0;
}

static uint64_t count_symbols(bks_userspace *space, const bks_image *image) {
    enum { CHAIN_COUNT = 1 };
    bool ok = true;
    uint64_t table = dynamic_address(space, image, BKS_DT_HASH);
    if (table)
        return read_word(space, table, CHAIN_COUNT, &ok);
    table = dynamic_address(space, image, BKS_DT_GNU_HASH);
    return table ? count_by_gnu_hash(space, table) : 0;
}

/* The limit is for all images together, since any number of them can name one table. */
static bool may_read(bks_userspace *space, const bks_image *image, uint64_t size) {
    if (size > MAX_EXPORT_BYTES - space->export_bytes) {
        bks_userspace_warn(
            space,
            "the names in %s are left out: the limit is %d MiB for all modules without files",
            image->name, MAX_EXPORT_BYTES >> 20);
        return false;
    }
    space->export_bytes += size;
    return true;
}

static void read_exports(bks_userspace *space, bks_image *image) {
    uint64_t symbols = dynamic_address(space, image, BKS_DT_SYMTAB);
    uint64_t names = dynamic_address(space, image, BKS_DT_STRTAB);
    uint64_t size = bks_image_dynamic_value(space, image, BKS_DT_STRSZ);
    bks_elf_symbol symbol;
    uint64_t count = bks_min(count_symbols(space, image), MAX_SYMBOLS);
    if (!symbols || !bks_userspace_seems_to_hold(space, names, bks_min(size, MAX_EXPORT_BYTES)) ||
        !may_read(space, image, size) || !may_read(space, image, count * sizeof symbol) ||
        !bks_write_zeros(&image->export_names, size) ||
        space->read(space, names, image->export_names.data, size) != BKS_OK)
        return;
    for (uint64_t i = 0; i < count && space->read(space, symbols + i * sizeof symbol, &symbol,
                                                  sizeof symbol) == BKS_OK;
         i++) {
        exported found = {image->module.base + symbol.value, symbol.size, symbol.name};
        if ((symbol.info & 15) == BKS_STT_FUNC && symbol.section != BKS_SHN_UNDEF)
            bks_write_bytes(&image->exports, &found, sizeof found);
    }
    bks_sort_by_start(&image->exports, sizeof(exported));
}

bks_status bks_image_find_export(bks_userspace *space, bks_image *image, uint64_t address,
                                 const char **name, uint64_t *start) {
    if (!image->has_exports)
        read_exports(space, image);
    image->has_exports = true;
    if (image->exports.failed || image->export_names.failed)
        bks_userspace_warn(space, "out of memory; some names in %s are left out", image->name);
    size_t below = bks_count_at_or_below(&image->exports, sizeof(exported), address);
    const exported *found = below ? &BKS_ITEMS(image->exports, exported)[below - 1] : NULL;
    if (!found || address - found->start >= found->size)
        return BKS_ERROR_NOT_FOUND;
    *name = bks_span_string(bks_writer_span(&image->export_names), found->name);
    *start = found->start;
    return *name ? BKS_OK : BKS_ERROR_NOT_FOUND;
}
