#include "unwind/rule_cache.h"

/* The cells of one cache line. */
enum { WAYS = 4, FIRST_IMAGE_OWNER = BKS_OWNER_JIT + 1 };

_Alignas(64) bks_cache_cell bks_cache[1 << BKS_CACHE_BITS];

static size_t owner_of_image(uint64_t stamp) {
    return stamp ? FIRST_IMAGE_OWNER + (stamp >> 32) % (BKS_CACHED_OWNERS - FIRST_IMAGE_OWNER)
                 : BKS_OWNER_PERMANENT;
}

/* Learns the stamp of the image that holds the key's instruction. */
static bool confirm_image(bks_stamps *stamps, uint64_t key, size_t *owner) {
    uint64_t stamp;
    if (!bks_os_image_stamp(key & BKS_BIT(63) ? key ^ BKS_BIT(63) : key - 1, &stamp))
        return false;
    *owner = owner_of_image(stamp);
    stamps->of[*owner] = stamp;
    return true;
}

bks_cache_entry bks_cache_search(bks_stamps *stamps, uint64_t key) {
    size_t home = bks_cache_home(key);
    size_t owner;
    for (bool confirmed = false;; confirmed = true) {
        bool has_image = false;
        for (size_t way = 0; way < WAYS; way++) {
            bks_cache_entry entry = bks_cell_load(&bks_cache[home ^ way]);
            if (bks_entry_matches(entry, key, stamps))
                return entry;
            has_image |= entry.rule % BKS_CACHED_OWNERS >= FIRST_IMAGE_OWNER;
        }
        if (confirmed || !has_image || !confirm_image(stamps, key, &owner))
            return (bks_cache_entry){0, 0};
    }
}

/* Whether an entry holds a JIT rule for `key` that a retire has outdated. Multiplying by the
 * inverse of the stamps' factor gives back a count, which is small only if the key was the right
 * one. */
static bool is_outdated(bks_cache_entry entry, uint64_t key) {
    return entry.rule % BKS_CACHED_OWNERS == BKS_OWNER_JIT &&
           (bks_entry_stamp(entry, key) * BKS_JIT_STAMP_INVERSE) >> 48 == 0;
}

/* The key's own cell or an empty one; failing that, a JIT's, whose rules die young; or any. */
static bks_cache_cell *choose_cell(bks_cache_entry entry, uint64_t key) {
    size_t home = bks_cache_home(key);
    size_t first = (entry.check >> 32) % WAYS;
    for (size_t way = 0; way < WAYS; way++) {
        bks_cache_entry old = bks_cell_load(&bks_cache[home ^ way]);
        if (!old.rule || old.check == entry.check || is_outdated(old, key))
            return &bks_cache[home ^ way];
    }
    for (size_t way = 0; way < WAYS; way++)
        if (bks_cell_load(&bks_cache[home ^ first ^ way]).rule % BKS_CACHED_OWNERS == BKS_OWNER_JIT)
            return &bks_cache[home ^ first ^ way];
    return &bks_cache[home ^ first];
}

void bks_cache_store(bks_stamps *stamps, uint64_t pc, bool is_return_address, bool in_region,
                     bks_cached_rule rule) {
    uint64_t key = bks_cache_key(pc, is_return_address);
    size_t owner = BKS_OWNER_JIT;
    /* Addresses with the top bit set are not ours, and their keys would be ambiguous. */
    if (!rule || (pc & BKS_BIT(63)) || (!in_region && !confirm_image(stamps, key, &owner)))
        return;
    bks_cache_entry entry = {0, rule | owner};
    entry.check = bks_entry_stamp(entry, key) ^ stamps->of[owner];
    bks_cache_cell *cell = choose_cell(entry, key);
    if (bks_cell_load(cell).check != entry.check) /* a needless store slows other threads */
        bks_cell_store(cell, entry);
}
