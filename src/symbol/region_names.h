/* The names, lines and inlined calls in a JIT region's record. Signal-safe if the sink is. */
#ifndef BKS_SYMBOL_REGION_NAMES_H
#define BKS_SYMBOL_REGION_NAMES_H

#include <backstair/symbol.h>

/* Adds no frame if the module has no record, or the record says nothing of `address`. */
void bks_region_names_find(bks_symbol_sink *sink, const bks_module *module, uint64_t address);

#endif
