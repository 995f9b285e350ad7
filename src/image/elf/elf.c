#include "image/elf/elf.h"

#include "image/elf/loaded.h"
#include "image/elf/note.h"

bool bks_is_elf(bks_span file) { return bks_span_starts_with(file, BKS_ELF_MAGIC); }

static bool table_fits(bks_span file, uint64_t offset, uint64_t count, size_t entry_size) {
    uint64_t size;
    return bks_multiply(count, entry_size, &size) && bks_fits(offset, size, file.size);
}

/* Counts that do not fit the header's 16 bits are kept in section 0. */
static void count_tables(bks_elf *elf) {
    const bks_elf_header *header = &elf->header;
    elf->segment_count = header->segment_count;
    bks_elf_section first;
    if (!header->sections_offset || header->section_size != sizeof first ||
        !bks_span_copy(elf->file, header->sections_offset, &first, sizeof first))
        return;
    if (header->segment_count == BKS_PN_XNUM)
        elf->segment_count = first.info;
    uint64_t count = header->section_count ? header->section_count : first.size;
    if (!table_fits(elf->file, header->sections_offset, count, sizeof first))
        return;
    elf->section_count = count;
    bks_elf_section names;
    size_t index = header->names_index == BKS_SHN_XINDEX ? first.link : header->names_index;
    if (bks_elf_section_at(elf, index, &names))
        (void)bks_elf_section_bytes(elf, &names, &elf->section_names);
    elf->section_names = bks_strings_trim(elf->section_names);
}

static bool has_our_words(const bks_elf_header *header) {
    return header->word_class == BKS_ELFCLASS64 && header->byte_order == BKS_ELFDATA2LSB;
}

static bool has_our_segments(const bks_elf_header *header) {
    return !header->segment_count || header->segment_size == sizeof(bks_elf_segment);
}

bks_status bks_elf_check_header(const bks_elf_header *header, bks_error *error) {
    if (!has_our_words(header)) {
        bool is_big = header->byte_order != BKS_ELFDATA2LSB;
        uint16_t swapped = (uint16_t)(header->machine << 8 | header->machine >> 8);
        const char *name = bks_elf_machine_name(is_big ? swapped : header->machine);
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "%s ELF files are not supported (%s%s)",
                        is_big ? "big-endian" : "32-bit",
                        header->os_abi == BKS_ELFOSABI_HPUX ? "HP-UX on " : "",
                        name ? name : "unknown CPU");
    }
    if (!has_our_segments(header))
        return bks_fail(error, BKS_ERROR_MALFORMED, "ELF program headers have the wrong size");
    return BKS_OK;
}

bool bks_elf_is_supported(const bks_elf_header *header) {
    return bks_is_elf((bks_span){(const uint8_t *)header, sizeof *header}) &&
           has_our_words(header) && has_our_segments(header);
}

bool bks_elf_is_loadable(const bks_elf_header *header, uint16_t machine) {
    return bks_elf_is_supported(header) && header->machine == machine &&
           (header->type == BKS_ET_EXEC || header->type == BKS_ET_DYN) &&
           header->segment_size == sizeof(bks_elf_segment) &&
           header->segment_count <= BKS_MAX_IMAGE_SEGMENTS;
}

bks_status bks_elf_parse(bks_span file, bks_elf *elf, bks_error *error) {
    *elf = (bks_elf){.file = file};
    const bks_elf_header *header = &elf->header;
    if (!bks_is_elf(file))
        return bks_fail(error, BKS_ERROR_MALFORMED, "not an ELF file");
    if (!bks_span_copy(file, 0, &elf->header, sizeof elf->header))
        return bks_fail(error, BKS_ERROR_TRUNCATED, "the ELF header is cut short");
    BKS_TRY(bks_elf_check_header(header, error));
    count_tables(elf);
    if (elf->segment_count &&
        !table_fits(file, header->segments_offset, elf->segment_count, sizeof(bks_elf_segment)))
        return bks_fail(error, BKS_ERROR_TRUNCATED, "the file ends within its %zu program headers",
                        elf->segment_count);
    return BKS_OK;
}

bool bks_elf_peek(bks_span file, bks_elf *elf) {
    *elf = (bks_elf){.file = file};
    bool has_header = bks_is_elf(file) && bks_span_copy(file, 0, &elf->header, sizeof elf->header);
    elf->segment_count = elf->header.segment_count;
    return has_header;
}

bool bks_elf_view(bks_span file, bks_elf *elf) {
    *elf = (bks_elf){.file = file};
    if (!bks_span_copy(file, 0, &elf->header, sizeof elf->header) ||
        !bks_elf_is_supported(&elf->header))
        return false;
    count_tables(elf);
    return table_fits(file, elf->header.segments_offset, elf->segment_count,
                      sizeof(bks_elf_segment));
}

bool bks_elf_segment_at(const bks_elf *elf, size_t index, bks_elf_segment *segment) {
    uint64_t offset = elf->header.segments_offset + index * sizeof *segment;
    return index < elf->segment_count && bks_span_copy(elf->file, offset, segment, sizeof *segment);
}

bool bks_elf_section_at(const bks_elf *elf, size_t index, bks_elf_section *section) {
    uint64_t offset = elf->header.sections_offset + index * sizeof *section;
    return index < elf->section_count && bks_span_copy(elf->file, offset, section, sizeof *section);
}

bool bks_elf_find_segment(const bks_elf *elf, uint32_t type, bks_elf_segment *segment) {
    for (size_t i = 0; bks_elf_segment_at(elf, i, segment); i++)
        if (segment->type == type)
            return true;
    return false;
}

uint64_t bks_elf_link_address(const bks_elf *elf) {
    bks_elf_segment first;
    return bks_elf_find_segment(elf, BKS_PT_LOAD, &first) ? first.address - first.offset : 0;
}

bool bks_elf_find_section(const bks_elf *elf, const char *name, bks_elf_section *section) {
    for (size_t i = 0; bks_elf_section_at(elf, i, section); i++)
        if (!strcmp(bks_elf_section_name(elf, section), name))
            return true;
    return false;
}

const char *bks_elf_section_name(const bks_elf *elf, const bks_elf_section *section) {
    return bks_strings_at(elf->section_names, section->name, "");
}

bool bks_elf_section_bytes(const bks_elf *elf, const bks_elf_section *section, bks_span *bytes) {
    return section->type != BKS_SHT_NOBITS &&
           bks_span_slice(elf->file, section->offset, section->size, bytes);
}

/* Headers may all name the same notes, so a search reads no more than the file holds. */
static bool find_build_id(bks_span notes, uint64_t alignment, uint64_t *budget, bks_span *id) {
    if (notes.size > *budget)
        return false;
    *budget -= notes.size;
    return bks_elf_find_note(notes, alignment, "GNU", BKS_NT_GNU_BUILD_ID, id);
}

bks_span bks_elf_build_id(const bks_elf *elf) {
    bks_span notes;
    bks_span id;
    uint64_t budget = elf->file.size;
    bks_elf_section section;
    for (size_t i = 0; bks_elf_section_at(elf, i, &section); i++)
        if (section.type == BKS_SHT_NOTE && bks_elf_section_bytes(elf, &section, &notes) &&
            find_build_id(notes, section.alignment, &budget, &id))
            return id;
    budget = elf->file.size;
    bks_elf_segment segment;
    for (size_t i = 0; bks_elf_segment_at(elf, i, &segment); i++)
        if (segment.type == BKS_PT_NOTE &&
            bks_span_slice(elf->file, segment.offset, segment.file_size, &notes) &&
            find_build_id(notes, segment.alignment, &budget, &id))
            return id;
    return (bks_span){NULL, 0};
}

bool bks_elf_matches(const bks_elf *elf, const bks_module *module) {
    const bks_span id = {module->build_id, module->build_id_size};
    return !id.size || bks_span_equals(id, bks_elf_build_id(elf));
}

const char *bks_elf_machine_name(uint16_t machine) {
    static const struct {
        uint16_t machine;
        const char *name;
    } names[] = {{3, "i386"},    {8, "MIPS"},      {20, "PowerPC"}, {21, "PowerPC64"},
                 {22, "s390"},   {40, "Arm"},      {43, "SPARC"},   {50, "Itanium"},
                 {62, "x86-64"}, {183, "AArch64"}, {243, "RISC-V"}, {258, "LoongArch"}};
    for (size_t i = 0; i < BKS_COUNT(names); i++)
        if (names[i].machine == machine)
            return names[i].name;
    return NULL;
}
