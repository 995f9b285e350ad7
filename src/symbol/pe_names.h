/* The names that a PE image itself carries: COFF symbols and exports. None has a size, so the
 * function table says where each one's code ends. */
#ifndef BKS_SYMBOL_PE_NAMES_H
#define BKS_SYMBOL_PE_NAMES_H

#include "base/ranges.h"
#include "image/pe/pe.h"

/* Start from {0}, and set `pe`. */
typedef struct bks_pe_names {
    bks_pe pe;
    bool is_indexed;
    bks_ranges starts; /* `value` is a rank, and then an offset in `texts` */
    bks_writer texts;
} bks_pe_names;

void bks_pe_names_deinit(bks_pe_names *names);

/* The name, which lasts until deinit, of the function that holds `rva`; or NULL. */
const char *bks_pe_names_find(bks_pe_names *names, uint32_t rva, uint32_t *start);

/* Where the function that holds `rva` starts, which for a part that was split off is elsewhere.
 * Returns false if the function table has no entry for it; *start is then the lowest address at
 * which its function, a leaf, could start. */
bool bks_pe_function_start(const bks_pe *pe, uint32_t rva, uint32_t *start);

/* Writes the qualified name in a plain Microsoft C++ symbol such as "?run@Task@app@@QEAAXXZ", with
 * a NUL. Returns false for any other, templates and operators included. */
bool bks_undecorate(const char *symbol, bks_writer *out);

#endif
