#include "image/macho/macho.h"
#include "arch/cpu.h"

#define MAGIC_64 0xfeedfacfU
#define MAGIC_32 0xfeedfaceU
#define MAGIC_UNIVERSAL 0xbebafecaU

enum { TYPE_OBJECT = 1 };
enum { COMMAND_SYMBOLS = 2, COMMAND_SEGMENT = 0x19, COMMAND_CHAINED_FIXUPS = 0x34 };

typedef struct file_header {
    uint32_t magic, cpu, cpu_subtype, type, command_count, commands_size, flags, reserved;
} file_header;

typedef struct segment_command {
    char name[16];
    uint64_t address, size, offset, file_size;
    uint32_t most_access, access, section_count, flags;
} segment_command;

typedef struct symbol_entry {
    uint32_t name;
    uint8_t type, section;
    uint16_t description;
    uint64_t value;
} symbol_entry;

typedef struct fixups_header {
    uint32_t version, starts, imports, symbols, import_count, import_format, symbol_format;
} fixups_header;

static uint32_t magic_of(bks_span file) {
    bks_reader reader = bks_reader_over(file);
    return bks_read_u32(&reader);
}

bool bks_is_macho(bks_span file) {
    uint32_t magic = magic_of(file);
    return magic == MAGIC_64 || magic == MAGIC_32 || magic == MAGIC_UNIVERSAL;
}

static bool next_command(bks_reader *commands, uint32_t *kind, bks_reader *body) {
    enum { HEAD_SIZE = 8, REQUIRED_BY_LOADER = 31 };
    if (!bks_reader_left(commands))
        return false;
    *kind = bks_read_u32(commands) & ~(uint32_t)BKS_BIT(REQUIRED_BY_LOADER);
    *body = bks_reader_over(bks_read_span(commands, (uint64_t)bks_read_u32(commands) - HEAD_SIZE));
    return !commands->failed;
}

static bool take_table(const bks_macho *macho, bks_reader *body, size_t unit, bks_span *table) {
    uint64_t offset = bks_read_u32(body);
    uint64_t count = bks_read_u32(body);
    return !body->failed && bks_span_slice(macho->file, offset, count * unit, table);
}

static bool take_command(bks_macho *macho, uint32_t kind, bks_reader *body) {
    if (kind == COMMAND_SYMBOLS)
        return take_table(macho, body, sizeof(symbol_entry), &macho->symbols) &&
               take_table(macho, body, 1, &macho->strings);
    if (kind == COMMAND_CHAINED_FIXUPS)
        return take_table(macho, body, 1, &macho->chained_fixups);
    if (kind == COMMAND_SEGMENT) {
        segment_command segment;
        bks_read_bytes(body, &segment, sizeof segment);
        if (!segment.offset && segment.file_size)
            macho->image_base = segment.address;
        bks_reader_skip(body, segment.section_count * sizeof(bks_macho_section));
    }
    return !body->failed;
}

/* Every segment of a file has the same. 0 if none says. */
static unsigned pointer_format(bks_span fixups, const fixups_header *header) {
    enum { FORMAT_OFFSET = 6 };
    bks_reader starts = bks_reader_over(fixups);
    bks_reader_seek(&starts, header->starts);
    for (uint32_t left = bks_read_u32(&starts); left && !starts.failed; left--) {
        uint64_t segment = bks_read_u32(&starts);
        uint16_t format;
        if (segment &&
            bks_span_copy(fixups, header->starts + segment + FORMAT_OFFSET, &format, sizeof format))
            return format;
    }
    return 0;
}

static void read_fixups(bks_macho *macho) {
    bks_span fixups = macho->chained_fixups;
    fixups_header header;
    if (!bks_span_copy(fixups, 0, &header, sizeof header))
        return;
    macho->pointer_format = pointer_format(fixups, &header);
    if (bks_span_slice(fixups, header.symbols, fixups.size - header.symbols, &macho->import_names))
        macho->import_names = bks_strings_trim(macho->import_names);
}

bks_status bks_macho_parse(bks_span file, bks_macho *macho, bks_error *error) {
    if (magic_of(file) != MAGIC_64)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "%s",
                        magic_of(file) == MAGIC_UNIVERSAL
                            ? "a universal Mach-O file; take one CPU's out with `lipo -thin`"
                            : "not a 64-bit Mach-O file");
    file_header header;
    *macho = (bks_macho){.file = file};
    if (!bks_span_copy(file, 0, &header, sizeof header) ||
        !bks_span_slice(file, sizeof header, header.commands_size, &macho->commands))
        return bks_fail(error, BKS_ERROR_TRUNCATED, "the Mach-O load commands are cut short");
    const bks_cpu *cpu = bks_cpu_for_macho(header.cpu);
    if (!cpu)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "Mach-O CPU type 0x%" PRIx32 " is unsupported", header.cpu);
    macho->arch = cpu->arch;
    macho->is_object = header.type == TYPE_OBJECT;
    for (bks_reader commands = bks_reader_over(macho->commands); bks_reader_left(&commands);) {
        size_t at = sizeof header + commands.position;
        uint32_t kind;
        bks_reader body;
        if (!next_command(&commands, &kind, &body) || !take_command(macho, kind, &body))
            return bks_fail_at(error, BKS_ERROR_MALFORMED, at, "a Mach-O load command is broken");
    }
    macho->strings = bks_strings_trim(macho->strings);
    read_fixups(macho);
    return BKS_OK;
}

bool bks_macho_find_section(const bks_macho *macho, const char *name, bks_macho_section *section) {
    bks_reader commands = bks_reader_over(macho->commands);
    bks_reader body;
    for (uint32_t kind; next_command(&commands, &kind, &body);) {
        segment_command segment;
        bks_read_bytes(&body, &segment, sizeof segment);
        for (uint32_t i = 0; kind == COMMAND_SEGMENT && i < segment.section_count; i++) {
            bks_read_bytes(&body, section, sizeof *section);
            if (strncmp(section->name, name, sizeof section->name) == 0)
                return true;
        }
    }
    return false;
}

bool bks_macho_symbol_at(const bks_macho *macho, size_t index, bks_macho_symbol *symbol) {
    enum { DEBUG_AND_TYPE_BITS = 0xee, IN_SECTION = 0x0e };
    symbol_entry entry;
    if (!bks_span_copy(macho->symbols, index * sizeof entry, &entry, sizeof entry))
        return false;
    *symbol = (bks_macho_symbol){bks_strings_at(macho->strings, entry.name, ""), entry.value,
                                 (entry.type & DEBUG_AND_TYPE_BITS) == IN_SECTION};
    return true;
}

bool bks_macho_relocation_at(const bks_macho *macho, const bks_macho_section *section, size_t index,
                             bks_macho_relocation *relocation) {
    /* The second word: a 24-bit symbol, then PC-relative, 2 bits of length, external, and a type.
     */
    enum { SYMBOL_BITS = 24, EXTERNAL = 0x08, UNSIGNED_8_BYTES = 0x06 };
    uint32_t words[2];
    if (index >= section->relocation_count ||
        !bks_span_copy(macho->file, section->relocations_offset + index * sizeof words, words,
                       sizeof words))
        return false;
    uint32_t flags = words[1] >> SYMBOL_BITS;
    *relocation = (bks_macho_relocation){words[0], words[1] & (uint32_t)(BKS_BIT(SYMBOL_BITS) - 1),
                                         (flags | EXTERNAL) == (UNSIGNED_8_BYTES | EXTERNAL),
                                         flags & EXTERNAL};
    return true;
}

static const char *import_name(const bks_macho *macho, const fixups_header *header,
                               uint64_t ordinal) {
    enum { PLAIN = 1, WITH_ADDEND = 2, WITH_WIDE_ADDEND = 3, NAME_SHIFT = 9 };
    if (header->import_format < PLAIN || header->import_format > WITH_WIDE_ADDEND ||
        header->symbol_format || ordinal >= header->import_count)
        return NULL;
    bks_reader reader = bks_reader_over(macho->chained_fixups);
    bks_reader_seek(&reader, header->imports + (ordinal << (header->import_format + 1)));
    uint64_t name = header->import_format == WITH_WIDE_ADDEND ? bks_read_u64(&reader) >> 32
                                                              : bks_read_u32(&reader) >> NAME_SHIFT;
    return reader.failed ? NULL : bks_strings_at(macho->import_names, name, NULL);
}

bool bks_macho_decode_pointer(const bks_macho *macho, uint64_t stored, uint64_t *address,
                              const char **import) {
    enum { ADDRESSES = 2, OFFSETS = 6, TARGET_BITS = 36, ORDINAL_BITS = 24, IS_BOUND = 63 };
    *address = stored;
    *import = NULL;
    fixups_header header;
    if (!bks_span_copy(macho->chained_fixups, 0, &header, sizeof header))
        return !macho->chained_fixups.size;
    unsigned format = macho->pointer_format;
    if (format != ADDRESSES && format != OFFSETS)
        return false;
    if (stored & BKS_BIT(IS_BOUND)) {
        *address = 0;
        *import = import_name(macho, &header, stored & (BKS_BIT(ORDINAL_BITS) - 1));
        return *import != NULL;
    }
    *address = (stored & (BKS_BIT(TARGET_BITS) - 1)) + (format == OFFSETS ? macho->image_base : 0);
    return true;
}
