/* A checked view of a 64-bit little-endian Mach-O file: its sections, symbols and pointers. */
#ifndef BKS_IMAGE_MACHO_MACHO_H
#define BKS_IMAGE_MACHO_MACHO_H

#include "base/error.h"
#include "base/reader.h"

typedef struct bks_macho {
    bks_span file, commands, symbols, strings, chained_fixups, import_names;
    unsigned pointer_format; /* of the chained fixups, or 0 */
    bks_arch arch;
    bool is_object;
    uint64_t image_base;
} bks_macho;

typedef struct bks_macho_section {
    char name[16], segment[16];
    uint64_t address, size;
    uint32_t offset, alignment, relocations_offset, relocation_count, flags, reserved[3];
} bks_macho_section;

typedef struct bks_macho_symbol {
    const char *name;
    uint64_t address;
    bool is_defined; /* in a section, and no debugger's entry */
} bks_macho_symbol;

/* An 8-byte pointer in an object. It holds an addend if there is a symbol, and else an address. */
typedef struct bks_macho_relocation {
    uint32_t offset, symbol;
    bool is_pointer, has_symbol;
} bks_macho_relocation;

/* True also for the 32-bit and universal files that bks_macho_parse() refuses by name. */
bool bks_is_macho(bks_span file);

bks_status bks_macho_parse(bks_span file, bks_macho *macho, bks_error *error);

bool bks_macho_find_section(const bks_macho *macho, const char *name, bks_macho_section *section);

/* These return false past the last one. */
bool bks_macho_symbol_at(const bks_macho *macho, size_t index, bks_macho_symbol *symbol);
bool bks_macho_relocation_at(const bks_macho *macho, const bks_macho_section *section, size_t index,
                             bks_macho_relocation *relocation);

/* What a stored pointer of a linked file stands for: an address, or else the symbol *import.
 * Returns false if its encoding is broken or unknown. */
bool bks_macho_decode_pointer(const bks_macho *macho, uint64_t stored, uint64_t *address,
                              const char **import);

#endif
