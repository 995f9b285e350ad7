/* Steps through DWARF entries and their ranges, at a cost that the size of the file bounds. */
#ifndef BACKSTAIR_LIBDW_ENTRIES_H
#define BACKSTAIR_LIBDW_ENTRIES_H

#include "image.h"

/* A forged DW_AT_sibling can point at a child, which would double the work at each level. So a walk
 * only moves on past `*last`, the furthest entry that it has left. */
static inline bool next_sibling(Dwarf_Die *die, const void **last) {
    if ((uintptr_t)die->addr > (uintptr_t)*last)
        *last = die->addr;
    return dwarf_siblingof(die, die) == 0 && (uintptr_t)die->addr > (uintptr_t)*last;
}

typedef struct range_walk {
    ptrdiff_t at;
    Dwarf_Addr base, low, high;
} range_walk;

/* Any number of entries can share one long list, so all ranges but an entry's first are paid for.
 */
static inline bool next_range(Dwarf_Die *die, range_walk *walk, size_t *left) {
    if (walk->at && !*left)
        return false;
    bool is_first = !walk->at;
    walk->at = dwarf_ranges(die, walk->at, &walk->base, &walk->low, &walk->high);
    *left -= walk->at > 0 && !is_first;
    return walk->at > 0;
}

/* A range takes several bytes, and is indexed at most twice. A split unit's are in another file. */
static inline size_t range_budget(const image *file) {
    enum { FOR_SPLIT_UNITS = 1 << 16 };
    return file->dwarf_size + FOR_SPLIT_UNITS;
}

#endif
