/* Reads a region's record, which may be a hostile copy. Signal-safe. */
#ifndef BKS_REGISTRY_RECORD_H
#define BKS_REGISTRY_RECORD_H

#include <backstair/registry_format.h>

#include "base/memory.h"

/* The whole record that begins with `region`. */
static inline bks_span bks_record_span(const bks_registry_region *region) {
    return (bks_span){(const uint8_t *)region, region->record_size};
}

/* The payload of the first item of this kind, in a record that may lie in a target's memory. Gives
 * BKS_END if there is none. */
bks_status bks_record_find(const bks_section *record, const bks_memory *memory, uint32_t kind,
                           bks_section *payload);

/* The same in a local record. Empty if there is none. */
bks_span bks_record_item(bks_span record, uint32_t kind);

/* The same for a placed item. */
bks_section bks_record_section(bks_span record, uint32_t kind);

/* Finds the function that holds `offset`, in the payload of a BKS_ITEM_FUNCTIONS. */
bool bks_record_find_function(bks_span functions, uint64_t offset, bks_registry_function *function);

/* Fills in a zeroed module, which then points into `record`. Returns false if that is broken. */
bool bks_record_describe(bks_span record, bks_module *module);

#endif
