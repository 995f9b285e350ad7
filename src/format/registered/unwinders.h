/* What the readers of each unwinder's lists share. Their results are bks_search_registered()'s. */
#ifndef BKS_FORMAT_REGISTERED_UNWINDERS_H
#define BKS_FORMAT_REGISTERED_UNWINDERS_H

#include "format/registered/search.h"

bks_status bks_search_libgcc(bks_fde_search *search, const bks_list_site *site);
bks_status bks_search_llvm(bks_fde_search *search, const bks_list_site *site);

/* Visits the wanted FDEs from table->address up to a terminator, with the bases in `table`. If
 * `is_known` is not NULL, the search may set it and pass over the table. */
bks_status bks_scan_registered(bks_fde_search *search, const bks_registered_fde *table,
                               bool *is_known);

static inline bool bks_search_read(const bks_fde_search *search, uint64_t address, void *buffer,
                                   size_t size) {
    return bks_memory_read(search->memory, address, buffer, size) == BKS_OK;
}

static inline bks_status bks_search_step(bks_fde_search *search) {
    return ++search->steps > BKS_MAX_REGISTERED_STEPS ? BKS_ERROR_LIMIT : BKS_OK;
}

static inline void bks_search_add_to_digest(bks_fde_search *search, uint64_t word) {
    search->nodes_digest =
        ((search->nodes_digest ^ search->nodes_digest >> 32 ^ word) * BKS_HASH_FACTOR) | 1;
}

/* The search goes on with whatever else it can reach. */
static inline bks_status bks_search_note_damage(bks_fde_search *search) {
    search->is_disturbed = true;
    return BKS_OK;
}

static inline bool bks_search_wants(const bks_fde_search *search, uint64_t start, uint64_t end) {
    return start < end && start <= search->last && search->first < end;
}

#endif
