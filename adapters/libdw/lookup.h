/* From an address to its frames. libdw's own searches walk a whole unit for each address, so units
 * and their functions are indexed here, each when it is first needed. */
#ifndef BACKSTAIR_LIBDW_LOOKUP_H
#define BACKSTAIR_LIBDW_LOOKUP_H

#include "image.h"

typedef struct lookup lookup;

/* `file` has its DWARF begun, and outlives the result. NULL if memory runs out. */
lookup *lookup_create(const image *file, uint64_t bias);

/* Accepts NULL. */
void lookup_destroy(lookup *index);

void lookup_find(bks_symbol_sink *sink, lookup *index, uint64_t address);

#endif
