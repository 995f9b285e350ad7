/* One parsed .llvm_stackmaps section. */
#ifndef BKS_FORMAT_STACKMAP_SECTION_H
#define BKS_FORMAT_STACKMAP_SECTION_H

#include <backstair/stackmap.h>

#include "base/error.h"
#include "base/reader.h"
#include "format/stackmap/layout.h"

typedef struct bks_mapped_function {
    bks_site_function view;
    const uint8_t *constants; /* its table's pool */
    uint64_t field;           /* the offset in the section of its address, for relocations */
    uint64_t end;             /* its code reaches at least this far */
    struct bks_map_section *section;
    struct bks_record *records;
    uint32_t record_count;
    bool has_statepoints, end_is_exact;
} bks_mapped_function;

typedef struct bks_record {
    bks_site view;
    const uint8_t *locations;
    /* Most statepoints are simple: each root is its own base, at the SP or in a general register.
     * This has a bit for each such register, and for any other record every bit. */
    uint64_t simple_needs;
    uint64_t same_address;                  /* atomic: the next record at this address, or 0 */
    struct bks_record *next_id, *before_id; /* the first one's `before_id` is the last */
    uint64_t patch;                         /* atomic: its bks_patch, or 0 */
} bks_record;

/* One allocation, for free(). */
typedef struct bks_map_section {
    void *garbage[2]; /* overwritten while it waits for readers to leave */
    bks_mapped_function *functions;
    bks_record *records;
    const bks_mapped_function **managed; /* those with statepoints, by address; see jit/sites.h */
    size_t function_count, record_count, managed_count;
    uint64_t next; /* atomic: see bks_live_sites.modules */
} bks_map_section;

/* Checks every count, kind, register and constant index. Unless `copy` is set, the result points
 * into `bytes`. */
bks_status bks_map_section_parse(bks_span bytes, bks_arch arch, bool copy,
                                 bks_map_section **section, bks_error *error);

/* Gives a function, and so its records, another address. Do this before they are indexed. */
void bks_mapped_function_move(bks_mapped_function *function, uint64_t address);

/* The function whose address is stored at this offset of the section, or NULL. */
bks_mapped_function *bks_map_section_function_at(const bks_map_section *section, uint64_t field);

static inline const bks_record *bks_record_of(const bks_site *site) {
    return (const bks_record *)site;
}

static inline const bks_site *bks_site_of(const bks_record *record) {
    return (const bks_site *)record;
}

static inline const bks_mapped_function *bks_function_of(const bks_record *record) {
    return (const bks_mapped_function *)record->view.function;
}

static inline bks_raw_location bks_record_location(const bks_record *record, size_t index) {
    bks_raw_location raw;
    memcpy(&raw, record->locations + index * sizeof raw, sizeof raw);
    return raw;
}

/* The functions from here on are signal-safe. */

/* Moves from the end of a table to the next one. Returns false if there is none. */
bool bks_map_next_table(bks_reader *reader);

/* The address of a section's first record. Returns false if it has none. */
bool bks_map_first_address(bks_span bytes, uint64_t *address);

/* The end of a statepoint's base/derived pairs. The locations from there on are all direct. */
static inline size_t bks_record_pairs_end(const bks_record *record) {
    size_t first = (size_t)BKS_STATEPOINT_FIRST_DEOPT + record->view.deopt_count;
    size_t end = record->view.location_count;
    while (end > first && bks_record_location(record, end - 1).kind == BKS_LOCATION_DIRECT)
        end--;
    return end;
}

#endif
