/* A unit's line table (DWARF 5, section 6.2). */
#include <stdio.h>

#include "base/array.h"
#include "format/dwarf/unit.h"

enum { LNCT_PATH = 1, LNCT_DIRECTORY_INDEX = 2, LNE_END_SEQUENCE = 1, LNE_SET_ADDRESS = 2 };
enum {
    LNS_EXTENDED = 0,
    LNS_COPY = 1,
    LNS_ADVANCE_PC = 2,
    LNS_ADVANCE_LINE = 3,
    LNS_SET_FILE = 4,
    LNS_CONST_ADD_PC = 8,
    LNS_FIXED_ADVANCE_PC = 9
};
enum { STEPS_FOR_AN_ITEM = 8 };

typedef struct table {
    bks_dwarf *dwarf;
    const bks_dwarf_unit *unit;
    bks_reader reader;
    uint8_t offset_size, code_unit, line_range, first_special;
    int8_t line_base;
    bks_span operand_counts;
    bks_writer folders;
    bks_writer *files, *rows;

    uint64_t address, file;
    uint32_t line;
    size_t sequence; /* the size of `rows` when this one began */
} table;

const char *bks_dwarf_path(const bks_writer *files, uint64_t number) {
    return number < BKS_ITEM_COUNT(*files, const char *) ? BKS_ITEMS(*files, const char *)[number]
                                                         : NULL;
}

static const char *join(table *t, const char *folder, const char *name) {
    if (!name || !folder || !*folder || *name == '/')
        return name;
    size_t size = strlen(folder) + strlen(name) + sizeof "/";
    if (size > BKS_DWARF_LONGEST_NAME || !bks_dwarf_spend(t->dwarf, size))
        return NULL;
    char *path = bks_scratch_take(&t->dwarf->map->paths, size);
    if (path)
        (void)snprintf(path, size, "%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/",
                       name);
    return path;
}

/* The first folder is the compiler's own, which the others count from. */
static void add_path(table *t, bks_writer *list, uint64_t folder, const char *name) {
    const char *path = join(t, bks_dwarf_path(&t->folders, folder), name);
    (void)BKS_APPEND(*list, path);
    t->reader.failed |= !bks_dwarf_spend(t->dwarf, STEPS_FOR_AN_ITEM);
}

static void read_old_paths(table *t) {
    add_path(t, &t->folders, 0, bks_dwarf_text(t->dwarf, t->unit, t->unit->root.folder));
    for (const char *name = bks_read_string(&t->reader); *name; name = bks_read_string(&t->reader))
        add_path(t, &t->folders, 0, name);
    add_path(t, t->files, 0, NULL);
    for (const char *name = bks_read_string(&t->reader); *name;
         name = bks_read_string(&t->reader)) {
        add_path(t, t->files, bks_read_uleb(&t->reader), name);
        (void)bks_read_uleb(&t->reader); /* its time */
        (void)bks_read_uleb(&t->reader); /* and size */
    }
}

static void read_paths(table *t, bks_writer *list) {
    unsigned field_count = bks_read_u8(&t->reader);
    const bks_reader first_field = t->reader;
    for (unsigned i = 0; i < 2 * field_count; i++)
        (void)bks_read_uleb(&t->reader);
    for (uint64_t left = bks_read_uleb(&t->reader); left && !t->reader.failed; left--) {
        bks_reader fields = first_field;
        const char *name = NULL;
        uint64_t folder = 0;
        for (unsigned i = 0; i < field_count && bks_dwarf_spend(t->dwarf, 1); i++) {
            uint64_t content = bks_read_uleb(&fields);
            bks_dwarf_value value =
                bks_dwarf_read_value(&t->reader, bks_read_uleb(&fields), t->offset_size);
            if (content == LNCT_PATH)
                name = bks_dwarf_text(t->dwarf, t->unit, value);
            else if (content == LNCT_DIRECTORY_INDEX)
                folder = value.number;
        }
        add_path(t, list, folder, name);
    }
}

/* Leaves the reader at the program. */
static void read_header(table *t) {
    bks_reader *reader = &t->reader;
    uint16_t version = bks_read_u16(reader);
    if (version >= 5)
        bks_reader_skip(reader, 2); /* the sizes of an address and a segment */
    uint64_t length = bks_read_unsigned(reader, t->offset_size);
    uint64_t program = reader->position + length;
    t->code_unit = bks_read_u8(reader);
    bks_reader_skip(reader, version >= 4 ? 2 : 1); /* operations per instruction, and is_stmt */
    t->line_base = (int8_t)bks_read_u8(reader);
    t->line_range = bks_read_u8(reader);
    t->first_special = bks_read_u8(reader);
    t->operand_counts = bks_read_span(reader, t->first_special - UINT64_C(1));
    reader->failed |= version < 2 || version > 5 || !t->line_range;
    if (version >= 5) {
        read_paths(t, &t->folders);
        read_paths(t, t->files);
    } else {
        read_old_paths(t);
    }
    bks_reader_seek(reader, program);
}

/* Of a sequence's rows at one address, the last holds. */
static void add_row(table *t, uint32_t line) {
    const bks_source_line row = {t->address, bks_dwarf_path(t->files, t->file), line, 0};
    bks_source_line *last = NULL;
    if (t->rows->size > t->sequence)
        last = BKS_ITEMS(*t->rows, bks_source_line) + BKS_ITEM_COUNT(*t->rows, bks_source_line) - 1;
    if (last && last->address == row.address)
        *last = row;
    else if (!last || last->line != row.line || last->file != row.file)
        (void)BKS_APPEND(*t->rows, row);
    t->reader.failed |= !bks_dwarf_spend(t->dwarf, STEPS_FOR_AN_ITEM);
}

static void begin_sequence(table *t) {
    t->address = 0;
    t->file = t->line = 1;
    t->sequence = t->rows->size;
}

static void run_extended(table *t) {
    bks_reader operands = bks_reader_over(bks_read_span(&t->reader, bks_read_uleb(&t->reader)));
    uint8_t opcode = bks_read_u8(&operands);
    if (opcode == LNE_SET_ADDRESS) {
        t->address = bks_read_u64(&operands);
    } else if (opcode == LNE_END_SEQUENCE) {
        add_row(t, 0);
        begin_sequence(t);
    }
}

static uint64_t special_advance(const table *t, uint8_t opcode) {
    return (uint64_t)(opcode - t->first_special) / t->line_range * t->code_unit;
}

static void run_standard(table *t, uint8_t opcode) {
    switch (opcode) {
    case LNS_EXTENDED:
        run_extended(t);
        break;
    case LNS_COPY:
        add_row(t, t->line);
        break;
    case LNS_ADVANCE_PC:
        t->address += bks_read_uleb(&t->reader) * t->code_unit;
        break;
    case LNS_ADVANCE_LINE:
        t->line += (uint32_t)bks_read_sleb(&t->reader);
        break;
    case LNS_SET_FILE:
        t->file = bks_read_uleb(&t->reader);
        break;
    case LNS_CONST_ADD_PC:
        t->address += special_advance(t, UINT8_MAX);
        break;
    case LNS_FIXED_ADVANCE_PC:
        t->address += bks_read_u16(&t->reader);
        break;
    default:
        for (unsigned left = t->operand_counts.data[opcode - 1]; left; left--)
            (void)bks_read_uleb(&t->reader);
    }
}

static void run_program(table *t) {
    begin_sequence(t);
    while (bks_reader_left(&t->reader)) {
        uint8_t opcode = bks_read_u8(&t->reader);
        if (opcode < t->first_special) {
            run_standard(t, opcode);
            continue;
        }
        t->address += special_advance(t, opcode);
        t->line += (uint32_t)(t->line_base + (opcode - t->first_special) % t->line_range);
        add_row(t, t->line);
    }
    /* The last line of a sequence without an end would run on through other code. */
    t->rows->size = t->sequence;
}

void bks_dwarf_read_lines(bks_dwarf *dwarf, const bks_dwarf_unit *unit, bks_writer *rows,
                          bks_writer *files) {
    bks_reader section = bks_reader_over(dwarf->sections[BKS_DEBUG_LINE]);
    bks_reader_seek(&section, unit->root.lines.number);
    table t = {.dwarf = dwarf, .unit = unit, .files = files, .rows = rows};
    t.reader = bks_dwarf_enter(&section, &t.offset_size);
    if (!unit->root.lines.form || !bks_dwarf_spend(dwarf, bks_reader_left(&t.reader)))
        return;
    read_header(&t);
    run_program(&t);
    dwarf->is_out_of_memory |= t.folders.failed || files->failed || rows->failed;
    bks_writer_deinit(&t.folders);
}
