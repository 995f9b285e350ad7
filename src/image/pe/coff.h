/* A checked view of a COFF object, or of the COFF part of a PE image. Signal-safe without `error`.
 * Section indices start at 0, but a symbol's section number starts at 1, as in the file. */
#ifndef BKS_IMAGE_PE_COFF_H
#define BKS_IMAGE_PE_COFF_H

#include "base/error.h"
#include "base/reader.h"
#include "image/pe/layout.h"

typedef struct bks_coff {
    bks_span file;
    uint16_t machine;
    uint32_t timestamp;
    size_t section_count;
    size_t symbol_count, symbol_size; /* the count includes auxiliary records */
    bks_span sections, symbols, strings;
} bks_coff;

/* A name that points into the file, and need not end in a NUL: print it with "%.*s". */
typedef struct bks_coff_name {
    const char *text;
    int length;
} bks_coff_name;

typedef struct bks_coff_symbol {
    bks_coff_name name;
    uint32_t value;
    int32_t section; /* 1 + an index, or BKS_COFF_UNDEFINED, _ABSOLUTE or _DEBUG */
    uint16_t type;
    uint8_t storage_class;
    uint8_t aux_count; /* the next symbol's index is 1 + this many further on */
    bks_span aux;
} bks_coff_symbol;

typedef struct bks_coff_relocation {
    uint32_t offset; /* in its section */
    uint32_t symbol;
    uint16_t type;
} bks_coff_relocation;

/* Whether `file` begins like an object for x86-64. */
bool bks_is_coff(bks_span file);

/* Parses an object for x86-64, whose section and symbol tables must be whole. */
bks_status bks_coff_parse(bks_span file, bks_coff *coff, bks_error *error);

/* Finds the symbol and string tables. Returns false, and leaves them empty, if they are cut. */
bool bks_coff_locate_symbols(bks_coff *coff, uint32_t offset, uint32_t count);

/* These return false past the last one. */
bool bks_coff_section_at(const bks_coff *coff, size_t index, bks_coff_section *section);
bool bks_coff_symbol_at(const bks_coff *coff, size_t index, bks_coff_symbol *symbol);
bool bks_coff_relocation_at(bks_span table, size_t index, bks_coff_relocation *relocation);

/* Follows a long name into the string table. Empty if the name is broken. */
bks_coff_name bks_coff_section_name(const bks_coff *coff, size_t index);

/* How many bytes of names are worth copying. A forged file can give one long name to all of its
 * symbols, where a real one shares at most the ends of a few. */
static inline uint64_t bks_coff_name_budget(const bks_coff *coff) {
    enum { TIMES_THE_FILE = 4 };
    return TIMES_THE_FILE * (uint64_t)coff->file.size;
}

bool bks_coff_name_is(bks_coff_name name, const char *text);

/* Finds the first section with this name. */
bool bks_coff_find_section(const bks_coff *coff, const char *name, bks_coff_section *section);

/* These return false if the bytes are not in the file. A section without contents has none. */
bool bks_coff_section_bytes(const bks_coff *coff, const bks_coff_section *section, bks_span *bytes);
bool bks_coff_relocations(const bks_coff *coff, const bks_coff_section *section, bks_span *table);

/* Whether an object has DWARF, and no CodeView beyond the name of its compiler. */
bool bks_coff_has_only_dwarf(const bks_coff *coff);

/* A name such as "ARM64" for a message that refuses the machine. */
const char *bks_coff_machine_name(uint16_t machine);

#endif
