/* The units and entries of .debug_info, for source.c and source_lines.c. */
#ifndef BKS_FORMAT_DWARF_UNIT_H
#define BKS_FORMAT_DWARF_UNIT_H

#include "base/map.h"
#include "format/dwarf/source.h"

enum { BKS_DWARF_LONGEST_NAME = 1 << 14 }; /* a longer name or path counts as absent */

/* One reading of a file's DWARF. */
typedef struct bks_dwarf {
    const bks_span *sections;
    bks_source_map *map;
    uint64_t budget; /* steps left: many entries may share one long list */
    bool is_out_of_memory;
} bks_dwarf;

/* An attribute as it is stored. One that is absent has the form 0. */
typedef struct bks_dwarf_value {
    uint64_t form, number;
    const char *text; /* of DW_FORM_string */
} bks_dwarf_value;

/* The attributes that we use. */
typedef struct bks_dwarf_entry {
    uint64_t tag; /* 0 ends a list of children */
    bool has_children;
    bks_dwarf_value name, linkage_name, origin, low_pc, high_pc, ranges, call_file, call_line;
    bks_dwarf_value lines, folder, strings_base, addresses_base, ranges_base;
} bks_dwarf_entry;

typedef struct bks_dwarf_unit {
    uint64_t start, end; /* offsets in .debug_info */
    uint64_t children;   /* where the root's begin */
    uint16_t version;
    uint8_t offset_size;
    bks_map abbreviations; /* from a code to 1 + the offset of its tag */
    bks_dwarf_entry root;
} bks_dwarf_unit;

/* Takes `steps` from the budget. Returns false once it is spent. */
static inline bool bks_dwarf_spend(bks_dwarf *dwarf, uint64_t steps) {
    dwarf->budget -= bks_min(dwarf->budget, steps);
    return dwarf->budget != 0;
}

/* Reads a unit's or a line table's length. Returns a reader that ends where that does, and moves
 * `reader` past it. */
bks_reader bks_dwarf_enter(bks_reader *reader, uint8_t *offset_size);

/* Reads the unit at `reader` and moves past it. Returns false if it is broken or describes no code.
 * Free its abbreviations either way. */
bool bks_dwarf_read_unit(bks_dwarf *dwarf, bks_reader *reader, bks_dwarf_unit *unit);

/* Reads the entry at *offset, and moves *offset past it. Returns false if it is broken. */
bool bks_dwarf_read_entry(bks_dwarf *dwarf, const bks_dwarf_unit *unit, uint64_t *offset,
                          bks_dwarf_entry *entry);

/* An unknown form fails the reader. */
bks_dwarf_value bks_dwarf_read_value(bks_reader *reader, uint64_t form, uint8_t offset_size);

/* NULL if there is none. */
const char *bks_dwarf_text(bks_dwarf *dwarf, const bks_dwarf_unit *unit, bks_dwarf_value value);

/* The offset in .debug_info that a reference leads to, or UINT64_MAX. */
uint64_t bks_dwarf_reference(const bks_dwarf_unit *unit, bks_dwarf_value value);

/* Gives `visit` each range of the entry's code. */
void bks_dwarf_each_range(bks_dwarf *dwarf, const bks_dwarf_unit *unit,
                          const bks_dwarf_entry *entry,
                          void (*visit)(void *context, uint64_t start, uint64_t end),
                          void *context);

/* Appends the rows of the unit's line table to `rows`, as bks_source_line. `files` gets each file's
 * path, or NULL, by its number. */
void bks_dwarf_read_lines(bks_dwarf *dwarf, const bks_dwarf_unit *unit, bks_writer *rows,
                          bks_writer *files);

/* The path with this number in such a list, or NULL. */
const char *bks_dwarf_path(const bks_writer *files, uint64_t number);

#endif
