/* kdump-compressed files, from makedumpfile or QEMU. In blocks of one page each:
 *
 *   header | sub-header, notes | bitmap of RAM | bitmap of dumped pages | descriptors | data
 *
 * The n-th bit that is set in the second bitmap has the n-th descriptor.
 *
 * libkdumpfile would need a rearranged copy of a flattened file, which is all that QEMU writes,
 * and that copy costs time and space in proportion to the dump. */
#include "dump/codec.h"
#include "dump/dump.h"

enum { MAX_BLOCK_SIZE = 65536, INCOMPLETE = 0x8, FIRST_VERSION_WITH_NOTES = 4 };
enum { GROUP_WORDS = 64, GROUP_PAGES = GROUP_WORDS * 64, MAX_BITMAP_SIZE = 1 << 30 };

typedef struct main_header {
    char signature[8];
    uint32_t version;
    char system[UTS_NAME_SIZE], node[UTS_NAME_SIZE], release[UTS_NAME_SIZE], build[UTS_NAME_SIZE];
    char machine[UTS_NAME_SIZE], domain[UTS_NAME_SIZE];
    uint64_t time[2];
    uint32_t status, block_size, sub_header_blocks, bitmap_blocks;
} main_header;

typedef struct sub_header {
    uint64_t physical_base;
    uint32_t dump_level, is_split;
    uint64_t first_page, end_page;
    uint64_t vmcoreinfo_offset, vmcoreinfo_size;
    uint64_t notes_offset, notes_size;
} sub_header;

typedef struct page_descriptor {
    uint64_t offset;
    uint32_t size, flags;
    uint64_t page_flags;
} page_descriptor;

typedef struct kdump {
    codec_memory *codecs;
    uint64_t block_size, bitmap_offset, descriptors_offset;
    size_t group_count;
    uint64_t *pages_before; /* each group of the bitmap, and its end */
    uint64_t held_group;    /* 1 + the group in `words`, or 0 */
    uint64_t words[GROUP_WORDS];
    page_descriptor held; /* of `page`. All pages of zeros share one */
    uint8_t page[MAX_BLOCK_SIZE], packed[MAX_BLOCK_SIZE];
} kdump;

static uint64_t count_bits(const uint64_t *words, size_t count) {
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += words[i] ? (uint64_t)__builtin_popcountll(words[i]) : 0;
    return total;
}

/* Puts the group's part of the bitmap in `words`. */
static bks_status read_group(const dump *from, uint64_t group) {
    kdump *pages = from->state;
    if (pages->held_group == group + 1)
        return BKS_OK;
    pages->held_group = 0;
    BKS_TRY(file_read(&from->file, pages->bitmap_offset + group * sizeof pages->words, pages->words,
                      sizeof pages->words));
    pages->held_group = group + 1;
    return BKS_OK;
}

static bool has_page(const kdump *pages, uint64_t page) {
    return pages->words[page % GROUP_PAGES / 64] & BKS_BIT(page % 64);
}

static bks_status index_bitmap(dump *to, bks_error *error) {
    kdump *pages = to->state;
    pages->pages_before = calloc(pages->group_count + 1, sizeof *pages->pages_before);
    if (!pages->pages_before)
        return bks_fail_no_memory(error);
    for (size_t group = 0; group < pages->group_count; group++) {
        if (read_group(to, group) != BKS_OK)
            return bks_fail(error, BKS_ERROR_TRUNCATED, "the file ends within its bitmap of pages");
        pages->pages_before[group + 1] =
            pages->pages_before[group] + count_bits(pages->words, GROUP_WORDS);
    }
    return BKS_OK;
}

static bks_status read_descriptor(const dump *from, uint64_t index, page_descriptor *descriptor) {
    const kdump *pages = from->state;
    return file_read(&from->file, pages->descriptors_offset + index * sizeof *descriptor,
                     descriptor, sizeof *descriptor);
}

/* Data is in the order of the descriptors, but for the shared page of zeros, which comes first. */
static bool lacks_last_page(const dump *from) {
    enum { MAX_ZERO_PAGES_TO_SKIP = 4096 };
    const kdump *pages = from->state;
    uint64_t count = pages->pages_before[pages->group_count];
    for (uint64_t back = 1; back <= bks_min(count, MAX_ZERO_PAGES_TO_SKIP); back++) {
        page_descriptor last;
        if (read_descriptor(from, count - back, &last) != BKS_OK ||
            last.offset + last.size > from->file.size)
            return true;
        if (last.offset + last.size == from->file.size)
            break;
    }
    return false;
}

static bool is_block_size(uint32_t size) {
    return size >= PAGE && size <= MAX_BLOCK_SIZE && !(size & (size - 1));
}

static bks_status check_header(const main_header *header, bks_error *error) {
    uint32_t size = header->block_size;
    /* A 32-bit header has a shorter time, and so the size in here. */
    if (!is_block_size(size) && is_block_size((uint32_t)header->time[1]))
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "the dump is for a 32-bit CPU, which is not supported");
    if (!is_block_size(size))
        return bks_fail(error, BKS_ERROR_MALFORMED, "its header gives a page size of %" PRIu32,
                        size);
    if ((uint64_t)header->bitmap_blocks * size / 2 > MAX_BITMAP_SIZE)
        return bks_fail(error, BKS_ERROR_LIMIT, "its bitmap of pages is over 1 GiB");
    const codec *used = codec_for(header->status);
    if (used && !used->expand)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "its pages are compressed with %s, which this build lacks", used->name);
    return BKS_OK;
}

static void kdump_close(void *state) {
    kdump *pages = state;
    codec_memory_destroy(pages->codecs);
    free(pages->pages_before);
    free(pages);
}

static bks_status find_descriptor(const dump *from, uint64_t page, page_descriptor *descriptor) {
    const kdump *pages = from->state;
    uint64_t group = page / GROUP_PAGES;
    if (group >= pages->group_count)
        return BKS_ERROR_NOT_IN_DUMP;
    BKS_TRY(read_group(from, group));
    if (!has_page(pages, page))
        return BKS_ERROR_NOT_IN_DUMP;
    size_t word = page % GROUP_PAGES / 64;
    uint64_t lower = pages->words[word] & (BKS_BIT(page % 64) - 1);
    return read_descriptor(
        from, pages->pages_before[group] + count_bits(pages->words, word) + count_bits(&lower, 1),
        descriptor);
}

static bks_status expand_page(const dump *from, const page_descriptor *descriptor) {
    kdump *pages = from->state;
    const codec *used = codec_for(descriptor->flags);
    if (!used)
        return descriptor->size == pages->block_size
                   ? file_read(&from->file, descriptor->offset, pages->page, descriptor->size)
                   : BKS_ERROR_NOT_IN_DUMP;
    if (!used->expand || descriptor->size > pages->block_size)
        return BKS_ERROR_NOT_IN_DUMP;
    BKS_TRY(file_read(&from->file, descriptor->offset, pages->packed, descriptor->size));
    return used->expand(pages->codecs, pages->packed, descriptor->size, pages->page,
                        pages->block_size)
               ? BKS_OK
               : BKS_ERROR_NOT_IN_DUMP;
}

static bks_status kdump_read(dump *from, uint64_t address, uint8_t *buffer, size_t *length) {
    kdump *pages = from->state;
    page_descriptor descriptor;
    BKS_TRY(find_descriptor(from, address / pages->block_size, &descriptor));
    if (!pages->held.size || memcmp(&descriptor, &pages->held, sizeof descriptor) != 0) {
        pages->held.size = 0;
        BKS_TRY(expand_page(from, &descriptor));
        pages->held = descriptor;
    }
    uint64_t skipped = address % pages->block_size;
    *length = bks_min(*length, pages->block_size - skipped);
    memcpy(buffer, pages->page + skipped, *length);
    return BKS_OK;
}

/* Each page has a descriptor in the file, which bounds the pages that a search can meet. */
static bool kdump_seek(const dump *from, uint64_t *address) {
    const kdump *pages = from->state;
    uint64_t most_pages = from->file.stored_size / sizeof(page_descriptor);
    uint64_t page = *address / pages->block_size;
    for (uint64_t group = page / GROUP_PAGES;
         group < pages->group_count && pages->pages_before[group] <= most_pages;
         page = ++group * GROUP_PAGES) {
        if (pages->pages_before[group + 1] == pages->pages_before[group] ||
            read_group(from, group) != BKS_OK)
            continue;
        for (; page / GROUP_PAGES == group; page++) {
            if (has_page(pages, page)) {
                *address = bks_max(*address, page * pages->block_size);
                return true;
            }
        }
    }
    return false;
}

bks_status kdump_open(dump *to, bks_error *error) {
    static const dump_format format = {kdump_read, kdump_seek, kdump_close};
    main_header header;
    sub_header more;
    if (file_read(&to->file, 0, &header, sizeof header) != BKS_OK)
        return bks_fail(error, BKS_ERROR_TRUNCATED, "the file ends within its header");
    /* QEMU does not name every CPU. */
    if (strncmp(header.machine, "Unknown", UTS_NAME_SIZE) != 0)
        memcpy(to->uts_machine, header.machine, UTS_NAME_SIZE - 1);
    BKS_TRY(check_header(&header, error));
    if (file_read(&to->file, header.block_size, &more, sizeof more) != BKS_OK)
        return bks_fail(error, BKS_ERROR_TRUNCATED, "the file ends within its sub-header");
    if (header.version >= 2 && more.is_split)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "one part of a split dump; join the parts with makedumpfile --reassemble");
    if (header.version >= FIRST_VERSION_WITH_NOTES)
        BKS_TRY(dump_add_notes(to, more.notes_offset, more.notes_size, error));

    kdump *pages = calloc(1, sizeof *pages);
    to->format = &format;
    to->state = pages;
    if (pages)
        pages->codecs = codec_memory_create();
    if (!pages || !pages->codecs)
        return bks_fail_no_memory(error);
    pages->block_size = header.block_size;
    uint64_t bitmap_size = header.bitmap_blocks * pages->block_size / 2;
    pages->bitmap_offset =
        (UINT64_C(1) + header.sub_header_blocks) * pages->block_size + bitmap_size;
    pages->descriptors_offset = pages->bitmap_offset + bitmap_size;
    pages->group_count = bitmap_size / WORD / GROUP_WORDS;
    BKS_TRY(index_bitmap(to, error));
    to->file.is_cut |=
        (header.status & INCOMPLETE) || (!to->file.is_flattened && lacks_last_page(to));
    return BKS_OK;
}
