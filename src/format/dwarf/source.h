/* The source lines and inlined calls in DWARF 2 to 5, as one flat table. That is the form which a
 * region's record holds, and which a crash handler can search. */
#ifndef BKS_FORMAT_DWARF_SOURCE_H
#define BKS_FORMAT_DWARF_SOURCE_H

#include <backstair/jit.h>

#include "base/scratch.h"
#include "base/writer.h"

typedef enum bks_debug_section {
    BKS_DEBUG_INFO,
    BKS_DEBUG_ABBREV,
    BKS_DEBUG_LINE,
    BKS_DEBUG_STR,
    BKS_DEBUG_LINE_STR,
    BKS_DEBUG_STR_OFFSETS,
    BKS_DEBUG_ADDR,
    BKS_DEBUG_RANGES,
    BKS_DEBUG_RNGLISTS,
    BKS_DEBUG_SECTION_COUNT
} bks_debug_section;

/* Like bks_line, with an address. Line 0 says that there is none from here on. */
typedef struct bks_source_line {
    uint64_t address;
    const char *file;
    uint32_t line, inlined;
} bks_source_line;

/* Start from {0}. The strings lie in the sections or in `paths`. */
typedef struct bks_source_map {
    bks_writer lines;   /* bks_source_line, in rising order */
    bks_writer inlines; /* bks_inline */
    bks_scratch paths;
} bks_source_map;

/* The sections must be relocated. Damage costs the lines or calls that it touches, and the work is
 * linear in the sections' size. It fails only if memory runs out. */
bks_status bks_source_map_read(const bks_span sections[BKS_DEBUG_SECTION_COUNT],
                               bks_source_map *map);
void bks_source_map_deinit(bks_source_map *map);

#endif
