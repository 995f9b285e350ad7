/* This process's rules by PC. Signal-safe, and with no lock or atomic read-modify-write.
 *
 * An entry is two words that are read and written separately. The check word mixes the PC, the rule
 * and a stamp of the code's owner, so an entry that is torn, belongs to another PC or outlived its
 * code simply fails to match. Nothing is ever invalidated. The stamps are:
 *
 *   owner 0    0, for images that are never unloaded
 *   owner 1    the count of retired JIT regions
 *   the rest   an image's address and build ID, which a walk confirms when it first meets it */
#ifndef BKS_UNWIND_RULE_CACHE_H
#define BKS_UNWIND_RULE_CACHE_H

#include "registry/local.h"
#include "unwind/cached_rule.h"

enum { BKS_CACHE_BITS = 15, BKS_OWNER_PERMANENT = 0, BKS_OWNER_JIT = 1 };

#define BKS_JIT_STAMP_FACTOR UINT64_C(0xd6e8feb86659fd93)
#define BKS_JIT_STAMP_INVERSE UINT64_C(0xcfee444d8b59a89b)
_Static_assert(BKS_JIT_STAMP_FACTOR *BKS_JIT_STAMP_INVERSE == 1, "modulo 2^64");

typedef struct bks_cache_entry {
    uint64_t check;
    bks_cached_rule rule;
} bks_cache_entry;

/* Where an entry is kept. Copies of an entry are as good as the original. */
typedef struct bks_cache_cell {
    bks_atomic_word check, rule;
} bks_cache_cell;

/* What one walk knows to be current. The frames that it walks outlive it, so that cannot change. */
typedef struct bks_stamps {
    uint64_t of[BKS_CACHED_OWNERS];
} bks_stamps;

extern bks_cache_cell bks_cache[1 << BKS_CACHE_BITS] BKS_HIDDEN;

static inline void bks_stamps_init(bks_stamps *stamps) {
    *stamps = (bks_stamps){0};
    stamps->of[BKS_OWNER_JIT] = (bks_registry_retirements() + 1) * BKS_JIT_STAMP_FACTOR;
}

/* An interrupted PC and a return address differ in their rows. */
static inline uint64_t bks_cache_key(uint64_t pc, bool is_return_address) {
    return is_return_address ? pc : pc ^ BKS_BIT(63);
}

static inline bks_cache_entry bks_cell_load(const bks_cache_cell *cell) {
    return (bks_cache_entry){atomic_load_explicit(&cell->check, memory_order_relaxed),
                             atomic_load_explicit(&cell->rule, memory_order_relaxed)};
}

static inline void bks_cell_store(bks_cache_cell *cell, bks_cache_entry entry) {
    atomic_store_explicit(&cell->check, entry.check, memory_order_relaxed);
    atomic_store_explicit(&cell->rule, entry.rule, memory_order_relaxed);
}

/* The stamp that the entry was stored with, if it was stored for `key`. */
static inline uint64_t bks_entry_stamp(bks_cache_entry entry, uint64_t key) {
    return entry.check ^ key ^ (entry.rule * UINT64_C(0x9e3779b97f4a7c15));
}

/* An empty cell matches key 0, with rule 0. */
static inline bool bks_entry_matches(bks_cache_entry entry, uint64_t key,
                                     const bks_stamps *stamps) {
    return bks_entry_stamp(entry, key) == stamps->of[entry.rule % BKS_CACHED_OWNERS];
}

/* Each step of a walk waits for this, so it is as short as it can be. */
static inline size_t bks_cache_home(uint64_t key) {
    return (uint32_t)((uint32_t)key * 0x9e3779b1U) >> (32 - BKS_CACHE_BITS);
}

/* Tries the other cells that the key may be in, and confirms stamps. The rule is 0 on a miss. */
bks_cache_entry bks_cache_search(bks_stamps *stamps, uint64_t key);

static inline bks_cache_entry bks_cache_find(bks_stamps *stamps, uint64_t key) {
    bks_cache_entry entry = bks_cell_load(&bks_cache[bks_cache_home(key)]);
    if (BKS_LIKELY(bks_entry_matches(entry, key, stamps)))
        return entry;
    entry = bks_cell_load(&bks_cache[bks_cache_home(key) ^ 1]);
    return bks_entry_matches(entry, key, stamps) ? entry : bks_cache_search(stamps, key);
}

/* Does nothing if `rule` is 0. */
void bks_cache_store(bks_stamps *stamps, uint64_t pc, bool is_return_address, bool in_region,
                     bks_cached_rule rule);

#endif
