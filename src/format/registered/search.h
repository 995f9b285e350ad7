/* Finds the FDEs that a process gave to __register_frame(), by reading the unwinder's own lists.
 * It calls nothing there and takes no lock, so the lists may change as it reads. Every result
 * proves itself by parsing as an FDE for the PC. Signal-safe if the memory and the callbacks are.
 */
#ifndef BKS_FORMAT_REGISTERED_SEARCH_H
#define BKS_FORMAT_REGISTERED_SEARCH_H

#include "base/list_site.h"
#include "base/witness.h"
#include "format/dwarf/cfi.h"

enum { BKS_MAX_REGISTERED_STEPS = 1 << 22 }; /* nodes and entries, in one search */

typedef struct bks_registered_fde {
    uint64_t address;
    uint64_t start, end;
    uint64_t text_base, data_base;
} bks_registered_fde;

typedef struct bks_fde_search {
    const bks_cpu *cpu;
    const bks_memory *memory; /* with `view` */
    uint64_t first, last;     /* the PCs that are wanted */
    /* Hears of each FDE for any of them. Anything but BKS_OK ends the search. If it is NULL, no
     * table is read, and the search only computes `nodes_digest`. */
    bks_status (*visit)(struct bks_fde_search *search, const bks_registered_fde *fde);
    /* Optional: whether another source has the table that begins with this FDE. A list gives no
     * ranges, so this spares a search for unknown code from reading all such tables. */
    bool (*is_known)(struct bks_fde_search *search, const bks_registered_fde *first);

    /* The rest starts as zeros. */
    uint64_t steps;
    uint64_t nodes_digest; /* of those that were read; 0 if nothing is registered */
    bool is_disturbed; /* something was damaged, or in mid-update, so an FDE may have been missed */

    /* During a visit: the facts that led to the table, or none if they prove nothing. */
    bks_witness witness;
    uint64_t listed_object; /* libgcc's object, if the first fact is a list's link to it */
    bool has_version;       /* the facts change with every registration, whatever its addresses */
} bks_fde_search;

/* Gives what `visit` ended it with, BKS_ERROR_LIMIT after too many steps, or else BKS_OK. It passes
 * over a site of another kind. */
bks_status bks_search_registered(bks_fde_search *search, const bks_list_site *site);

/* Parses the FDE in full. Its programs are views of the memory. Gives BKS_ERROR_NOT_FOUND if it has
 * changed, is broken, or has no rules: LuaJIT registers such a one for its personality alone. */
bks_status bks_load_registered(const bks_fde_search *search, const bks_registered_fde *found,
                               bks_cfi *cfi, bks_fde *fde);

#endif
