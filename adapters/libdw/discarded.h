/* A linker that discards a function keeps its DWARF, and gives it an address that stands for none:
 * 0, 1, -1 or -2, or with gold its offset in the section that was dropped. A large function then
 * seems to lie over the code that was kept. */
#ifndef BACKSTAIR_LIBDW_DISCARDED_H
#define BACKSTAIR_LIBDW_DISCARDED_H

#include "image.h"

/* The lowest address that code of this file can have. */
uint64_t first_code_address(const image *file);

static inline bool is_discarded(uint64_t start, uint64_t first_code) {
    return start < first_code || start >= UINT64_MAX - 1;
}

/* libdw sorts a unit's rows by address alone, after which nothing tells whose they were. So call
 * this before it reads them. It moves the discarded sequences to where no code lies. */
void move_discarded_lines(const image *file, Dwarf_Die *unit, uint64_t first_code);

#endif
