#include "image/elf/loaded.h"

#include "image/elf/note.h"

enum { MAX_DYNAMIC_ENTRIES = 4096, LONGEST_CHAIN = 4096 };

const bks_elf_segment *bks_loaded_segment(const bks_loaded_elf *image, uint32_t type) {
    for (size_t i = 0; i < image->segment_count; i++)
        if (image->segments[i].type == type)
            return &image->segments[i];
    return NULL;
}

uint64_t bks_loaded_dynamic_value(const bks_loaded_elf *image, uint64_t tag) {
    const bks_elf_segment *segment = bks_loaded_segment(image, BKS_PT_DYNAMIC);
    for (size_t i = 0; segment && i < MAX_DYNAMIC_ENTRIES; i++) {
        bks_elf_dynamic entry;
        uint64_t address = image->bias + segment->address + i * sizeof entry;
        if (bks_memory_read(image->memory, address, &entry, sizeof entry) != BKS_OK || !entry.tag)
            break;
        if (entry.tag == tag)
            return entry.value;
    }
    return 0;
}

/* glibc relocates these entries in place, and musl does not. */
static uint64_t dynamic_address(const bks_loaded_elf *image, uint64_t tag) {
    uint64_t value = bks_loaded_dynamic_value(image, tag);
    const bks_elf_segment *first = bks_loaded_segment(image, BKS_PT_LOAD);
    return value && first && value < image->bias + first->address ? value + image->bias : value;
}

static uint32_t read_word(const bks_memory *memory, uint64_t table, uint64_t index, bool *ok) {
    uint32_t word = 0;
    *ok = *ok && bks_memory_read(memory, table + index * sizeof word, &word, sizeof word) == BKS_OK;
    return word;
}

typedef struct gnu_hash {
    uint64_t bucket_count;
    uint64_t first;   /* the first symbol that is in a chain */
    uint64_t buckets; /* in words from the table's start */
} gnu_hash;

static gnu_hash read_gnu_hash(const bks_memory *memory, uint64_t table, bool *ok) {
    enum { BUCKET_COUNT, FIRST_SYMBOL, BLOOM_WORDS, HEADER_WORDS = 4 };
    gnu_hash layout;
    layout.bucket_count = read_word(memory, table, BUCKET_COUNT, ok);
    layout.first = read_word(memory, table, FIRST_SYMBOL, ok);
    layout.buckets = HEADER_WORDS + 2 * (uint64_t)read_word(memory, table, BLOOM_WORDS, ok);
    return layout;
}

/* The chains follow the order of the buckets, so the last chain ends at the last symbol. */
static uint64_t count_by_gnu_hash(const bks_memory *memory, uint64_t table) {
    bool ok = true;
    const gnu_hash layout = read_gnu_hash(memory, table, &ok);
    uint64_t bucket_count = layout.bucket_count, first = layout.first, buckets = layout.buckets;
    uint64_t last = 0;
    for (uint64_t i = bks_min(bucket_count, BKS_MAX_DYNAMIC_SYMBOLS); ok && i > 0 && !last; i--)
        last = read_word(memory, table, buckets + i - 1, &ok);
    while (ok && last >= first && last < BKS_MAX_DYNAMIC_SYMBOLS &&
           !(read_word(memory, table, buckets + bucket_count + last - first, &ok) & 1))
        last++;
    return ok ? last + 1 : 0;
}

static uint64_t count_symbols(const bks_loaded_elf *image) {
    enum { CHAIN_COUNT = 1 };
    bool ok = true;
    uint64_t table = dynamic_address(image, BKS_DT_HASH);
    if (table)
        return read_word(image->memory, table, CHAIN_COUNT, &ok);
    table = dynamic_address(image, BKS_DT_GNU_HASH);
    return table ? count_by_gnu_hash(image->memory, table) : 0;
}

bool bks_loaded_symbols(const bks_loaded_elf *image, bks_dynamic_symbols *table) {
    *table = (bks_dynamic_symbols){.symbols = dynamic_address(image, BKS_DT_SYMTAB),
                                   .count = bks_min(count_symbols(image), BKS_MAX_DYNAMIC_SYMBOLS),
                                   .names = dynamic_address(image, BKS_DT_STRTAB),
                                   .names_size = bks_loaded_dynamic_value(image, BKS_DT_STRSZ)};
    return table->symbols && table->count && table->names && table->names_size;
}

typedef struct export_search {
    const bks_loaded_elf *image;
    const char *name;
    uint64_t symbols, names;
    uint64_t *address;
} export_search;

static bool defines(const export_search *search, uint64_t index) {
    const bks_memory *memory = search->image->memory;
    bks_elf_symbol symbol;
    char text[64];
    size_t size = strlen(search->name) + 1;
    if (size > sizeof text ||
        bks_memory_read(memory, search->symbols + index * sizeof symbol, &symbol, sizeof symbol) !=
            BKS_OK ||
        symbol.section == BKS_SHN_UNDEF ||
        bks_memory_read(memory, search->names + symbol.name, text, size) != BKS_OK ||
        memcmp(text, search->name, size) != 0)
        return false;
    *search->address = search->image->bias + symbol.value;
    return true;
}

/* A chain holds its symbols' hashes, with the lowest bit set at its end. */
static bool search_gnu_hash(const export_search *search, uint64_t table) {
    const bks_memory *memory = search->image->memory;
    uint32_t hash = 5381;
    for (const char *c = search->name; *c; c++)
        hash = hash * 33 + (uint8_t)*c;
    bool ok = true;
    const gnu_hash layout = read_gnu_hash(memory, table, &ok);
    uint64_t bucket_count = layout.bucket_count, first = layout.first, buckets = layout.buckets;
    uint64_t index =
        bucket_count ? read_word(memory, table, buckets + hash % bucket_count, &ok) : 0;
    for (size_t steps = 0; ok && index && steps < LONGEST_CHAIN; steps++, index++) {
        uint32_t entry = read_word(memory, table, buckets + bucket_count + index - first, &ok);
        if ((entry | 1) == (hash | 1) && defines(search, index))
            return true;
        if (entry & 1)
            break;
    }
    return false;
}

uint32_t bks_elf_hash(const char *name) {
    uint32_t hash = 0;
    for (; *name; name++) {
        hash = (hash << 4) + (uint8_t)*name;
        hash = (hash ^ (hash >> 28 << 4)) & (UINT32_MAX >> 4);
    }
    return hash;
}

static bool search_hash(const export_search *search, uint64_t table) {
    enum { BUCKET_COUNT, HEADER_WORDS = 2 };
    const bks_memory *memory = search->image->memory;
    uint32_t hash = bks_elf_hash(search->name);
    bool ok = true;
    uint64_t bucket_count = read_word(memory, table, BUCKET_COUNT, &ok);
    uint64_t index =
        bucket_count ? read_word(memory, table, HEADER_WORDS + hash % bucket_count, &ok) : 0;
    for (size_t steps = 0; ok && index && steps < LONGEST_CHAIN; steps++) {
        if (defines(search, index))
            return true;
        index = read_word(memory, table, HEADER_WORDS + bucket_count + index, &ok);
    }
    return false;
}

bool bks_loaded_find_export(const bks_loaded_elf *image, const char *name, uint64_t *address) {
    const export_search search = {image, name, dynamic_address(image, BKS_DT_SYMTAB),
                                  dynamic_address(image, BKS_DT_STRTAB), address};
    if (!search.symbols || !search.names)
        return false;
    uint64_t table = dynamic_address(image, BKS_DT_GNU_HASH);
    if (table)
        return search_gnu_hash(&search, table);
    table = dynamic_address(image, BKS_DT_HASH);
    return table && search_hash(&search, table);
}

static bks_status load(void *context, uint64_t address, void *buffer, size_t length) {
    (void)context;
    memcpy(buffer, bks_pointer(address), length);
    return BKS_OK;
}

const bks_memory bks_direct_memory = {.read = load};

bool bks_loaded_here(uint64_t start, uint64_t bias, bks_loaded_elf *image) {
    const bks_elf_header *header = bks_pointer(start);
    if (memcmp(header->magic, BKS_ELF_MAGIC, sizeof header->magic) != 0)
        return false;
    *image = (bks_loaded_elf){&bks_direct_memory, bias,
                              bks_pointer(start + header->segments_offset), header->segment_count};
    return true;
}

bks_section bks_loaded_rest(const bks_loaded_elf *image, uint64_t address) {
    const bks_elf_segment *segment = bks_loaded_segment_of(image, address);
    if (!segment || !(segment->flags & BKS_PF_R))
        return (bks_section){0};
    uint64_t end = image->bias + segment->address + segment->memory_size;
    return (bks_section){address, end - address, bks_pointer(address)};
}

bks_span bks_loaded_build_id(const bks_loaded_elf *image) {
    bks_span id = {NULL, 0};
    for (size_t i = 0; i < image->segment_count && !id.size; i++) {
        const bks_elf_segment *segment = &image->segments[i];
        bks_span notes = {bks_pointer(image->bias + segment->address), segment->file_size};
        if (segment->type == BKS_PT_NOTE)
            (void)bks_elf_find_note(notes, segment->alignment, "GNU", BKS_NT_GNU_BUILD_ID, &id);
    }
    return id;
}
