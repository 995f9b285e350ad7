/* LLVM's libunwind keeps an array with an entry for each FDE (DwarfFDECache in UnwindCursor.hpp).
 * Three neighbouring variables point to its start, the end of its entries and the end of its room.
 * That is 64 entries at first, and grows fourfold. */
#include "format/registered/unwinders.h"

typedef struct entry {
    uint64_t owner, start, end, fde;
} entry;

typedef struct array {
    uint64_t start, used, end;
} array;

static bool is_array(const array *a) {
    enum { FIRST_ROOM = 64 * sizeof(entry) };
    uint64_t room = a->end - a->start;
    return a->start && a->start <= a->used && a->used <= a->end && room >= FIRST_ROOM &&
           !(room & (room - 1)) && (a->used - a->start) % sizeof(entry) == 0;
}

/* Backwards, since a removal moves entries down, and so cannot take one past the search. */
static bks_status search_array(bks_fde_search *search, uint64_t variables, const array *a) {
    for (uint64_t at = a->used; at > a->start;) {
        entry e;
        at -= sizeof e;
        BKS_TRY(bks_search_step(search));
        if (!bks_search_read(search, at, &e, sizeof e))
            return bks_search_note_damage(search);
        bks_search_add_to_digest(search, bks_digest(&e, sizeof e));
        if (!search->visit || !bks_search_wants(search, e.start, e.end))
            continue;
        search->witness = (bks_witness){.image = variables,
                                        .limit_address = variables + offsetof(array, used),
                                        .limit = at + sizeof e};
        search->listed_object = 0;
        search->has_version = false;
        bks_witness_add(&search->witness, variables, &a->start, sizeof a->start);
        bks_witness_add(&search->witness, at, &e, sizeof e);
        BKS_TRY(search->visit(search, &(bks_registered_fde){e.fde, e.start, e.end, 0, 0}));
    }
    return BKS_OK;
}

bks_status bks_search_llvm(bks_fde_search *search, const bks_list_site *site) {
    array a;
    for (uint64_t offset = 0; offset + sizeof a <= site->size; offset += sizeof a.start) {
        BKS_TRY(bks_search_step(search));
        if (!bks_search_read(search, site->address + offset, &a, sizeof a))
            return BKS_OK;
        if (is_array(&a))
            return search_array(search, site->address + offset, &a);
    }
    return bks_search_note_damage(search);
}
