#include "space/sources/references.h"

#include <stdlib.h>

#include "arch/stubs.h"
#include "format/win64/layout.h"

/* Code is part of the file, so the set need reach no further than a few times its size. */
static bool begin(bks_references *set, const bks_cpu *cpu, uint64_t start, size_t file_size) {
    enum { TIMES_THE_FILE = 2 };
    if (set->is_read)
        return false;
    *set = (bks_references){true, NULL, start, TIMES_THE_FILE * (uint64_t)file_size, file_size};
    if (cpu->known_code->each_reference)
        set->bits = calloc(set->size / 8 + 1, 1);
    return set->bits != NULL;
}

static void add(void *context, uint64_t address) {
    bks_references *set = context;
    uint64_t offset = address - set->start;
    if (offset < set->size)
        set->bits[offset / 8] |= (uint8_t)(1U << offset % 8);
}

static bool holds(const bks_references *set, uint64_t address) {
    uint64_t offset = address - set->start;
    return !set->bits || offset >= set->size || (set->bits[offset / 8] >> offset % 8 & 1);
}

static bool take_from_budget(bks_references *set, bks_span bytes) {
    if (bytes.size > set->budget)
        bks_references_deinit(set);
    set->budget -= bks_min(bytes.size, set->budget);
    return set->bits != NULL;
}

/* Four bytes at each multiple of `stride` may be the low half of `base` plus an address. */
static void add_words(bks_references *set, bks_span bytes, uint64_t base, size_t stride) {
    uint32_t word;
    for (size_t at = 0; bks_span_copy(bytes, at, &word, sizeof word); at += stride)
        add(set, set->start + (uint32_t)(word - base - set->start));
}

/* Exports go by their RVAs. So does each function in the function table, which says nothing. */
static void add_pe_data(bks_references *set, const bks_pe *pe, uint64_t rva, bks_span bytes) {
    const bks_pe_directory *table = &pe->header.directories[BKS_PE_DIRECTORY_EXCEPTION];
    uint64_t before = bks_min(table->rva - rva, bytes.size);
    uint64_t after = bks_min(before + table->size, bytes.size);
    add_words(set, (bks_span){bytes.data, before}, 0, sizeof(uint32_t));
    add_words(set, (bks_span){bytes.data + after, bytes.size - after}, 0, sizeof(uint32_t));
    add_words(set, bytes, pe->header.image_base, sizeof(uint64_t));
}

/* The RVAs of catch blocks lie among the unwind info, and need not be aligned. */
static void add_handler_data(bks_references *set, const bks_pe *pe) {
    enum { AFTER_THE_LAST = 1 << 16 };
    bks_span table = {NULL, 0};
    bks_win64_entry entry;
    uint64_t first = UINT32_MAX, last = 0;
    (void)bks_pe_directory_bytes(pe, BKS_PE_DIRECTORY_EXCEPTION, &table);
    for (size_t at = 0; bks_span_copy(table, at, &entry, sizeof entry); at += sizeof entry) {
        first = bks_min(first, entry.info);
        last = bks_max(last, entry.info);
    }
    bks_span bytes = bks_pe_from(pe, first);
    add_words(set, (bks_span){bytes.data, bks_min(bytes.size, last - first + AFTER_THE_LAST)}, 0,
              1);
}

bool bks_pe_refers_to(bks_references *set, const bks_cpu *cpu, const bks_pe *pe, uint64_t rva) {
    if (!begin(set, cpu, 0, pe->coff.file.size))
        return holds(set, rva);
    add(set, pe->header.entry);
    add_handler_data(set, pe);
    uint32_t imports = pe->header.directories[BKS_PE_DIRECTORY_IMPORT].rva;
    bks_coff_section section;
    bks_span bytes;
    for (size_t i = 0; bks_coff_section_at(&pe->coff, i, &section); i++) {
        if ((section.flags & BKS_SCN_DISCARDABLE) ||
            !bks_coff_section_bytes(&pe->coff, &section, &bytes) || !bytes.size ||
            !take_from_budget(set, bytes))
            continue;
        bool is_code = section.flags & BKS_SCN_EXECUTE;
        if (is_code)
            cpu->known_code->each_reference(bytes, section.rva, add, set);
        /* A linker can be told to put read-only data among the code. */
        if (!is_code || imports - section.rva < bytes.size)
            add_pe_data(set, pe, section.rva, bytes);
    }
    return holds(set, rva);
}

/* Relocations and dynamic symbols lie in segments too. */
bool bks_elf_refers_to(bks_references *set, const bks_cpu *cpu, const bks_elf *elf,
                       uint64_t address) {
    if (!begin(set, cpu, bks_elf_link_address(elf), elf->file.size))
        return holds(set, address);
    bks_elf_segment segment;
    bks_span bytes;
    for (size_t i = 0; bks_elf_segment_at(elf, i, &segment); i++) {
        if (segment.type != BKS_PT_LOAD ||
            !bks_span_slice(elf->file, segment.offset, segment.file_size, &bytes) ||
            !take_from_budget(set, bytes))
            continue;
        bool is_code = segment.flags & BKS_PF_X;
        if (is_code)
            cpu->known_code->each_reference(bytes, segment.address, add, set);
        /* Code at a fixed place has addresses in its instructions. */
        bool is_fixed_code = is_code && elf->header.type == BKS_ET_EXEC;
        add_words(set, bytes, 0, is_fixed_code ? 1 : sizeof(uint32_t));
    }
    return holds(set, address);
}

void bks_references_deinit(bks_references *set) {
    free(set->bits);
    set->bits = NULL;
}
