#include "publish/debug_info.h"

#include "base/map.h"

/* Numbers from DWARF 4, chapter 7. */
enum { VERSION = 4, ADDRESS_SIZE = 8, LANG_C99 = 0x0c, INL_INLINED = 1 };
enum { TAG_COMPILE_UNIT = 0x11, TAG_INLINED_SUBROUTINE = 0x1d, TAG_SUBPROGRAM = 0x2e };
enum {
    AT_NAME = 0x03,
    AT_STMT_LIST = 0x10,
    AT_LOW_PC = 0x11,
    AT_HIGH_PC = 0x12,
    AT_LANGUAGE = 0x13,
    AT_INLINE = 0x20,
    AT_ABSTRACT_ORIGIN = 0x31,
    AT_EXTERNAL = 0x3f,
    AT_CALL_FILE = 0x58,
    AT_CALL_LINE = 0x59
};
enum {
    FORM_ADDR = 0x01,
    FORM_STRING = 0x08,
    FORM_DATA1 = 0x0b,
    FORM_UDATA = 0x0f,
    FORM_REF4 = 0x13,
    FORM_SEC_OFFSET = 0x17,
    FORM_FLAG_PRESENT = 0x19
};
enum { LNS_COPY = 1, LNS_ADVANCE_PC, LNS_ADVANCE_LINE, LNS_SET_FILE };
enum { LNE_END_SEQUENCE = 1, LNE_SET_ADDRESS = 2 };

enum { UNIT = 1, FUNCTION, ABSTRACT, INLINED };

/* clang-format off */
static const uint8_t abbreviations[] = {
    UNIT, TAG_COMPILE_UNIT, true, AT_NAME, FORM_STRING, AT_LANGUAGE, FORM_DATA1,
        AT_LOW_PC, FORM_ADDR, AT_HIGH_PC, FORM_ADDR, AT_STMT_LIST, FORM_SEC_OFFSET, 0, 0,
    FUNCTION, TAG_SUBPROGRAM, true, AT_NAME, FORM_STRING, AT_EXTERNAL, FORM_FLAG_PRESENT,
        AT_LOW_PC, FORM_ADDR, AT_HIGH_PC, FORM_ADDR, 0, 0,
    ABSTRACT, TAG_SUBPROGRAM, false, AT_NAME, FORM_STRING, AT_INLINE, FORM_DATA1, 0, 0,
    INLINED, TAG_INLINED_SUBROUTINE, true, AT_ABSTRACT_ORIGIN, FORM_REF4, AT_CALL_FILE, FORM_UDATA,
        AT_CALL_LINE, FORM_UDATA, AT_LOW_PC, FORM_ADDR, AT_HIGH_PC, FORM_ADDR, 0, 0,
    0};
/* clang-format on */

typedef struct call_state {
    uint32_t origin; /* the abstract entry, within the unit */
    uint32_t child;  /* while calls are being opened: 1 + the index of the next */
    size_t high_pc;  /* where the open entry's end goes */
} call_state;

typedef struct unit {
    const bks_contents *contents;
    bks_writer *info, *line;
    bks_map files; /* a string's offset to its number in the line table */
    call_state *calls;
    uint32_t open; /* 1 + the index of the innermost open call, or 0 */
} unit;

static size_t begin_length(bks_writer *out) {
    bks_write_u32(out, 0);
    return out->size;
}

static void end_length(bks_writer *out, size_t start) {
    uint32_t length = (uint32_t)(out->size - start);
    bks_writer_patch(out, start - sizeof length, &length, sizeof length);
}

static uint64_t file_number(const unit *u, uint32_t name) {
    return bks_address(bks_map_get(&u->files, name));
}

/* An empty name would end the table of files. */
static const char *text_at(const unit *u, uint32_t offset) {
    const char *text = u->contents->strings + offset;
    return *text ? text : "<unknown>";
}

static void list_file(unit *u, uint32_t name) {
    if (file_number(u, name))
        return;
    u->line->failed |= !bks_map_put(&u->files, name, bks_pointer(u->files.count + 1));
    bks_write_string(u->line, text_at(u, name));
    (void)bks_write_zeros(u->line, 3); /* no folder, time or size */
}

static void write_line_header(unit *u) {
    /* Instructions of one byte and one operation, statements by default, a range of one line for
     * the special opcodes (which are not used), then the standard opcodes' operand counts. */
    static const uint8_t parameters[] = {1, 1, true, 0, 1, 13, 0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1};
    bks_write_u16(u->line, VERSION);
    size_t header = begin_length(u->line);
    bks_write_bytes(u->line, parameters, sizeof parameters);
    bks_write_u8(u->line, 0); /* no folders */
    for (size_t i = 0; i < u->contents->line_count; i++)
        list_file(u, u->contents->lines[i].file);
    for (size_t i = 0; i < u->contents->inline_count; i++)
        list_file(u, u->contents->inlines[i].call_file);
    bks_write_u8(u->line, 0);
    end_length(u->line, header);
}

static void write_with_operand(bks_writer *out, uint8_t opcode, uint64_t operand) {
    bks_write_u8(out, opcode);
    bks_write_uleb(out, operand);
}

static void write_sequence(unit *u, const bks_named_code *function) {
    bks_write_bytes(u->line, (const uint8_t[]){0, 1 + ADDRESS_SIZE, LNE_SET_ADDRESS}, 3);
    bks_write_u64(u->line, function->start);
    uint64_t address = function->start;
    uint64_t file = 1;
    int64_t line = 1;
    for (size_t i = function->first_line; i < function->end_line; i++) {
        const bks_registry_line *entry = &u->contents->lines[i];
        uint64_t next;
        if (!bks_contents_line_start(u->contents, function, i, &next))
            continue;
        if (file != file_number(u, entry->file))
            write_with_operand(u->line, LNS_SET_FILE, file = file_number(u, entry->file));
        write_with_operand(u->line, LNS_ADVANCE_PC, next - address);
        bks_write_u8(u->line, LNS_ADVANCE_LINE);
        bks_write_sleb(u->line, entry->line - line);
        bks_write_u8(u->line, LNS_COPY);
        address = next;
        line = entry->line;
    }
    write_with_operand(u->line, LNS_ADVANCE_PC, function->end - address);
    bks_write_bytes(u->line, (const uint8_t[]){0, 1, LNE_END_SEQUENCE}, 3);
}

static void open_call(unit *u, uint32_t call, uint64_t address) {
    const bks_registry_inline *entry = &u->contents->inlines[call - 1];
    bks_write_u8(u->info, INLINED);
    bks_write_u32(u->info, u->calls[call].origin);
    bks_write_uleb(u->info, file_number(u, entry->call_file));
    bks_write_uleb(u->info, entry->call_line);
    bks_write_u64(u->info, address);
    u->calls[call].high_pc = u->info->size;
    bks_write_u64(u->info, 0);
}

/* Each unbroken run of an inlined call gets an entry. Parents come before their children, so of two
 * calls that differ, the later one is not an ancestor of the other. */
static void move_to_call(unit *u, uint32_t wanted, uint64_t address) {
    const bks_registry_inline *inlines = u->contents->inlines;
    u->calls[wanted].child = 0;
    for (uint32_t at = wanted; at != u->open;) {
        if (u->open > at) {
            bks_writer_patch(u->info, u->calls[u->open].high_pc, &address, sizeof address);
            bks_write_u8(u->info, 0);
            u->open = inlines[u->open - 1].parent;
        } else {
            u->calls[inlines[at - 1].parent].child = at;
            at = inlines[at - 1].parent;
        }
    }
    while (u->open != wanted)
        open_call(u, u->open = u->calls[u->open].child, address);
}

static void write_function(unit *u, const bks_named_code *function) {
    bks_write_u8(u->info, FUNCTION);
    bks_write_string(u->info, function->name);
    bks_write_u64(u->info, function->start);
    bks_write_u64(u->info, function->end);
    for (size_t i = function->first_line; i < function->end_line; i++) {
        uint64_t address;
        if (bks_contents_line_start(u->contents, function, i, &address))
            move_to_call(u, u->contents->lines[i].inlined, address);
    }
    move_to_call(u, 0, function->end);
    bks_write_u8(u->info, 0);
}

static void write_unit(unit *u) {
    const bks_contents *c = u->contents;
    size_t info_start = begin_length(u->info);
    bks_write_u16(u->info, VERSION);
    bks_write_u32(u->info, 0); /* all units share the abbreviations */
    bks_write_u8(u->info, ADDRESS_SIZE);
    bks_write_u8(u->info, UNIT);
    bks_write_string(u->info, text_at(u, c->lines[0].file));
    bks_write_u8(u->info, LANG_C99);
    bks_write_u64(u->info, c->record->start);
    bks_write_u64(u->info, c->record->start + c->record->code_size);
    bks_write_u32(u->info, (uint32_t)u->line->size);
    size_t line_start = begin_length(u->line);
    write_line_header(u);

    for (size_t i = 0; i < c->inline_count; i++) {
        u->calls[i + 1].origin = (uint32_t)(u->info->size - info_start + sizeof(uint32_t));
        bks_write_u8(u->info, ABSTRACT);
        bks_write_string(u->info, text_at(u, c->inlines[i].name));
        bks_write_u8(u->info, INL_INLINED);
    }
    for (size_t i = 0; i < c->function_count; i++) {
        const bks_named_code function = bks_contents_function(c, i);
        write_function(u, &function);
        if (function.first_line < function.end_line)
            write_sequence(u, &function);
    }
    bks_write_u8(u->info, 0);
    end_length(u->info, info_start);
    end_length(u->line, line_start);
}

void bks_debug_info_add(bks_debug_info *sections, const bks_contents *contents) {
    if (!contents->line_count)
        return;
    if (!sections->abbrev.size)
        bks_write_bytes(&sections->abbrev, abbreviations, sizeof abbreviations);
    bks_writer calls = {0};
    unit u = {.contents = contents,
              .info = &sections->info,
              .line = &sections->line,
              .calls = bks_write_zeros(&calls, (contents->inline_count + 1) * sizeof(call_state))};
    if (u.calls)
        write_unit(&u);
    sections->info.failed |= calls.failed;
    bks_map_deinit(&u.files, NULL);
    bks_writer_deinit(&calls);
}
