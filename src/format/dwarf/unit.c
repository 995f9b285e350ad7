/* Numbers are from DWARF 5, chapter 7. */
#include "format/dwarf/unit.h"

enum { ADDRESS_SIZE = 8, UT_COMPILE = 1, UT_PARTIAL = 3, UT_SKELETON = 4, UNIT_ID_SIZE = 8 };

enum {
    FORM_ADDR = 0x01,
    FORM_BLOCK2 = 0x03,
    FORM_BLOCK4 = 0x04,
    FORM_DATA2 = 0x05,
    FORM_DATA4 = 0x06,
    FORM_DATA8 = 0x07,
    FORM_STRING = 0x08,
    FORM_BLOCK = 0x09,
    FORM_BLOCK1 = 0x0a,
    FORM_DATA1 = 0x0b,
    FORM_FLAG = 0x0c,
    FORM_SDATA = 0x0d,
    FORM_STRP = 0x0e,
    FORM_UDATA = 0x0f,
    FORM_REF_ADDR = 0x10,
    FORM_REF1 = 0x11,
    FORM_REF2 = 0x12,
    FORM_REF4 = 0x13,
    FORM_REF8 = 0x14,
    FORM_REF_UDATA = 0x15,
    FORM_INDIRECT = 0x16,
    FORM_SEC_OFFSET = 0x17,
    FORM_EXPRLOC = 0x18,
    FORM_FLAG_PRESENT = 0x19,
    FORM_STRX = 0x1a,
    FORM_ADDRX = 0x1b,
    FORM_DATA16 = 0x1e,
    FORM_LINE_STRP = 0x1f,
    FORM_REF_SIG8 = 0x20,
    FORM_IMPLICIT_CONST = 0x21,
    FORM_LOCLISTX = 0x22,
    FORM_RNGLISTX = 0x23,
    FORM_STRX1 = 0x25, /* to FORM_STRX4 */
    FORM_STRX4 = 0x28,
    FORM_ADDRX1 = 0x29, /* to FORM_ADDRX4 */
    FORM_ADDRX4 = 0x2c
};

enum {
    AT_NAME = 0x03,
    AT_STMT_LIST = 0x10,
    AT_LOW_PC = 0x11,
    AT_HIGH_PC = 0x12,
    AT_COMP_DIR = 0x1b,
    AT_ABSTRACT_ORIGIN = 0x31,
    AT_SPECIFICATION = 0x47,
    AT_RANGES = 0x55,
    AT_CALL_FILE = 0x58,
    AT_CALL_LINE = 0x59,
    AT_LINKAGE_NAME = 0x6e,
    AT_STR_OFFSETS_BASE = 0x72,
    AT_ADDR_BASE = 0x73,
    AT_RNGLISTS_BASE = 0x74,
    AT_MIPS_LINKAGE_NAME = 0x2007
};

enum {
    RLE_BASE_ADDRESSX = 1,
    RLE_STARTX_ENDX,
    RLE_STARTX_LENGTH,
    RLE_OFFSET_PAIR,
    RLE_BASE_ADDRESS,
    RLE_START_END,
    RLE_START_LENGTH
};

/* The size of a form that is a plain number, or 0. */
static size_t size_of(uint64_t form, uint8_t offset_size) {
    static const uint8_t sizes[] = {
        [FORM_ADDR] = 8,  [FORM_DATA1] = 1, [FORM_DATA2] = 2,   [FORM_DATA4] = 4,
        [FORM_DATA8] = 8, [FORM_FLAG] = 1,  [FORM_REF1] = 1,    [FORM_REF2] = 2,
        [FORM_REF4] = 4,  [FORM_REF8] = 8,  [FORM_REF_SIG8] = 8};
    if (form == FORM_STRP || form == FORM_LINE_STRP || form == FORM_SEC_OFFSET ||
        form == FORM_REF_ADDR)
        return offset_size;
    if (form >= FORM_STRX1 && form <= FORM_STRX4)
        return form - FORM_STRX1 + 1;
    if (form >= FORM_ADDRX1 && form <= FORM_ADDRX4)
        return form - FORM_ADDRX1 + 1;
    return form < BKS_COUNT(sizes) ? sizes[form] : 0;
}

static void skip_block(bks_reader *reader, uint64_t form) {
    switch (form) {
    case FORM_BLOCK1:
        bks_reader_skip(reader, bks_read_u8(reader));
        break;
    case FORM_BLOCK2:
        bks_reader_skip(reader, bks_read_u16(reader));
        break;
    case FORM_BLOCK4:
        bks_reader_skip(reader, bks_read_u32(reader));
        break;
    case FORM_BLOCK:
    case FORM_EXPRLOC:
        bks_reader_skip(reader, bks_read_uleb(reader));
        break;
    case FORM_DATA16:
        bks_reader_skip(reader, 16);
        break;
    default:
        reader->failed = true;
    }
}

bks_dwarf_value bks_dwarf_read_value(bks_reader *reader, uint64_t form, uint8_t offset_size) {
    bks_dwarf_value value = {.form = form == FORM_INDIRECT ? bks_read_uleb(reader) : form};
    size_t size = size_of(value.form, offset_size);
    switch (value.form) {
    case FORM_STRING:
        value.text = bks_read_string(reader);
        break;
    case FORM_SDATA:
        value.number = (uint64_t)bks_read_sleb(reader);
        break;
    case FORM_UDATA:
    case FORM_REF_UDATA:
    case FORM_STRX:
    case FORM_ADDRX:
    case FORM_LOCLISTX:
    case FORM_RNGLISTX:
        value.number = bks_read_uleb(reader);
        break;
    case FORM_FLAG_PRESENT:
    case FORM_IMPLICIT_CONST:
        break;
    default:
        if (size)
            value.number = bks_read_unsigned(reader, size);
        else
            skip_block(reader, value.form);
    }
    return value;
}

static bks_reader reader_at(const bks_dwarf *dwarf, bks_debug_section section, uint64_t offset) {
    bks_reader reader = bks_reader_over(dwarf->sections[section]);
    bks_reader_seek(&reader, offset);
    return reader;
}

typedef struct specification {
    uint64_t attribute, form, constant;
} specification;

/* Returns false past an abbreviation's last one. */
static bool read_specification(bks_dwarf *dwarf, bks_reader *reader, specification *out) {
    out->attribute = bks_read_uleb(reader);
    out->form = bks_read_uleb(reader);
    out->constant = out->form == FORM_IMPLICIT_CONST ? (uint64_t)bks_read_sleb(reader) : 0;
    reader->failed |= !bks_dwarf_spend(dwarf, 1);
    return (out->attribute || out->form) && !reader->failed;
}

static void index_abbreviations(bks_dwarf *dwarf, uint64_t offset, bks_map *index) {
    enum { STEPS_EACH = 16 }; /* for its memory */
    bks_reader reader = reader_at(dwarf, BKS_DEBUG_ABBREV, offset);
    for (uint64_t code = bks_read_uleb(&reader); code && bks_dwarf_spend(dwarf, STEPS_EACH);
         code = bks_read_uleb(&reader)) {
        dwarf->is_out_of_memory |= !bks_map_put(index, code, bks_pointer(reader.position + 1));
        (void)bks_read_uleb(&reader);
        (void)bks_read_u8(&reader);
        for (specification skipped; read_specification(dwarf, &reader, &skipped);)
            continue;
    }
}

static bks_dwarf_value *field_of(bks_dwarf_entry *entry, uint64_t attribute) {
    switch (attribute) {
    case AT_NAME:
        return &entry->name;
    case AT_LINKAGE_NAME:
    case AT_MIPS_LINKAGE_NAME:
        return &entry->linkage_name;
    case AT_ABSTRACT_ORIGIN:
    case AT_SPECIFICATION:
        return &entry->origin;
    case AT_LOW_PC:
        return &entry->low_pc;
    case AT_HIGH_PC:
        return &entry->high_pc;
    case AT_RANGES:
        return &entry->ranges;
    case AT_CALL_FILE:
        return &entry->call_file;
    case AT_CALL_LINE:
        return &entry->call_line;
    case AT_STMT_LIST:
        return &entry->lines;
    case AT_COMP_DIR:
        return &entry->folder;
    case AT_STR_OFFSETS_BASE:
        return &entry->strings_base;
    case AT_ADDR_BASE:
        return &entry->addresses_base;
    case AT_RNGLISTS_BASE:
        return &entry->ranges_base;
    default:
        return NULL;
    }
}

bool bks_dwarf_read_entry(bks_dwarf *dwarf, const bks_dwarf_unit *unit, uint64_t *offset,
                          bks_dwarf_entry *entry) {
    bks_reader reader =
        bks_reader_over((bks_span){dwarf->sections[BKS_DEBUG_INFO].data, unit->end});
    bks_reader_seek(&reader, *offset);
    *entry = (bks_dwarf_entry){0};
    uint64_t code = bks_read_uleb(&reader);
    if (code) {
        uint64_t place = bks_address(bks_map_get(&unit->abbreviations, code)) - 1;
        bks_reader abbreviation = reader_at(dwarf, BKS_DEBUG_ABBREV, place);
        entry->tag = bks_read_uleb(&abbreviation);
        entry->has_children = bks_read_u8(&abbreviation);
        for (specification next; read_specification(dwarf, &abbreviation, &next);) {
            bool is_wide = next.form == FORM_REF_ADDR && unit->version == 2;
            bks_dwarf_value value = bks_dwarf_read_value(
                &reader, next.form, is_wide ? (uint8_t)ADDRESS_SIZE : unit->offset_size);
            value.number += next.constant;
            bks_dwarf_value *field = field_of(entry, next.attribute);
            if (field)
                *field = value;
        }
        reader.failed |= abbreviation.failed || !entry->tag;
    }
    bool can_pay = bks_dwarf_spend(dwarf, reader.position - bks_min(*offset, reader.position));
    *offset = reader.position;
    return can_pay && !reader.failed;
}

bks_reader bks_dwarf_enter(bks_reader *reader, uint8_t *offset_size) {
    uint64_t length = bks_read_u32(reader);
    *offset_size = length == UINT32_MAX ? sizeof(uint64_t) : sizeof(uint32_t);
    if (length == UINT32_MAX)
        length = bks_read_u64(reader);
    bks_reader inner = *reader;
    bks_reader_skip(reader, length);
    inner.span.size = reader->position;
    inner.failed = reader->failed;
    return inner;
}

bool bks_dwarf_read_unit(bks_dwarf *dwarf, bks_reader *reader, bks_dwarf_unit *unit) {
    *unit = (bks_dwarf_unit){.start = reader->position};
    bks_reader header = bks_dwarf_enter(reader, &unit->offset_size);
    unit->end = reader->position;
    unit->version = bks_read_u16(&header);
    bool is_modern = unit->version >= 5;
    uint8_t type = is_modern ? bks_read_u8(&header) : (uint8_t)UT_COMPILE;
    uint8_t address_size = is_modern ? bks_read_u8(&header) : 0;
    uint64_t abbreviations = bks_read_unsigned(&header, unit->offset_size);
    if (!is_modern)
        address_size = bks_read_u8(&header);
    if (type == UT_SKELETON)
        bks_reader_skip(&header, UNIT_ID_SIZE);
    if (header.failed || unit->version < 2 || unit->version > 5 || address_size != ADDRESS_SIZE ||
        (type != UT_COMPILE && type != UT_PARTIAL && type != UT_SKELETON))
        return false;
    index_abbreviations(dwarf, abbreviations, &unit->abbreviations);
    unit->children = header.position;
    return bks_dwarf_read_entry(dwarf, unit, &unit->children, &unit->root);
}

/* An item of one of the tables that DWARF 5 refers to by index, or UINT64_MAX. */
static uint64_t item_at(const bks_dwarf *dwarf, bks_debug_section section, bks_dwarf_value base,
                        uint64_t index, size_t size) {
    bks_reader reader = reader_at(dwarf, section, base.number + index * size);
    uint64_t item = bks_read_unsigned(&reader, size);
    return reader.failed ? UINT64_MAX : item;
}

const char *bks_dwarf_text(bks_dwarf *dwarf, const bks_dwarf_unit *unit, bks_dwarf_value value) {
    uint64_t offset = value.number;
    bks_span table = dwarf->sections[BKS_DEBUG_STR];
    if (value.form == FORM_STRING)
        table = (bks_span){(const uint8_t *)value.text, SIZE_MAX};
    else if (value.form == FORM_LINE_STRP)
        table = dwarf->sections[BKS_DEBUG_LINE_STR];
    else if (value.form == FORM_STRX || (value.form >= FORM_STRX1 && value.form <= FORM_STRX4))
        offset = item_at(dwarf, BKS_DEBUG_STR_OFFSETS, unit->root.strings_base, offset,
                         unit->offset_size);
    else if (value.form != FORM_STRP)
        return NULL;
    if (offset >= table.size)
        return NULL;
    const char *text = (const char *)table.data + offset;
    size_t limit = bks_min(table.size - offset, BKS_DWARF_LONGEST_NAME);
    return strnlen(text, limit) < limit ? text : NULL;
}

uint64_t bks_dwarf_reference(const bks_dwarf_unit *unit, bks_dwarf_value value) {
    if (value.form == FORM_REF_ADDR)
        return value.number;
    if (value.form >= FORM_REF1 && value.form <= FORM_REF_UDATA)
        return unit->start + value.number;
    return UINT64_MAX;
}

static bool is_indexed_address(bks_dwarf_value value) {
    return value.form == FORM_ADDRX || (value.form >= FORM_ADDRX1 && value.form <= FORM_ADDRX4);
}

static uint64_t address_at(const bks_dwarf *dwarf, const bks_dwarf_unit *unit, uint64_t index) {
    return item_at(dwarf, BKS_DEBUG_ADDR, unit->root.addresses_base, index, ADDRESS_SIZE);
}

static uint64_t address_of(const bks_dwarf *dwarf, const bks_dwarf_unit *unit,
                           bks_dwarf_value value) {
    return is_indexed_address(value) ? address_at(dwarf, unit, value.number) : value.number;
}

typedef struct range_list {
    const bks_dwarf *dwarf;
    const bks_dwarf_unit *unit;
    bks_reader reader;
    uint64_t base, start, end; /* an item that only sets the base leaves the range empty */
} range_list;

static bool next_old_range(range_list *list) {
    uint64_t start = bks_read_u64(&list->reader);
    uint64_t end = bks_read_u64(&list->reader);
    if (start == UINT64_MAX) {
        list->base = end;
    } else {
        list->start = list->base + start;
        list->end = list->base + end;
    }
    return start || end;
}

static bool next_range(range_list *list) {
    bks_reader *reader = &list->reader;
    switch (bks_read_u8(reader)) {
    case RLE_BASE_ADDRESSX:
        list->base = address_at(list->dwarf, list->unit, bks_read_uleb(reader));
        return true;
    case RLE_STARTX_ENDX:
        list->start = address_at(list->dwarf, list->unit, bks_read_uleb(reader));
        list->end = address_at(list->dwarf, list->unit, bks_read_uleb(reader));
        return true;
    case RLE_STARTX_LENGTH:
        list->start = address_at(list->dwarf, list->unit, bks_read_uleb(reader));
        list->end = list->start + bks_read_uleb(reader);
        return true;
    case RLE_OFFSET_PAIR:
        list->start = list->base + bks_read_uleb(reader);
        list->end = list->base + bks_read_uleb(reader);
        return true;
    case RLE_BASE_ADDRESS:
        list->base = bks_read_u64(reader);
        return true;
    case RLE_START_END:
        list->start = bks_read_u64(reader);
        list->end = bks_read_u64(reader);
        return true;
    case RLE_START_LENGTH:
        list->start = bks_read_u64(reader);
        list->end = list->start + bks_read_uleb(reader);
        return true;
    default:
        return false;
    }
}

void bks_dwarf_each_range(bks_dwarf *dwarf, const bks_dwarf_unit *unit,
                          const bks_dwarf_entry *entry,
                          void (*visit)(void *context, uint64_t start, uint64_t end),
                          void *context) {
    enum { STEPS_EACH = 16 }; /* for the visitor's memory */
    if (!entry->ranges.form) {
        uint64_t start = address_of(dwarf, unit, entry->low_pc);
        bool is_length = entry->high_pc.form != FORM_ADDR && !is_indexed_address(entry->high_pc);
        uint64_t end = address_of(dwarf, unit, entry->high_pc) + (is_length ? start : 0);
        if (entry->low_pc.form && start < end)
            visit(context, start, end);
        return;
    }
    uint64_t offset = entry->ranges.number;
    if (entry->ranges.form == FORM_RNGLISTX)
        offset =
            unit->root.ranges_base.number +
            item_at(dwarf, BKS_DEBUG_RNGLISTS, unit->root.ranges_base, offset, unit->offset_size);
    bool is_modern = unit->version >= 5;
    range_list list = {
        .dwarf = dwarf,
        .unit = unit,
        .reader = reader_at(dwarf, is_modern ? BKS_DEBUG_RNGLISTS : BKS_DEBUG_RANGES, offset),
        .base = address_of(dwarf, unit, unit->root.low_pc)};
    while ((is_modern ? next_range(&list) : next_old_range(&list)) && !list.reader.failed &&
           bks_dwarf_spend(dwarf, STEPS_EACH)) {
        if (list.start < list.end)
            visit(context, list.start, list.end);
        list.end = 0;
    }
}
