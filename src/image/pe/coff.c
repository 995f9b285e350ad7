#include "image/pe/coff.h"

enum { SHORT_NAME_SIZE = 8, LONGEST_NAME = 1 << 16 };

static bool read_big_header(bks_span file, bks_coff_big_header *header) {
    static const uint8_t class_id[] = {0xc7, 0xa1, 0xba, 0xd1, 0xee, 0xba, 0xa9, 0x4b,
                                       0xaf, 0x20, 0xfa, 0xf6, 0x6a, 0xa4, 0xdc, 0xb8};
    return bks_span_copy(file, 0, header, sizeof *header) && !header->zero &&
           header->all_ones == UINT16_MAX && !memcmp(header->class_id, class_id, sizeof class_id);
}

bool bks_is_coff(bks_span file) {
    bks_coff_big_header big;
    bks_coff_header header;
    if (read_big_header(file, &big))
        return big.machine == BKS_COFF_AMD64;
    return bks_span_copy(file, 0, &header, sizeof header) && header.machine == BKS_COFF_AMD64;
}

bool bks_coff_locate_symbols(bks_coff *coff, uint32_t offset, uint32_t count) {
    if (!offset)
        return true;
    bks_reader reader = bks_reader_over(coff->file);
    bks_reader_seek(&reader, offset);
    bks_span symbols = bks_read_span(&reader, count * coff->symbol_size);
    size_t strings_offset = reader.position;
    uint32_t strings_size = bks_reader_left(&reader) ? bks_read_u32(&reader) : 0;
    if (reader.failed || !bks_span_slice(coff->file, strings_offset, strings_size, &coff->strings))
        return false;
    coff->symbols = symbols;
    coff->symbol_count = count;
    return true;
}

bks_status bks_coff_parse(bks_span file, bks_coff *coff, bks_error *error) {
    *coff = (bks_coff){.file = file, .symbol_size = BKS_COFF_BIG_SYMBOL_SIZE};
    bks_coff_big_header header;
    size_t sections_offset = sizeof header;
    if (!read_big_header(file, &header)) {
        bks_coff_header plain;
        if (!bks_span_copy(file, 0, &plain, sizeof plain))
            return bks_fail(error, BKS_ERROR_TRUNCATED, "the COFF header is cut short");
        header = (bks_coff_big_header){.machine = plain.machine,
                                       .timestamp = plain.timestamp,
                                       .section_count = plain.section_count,
                                       .symbols_offset = plain.symbols_offset,
                                       .symbol_count = plain.symbol_count};
        sections_offset = sizeof plain + plain.optional_size;
        coff->symbol_size = BKS_COFF_SYMBOL_SIZE;
    }
    if (header.machine != BKS_COFF_AMD64)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "not a COFF object for x86-64 (%s)",
                        bks_coff_machine_name(header.machine));
    coff->machine = header.machine;
    coff->timestamp = header.timestamp;
    if (!bks_span_slice(file, sections_offset, header.section_count * sizeof(bks_coff_section),
                        &coff->sections))
        return bks_fail(error, BKS_ERROR_TRUNCATED, "the object ends within its section table");
    coff->section_count = header.section_count;
    if (!bks_coff_locate_symbols(coff, header.symbols_offset, header.symbol_count))
        return bks_fail(error, BKS_ERROR_TRUNCATED, "the object ends within its symbol table");
    return BKS_OK;
}

bool bks_coff_section_at(const bks_coff *coff, size_t index, bks_coff_section *section) {
    return index < coff->section_count &&
           bks_span_copy(coff->sections, index * sizeof *section, section, sizeof *section);
}

static bks_coff_name name_within(const uint8_t *bytes, size_t limit) {
    const uint8_t *end = memchr(bytes, 0, limit);
    return (bks_coff_name){(const char *)bytes, (int)(end ? (size_t)(end - bytes) : limit)};
}

static bks_coff_name long_name(const bks_coff *coff, uint64_t offset) {
    if (offset < sizeof(uint32_t) || offset >= coff->strings.size)
        return (bks_coff_name){"", 0};
    return name_within(coff->strings.data + offset,
                       bks_min(coff->strings.size - offset, LONGEST_NAME));
}

/* "/123" is a decimal offset in the string table, and "//AAAAB7" one in base 64. */
bks_coff_name bks_coff_section_name(const bks_coff *coff, size_t index) {
    if (index >= coff->section_count)
        return (bks_coff_name){"", 0};
    bks_coff_name name =
        name_within(coff->sections.data + index * sizeof(bks_coff_section), SHORT_NAME_SIZE);
    if (name.length < 2 || name.text[0] != '/')
        return name;
    bool is_base64 = name.text[1] == '/';
    const char *digits = is_base64
                             ? "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
                             : "0123456789";
    uint64_t offset = 0;
    for (int i = 1 + is_base64; i < name.length; i++) {
        const char *digit = strchr(digits, name.text[i]);
        if (!digit)
            return name;
        offset = offset * strlen(digits) + (uint64_t)(digit - digits);
    }
    return long_name(coff, offset);
}

bool bks_coff_name_is(bks_coff_name name, const char *text) {
    return strlen(text) == (size_t)name.length && !memcmp(name.text, text, (size_t)name.length);
}

bool bks_coff_find_section(const bks_coff *coff, const char *name, bks_coff_section *section) {
    for (size_t i = 0; i < coff->section_count; i++)
        if (bks_coff_name_is(bks_coff_section_name(coff, i), name))
            return bks_coff_section_at(coff, i, section);
    return false;
}

bool bks_coff_section_bytes(const bks_coff *coff, const bks_coff_section *section,
                            bks_span *bytes) {
    return bks_span_slice(coff->file, section->raw_offset,
                          section->raw_offset ? section->raw_size : 0, bytes);
}

bool bks_coff_symbol_at(const bks_coff *coff, size_t index, bks_coff_symbol *symbol) {
    enum { FIRST_SPECIAL_SECTION = 0xff00 };
    if (index >= coff->symbol_count)
        return false;
    bks_reader reader = bks_reader_over(coff->symbols);
    bks_reader_seek(&reader, index * coff->symbol_size);
    const uint8_t *short_name = coff->symbols.data + reader.position;
    bool is_short = bks_read_u32(&reader) != 0;
    uint32_t name_offset = bks_read_u32(&reader);
    symbol->name =
        is_short ? name_within(short_name, SHORT_NAME_SIZE) : long_name(coff, name_offset);
    symbol->value = bks_read_u32(&reader);
    if (coff->symbol_size == BKS_COFF_BIG_SYMBOL_SIZE) {
        symbol->section = (int32_t)bks_read_u32(&reader);
    } else {
        uint16_t number = bks_read_u16(&reader);
        symbol->section = number < FIRST_SPECIAL_SECTION ? number : (int16_t)number;
    }
    symbol->type = bks_read_u16(&reader);
    symbol->storage_class = bks_read_u8(&reader);
    symbol->aux_count = bks_read_u8(&reader);
    symbol->aux = bks_read_span(&reader, symbol->aux_count * coff->symbol_size);
    return true;
}

bool bks_coff_relocations(const bks_coff *coff, const bks_coff_section *section, bks_span *table) {
    uint64_t offset = section->relocations_offset;
    uint32_t count = section->relocation_count;
    /* A count over 16 bits is kept in a first record, which counts itself. */
    if ((section->flags & BKS_SCN_MANY_RELOCATIONS) && count == UINT16_MAX) {
        if (!bks_span_copy(coff->file, offset, &count, sizeof count) || !count)
            return false;
        count--;
        offset += BKS_COFF_RELOCATION_SIZE;
    }
    return bks_span_slice(coff->file, count ? offset : 0,
                          (uint64_t)count * BKS_COFF_RELOCATION_SIZE, table);
}

bool bks_coff_relocation_at(bks_span table, size_t index, bks_coff_relocation *relocation) {
    return index < table.size / BKS_COFF_RELOCATION_SIZE &&
           bks_span_copy(table, index * BKS_COFF_RELOCATION_SIZE, relocation,
                         BKS_COFF_RELOCATION_SIZE);
}

bool bks_coff_has_only_dwarf(const bks_coff *coff) {
    bks_coff_section section;
    for (size_t i = 0; bks_coff_section_at(coff, i, &section); i++)
        if (section.relocation_count && !memcmp(section.name, ".debug$S", sizeof section.name))
            return false;
    return bks_coff_find_section(coff, ".debug_line", &section);
}

const char *bks_coff_machine_name(uint16_t machine) {
    switch (machine) {
    case BKS_COFF_I386:
        return "32-bit x86";
    case BKS_COFF_AMD64:
        return "x86-64";
    case BKS_COFF_ARM64:
        return "ARM64";
    default:
        return "unknown CPU";
    }
}
