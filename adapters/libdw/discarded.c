#include "discarded.h"

#include <dwarf.h>

uint64_t first_code_address(const image *file) {
    enum { PAST_TOMBSTONES = 2 };
    bool is_object = image_is_relocatable(file);
    uint64_t first = UINT64_MAX;
    GElf_Shdr header;
    /* In an object, address 0 means that the section was not loaded. */
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));)
        if (gelf_getshdr(section, &header) && (header.sh_flags & SHF_EXECINSTR) && header.sh_size &&
            (header.sh_addr || !is_object))
            first = bks_min(first, header.sh_addr);
    return first == UINT64_MAX ? PAST_TOMBSTONES : first;
}

/* Leaves the reader over the program alone. Returns how many operands each standard opcode has. */
static bks_span read_line_header(bks_reader *reader) {
    uint64_t length = bks_read_u32(reader);
    bool is_64_bit = length == DWARF3_LENGTH_64_BIT;
    if (is_64_bit)
        length = bks_read_u64(reader);
    *reader = bks_reader_over(bks_read_span(reader, length));
    uint16_t version = bks_read_u16(reader);
    bks_reader_skip(reader, version >= 5 ? 2 : 0); /* the sizes of an address and a segment */
    uint64_t header_length = is_64_bit ? bks_read_u64(reader) : bks_read_u32(reader);
    bks_reader header = bks_reader_over(bks_read_span(reader, header_length));
    bks_reader_skip(&header, version >= 4 ? 5 : 4); /* up to opcode_base */
    bks_span operand_counts = bks_read_span(&header, bks_read_u8(&header) - 1U);
    reader->failed |= header.failed;
    return operand_counts;
}

/* Returns the next extended opcode with its operand, or at the end an empty span. */
static bks_span next_extended(bks_reader *program, bks_span operand_counts) {
    while (bks_reader_left(program)) {
        uint8_t opcode = bks_read_u8(program);
        if (!opcode)
            return bks_read_span(program, bks_read_uleb(program));
        if (opcode == DW_LNS_fixed_advance_pc)
            bks_reader_skip(program, sizeof(uint16_t));
        else if (opcode <= operand_counts.size)
            for (unsigned i = 0; i < operand_counts.data[opcode - 1]; i++)
                (void)bks_read_uleb(program);
    }
    return (bks_span){0};
}

void move_discarded_lines(const image *file, Dwarf_Die *unit, uint64_t first_code) {
    static const uint64_t nowhere = UINT64_C(1) << 63;
    Dwarf_Attribute attribute;
    Dwarf_Word offset;
    if (dwarf_formudata(dwarf_attr(unit, DW_AT_stmt_list, &attribute), &offset) != 0)
        return;
    bks_span section = image_section(file, ".debug_line");
    bks_reader program =
        bks_reader_over(section.size ? section : image_section(file, ".zdebug_line"));
    bks_reader_seek(&program, offset);
    bks_span operand_counts = read_line_header(&program);
    bool is_moving = false;
    while (bks_reader_left(&program)) {
        bks_span extended = next_extended(&program, operand_counts);
        uint64_t address;
        if (extended.size && extended.data[0] == DW_LNE_end_sequence)
            is_moving = false;
        if (!bks_span_copy(extended, 1, &address, sizeof address) ||
            extended.data[0] != DW_LNE_set_address)
            continue;
        is_moving |= is_discarded(address, first_code);
        /* The section is a private mapping or a copy. */
        if (is_moving)
            memcpy((void *)(extended.data + 1), &nowhere, sizeof nowhere);
    }
}
