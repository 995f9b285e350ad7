/* This process's rules by PC. Signal-safe, and with no lock.
 *
 * An entry is two words that are read and written separately. The check word mixes the PC, the rule
 * and a stamp of the code's owner, so an entry that is torn, belongs to another PC or outlived its
 * code simply fails to match. Nothing is ever invalidated. The stamps are:
 *
 *   owner 0    a constant, for images that are never unloaded
 *   owner 1    the count of retired JIT regions
 *   the rest   an image's address and build ID, which a walk confirms when it first meets it
 *
 * Beside the entries lies a far smaller table of one-byte hints, which stays in the CPU's nearer
 * caches. A walk runs ahead on a hint's frame size while the entry that confirms it is on its way.
 */
#ifndef BKS_UNWIND_RULE_CACHE_H
#define BKS_UNWIND_RULE_CACHE_H

#include "registry/local.h"
#include "unwind/cached_rule.h"

enum { BKS_OWNER_PERMANENT = 0, BKS_OWNER_JIT = 1, BKS_OWNER_FIRST_IMAGE = 2 };

#define BKS_PERMANENT_STAMP UINT64_C(0x5851f42d4c957f2d)
#define BKS_JIT_STAMP_FACTOR UINT64_C(0xd6e8feb86659fd93)

typedef struct bks_cache_entry {
    uint64_t check;
    bks_cached_rule rule;
} bks_cache_entry;

/* Where an entry is kept. Copies of an entry are as good as the original. */
typedef struct bks_cache_cell {
    bks_atomic_word check, rule;
} bks_cache_cell;

/* A hint's low bits say which cell of the cache line holds the entry. The rest are the frame's size
 * in units of 16 bytes, or 0. */
enum { BKS_HINT_WAYS = 4 };

typedef struct bks_cache_table {
    bks_cache_cell *cells;
    _Atomic(uint8_t) *hints;
    size_t hint_mask;
    unsigned shift; /* from a 64-bit hash to the index of a cell */
} bks_cache_table;

/* One walk's view of the cache. The frames that it walks outlive it, so its stamps stay true. */
typedef struct bks_stamps {
    uint64_t of[BKS_CACHED_OWNERS];
    const bks_cache_table *table;
} bks_stamps;

extern _Atomic(const bks_cache_table *) bks_cache_in_use BKS_HIDDEN;

static inline void bks_stamps_init(bks_stamps *stamps) {
    BKS_UNROLL
    for (size_t i = 0; i < BKS_CACHED_OWNERS; i++)
        stamps->of[i] = BKS_PERMANENT_STAMP;
    stamps->of[BKS_OWNER_JIT] = (bks_registry_retirements() + 1) * BKS_JIT_STAMP_FACTOR;
    stamps->table = atomic_load_explicit(&bks_cache_in_use, memory_order_relaxed);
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

/* An empty cell matches one key, which is no address, and gives rule 0. */
static inline bool bks_entry_matches(bks_cache_entry entry, uint64_t key,
                                     const bks_stamps *stamps) {
    return bks_entry_stamp(entry, key) == stamps->of[entry.rule % BKS_CACHED_OWNERS];
}

static inline size_t bks_cache_hash(const bks_cache_table *table, uint64_t key) {
    return (key * UINT64_C(0x9e3779b97f4a7c15)) >> table->shift;
}

static inline bks_cache_cell *bks_cache_way(const bks_cache_table *table, size_t hash, size_t way) {
    return &table->cells[hash ^ way];
}

/* One for each 16 bytes of code, in order: a megabyte of code has no two that collide. */
static inline _Atomic(uint8_t) *bks_cache_hint(const bks_cache_table *table, uint64_t key) {
    return &table->hints[(key >> 4 ^ key >> 20) & table->hint_mask];
}

static inline uint64_t bks_hinted_size(size_t hint) { return hint / BKS_HINT_WAYS * 16; }

/* For an entry that does not match: whether it does once its image is confirmed. */
bool bks_cache_confirm_entry(bks_stamps *stamps, bks_cache_entry entry, uint64_t key);

static inline bool bks_entry_awaits_image(bks_cache_entry entry, const bks_stamps *stamps) {
    size_t owner = entry.rule % BKS_CACHED_OWNERS;
    return owner >= BKS_OWNER_FIRST_IMAGE && stamps->of[owner] == BKS_PERMANENT_STAMP;
}

/* Tries each cell that the key may be in, and confirms stamps. The rule is 0 on a miss. */
bks_cache_entry bks_cache_search(bks_stamps *stamps, uint64_t key);

static inline bks_cache_entry bks_cache_find(bks_stamps *stamps, uint64_t key) {
    size_t hash = bks_cache_hash(stamps->table, key);
    bks_cache_entry entry = bks_cell_load(bks_cache_way(stamps->table, hash, 0));
    if (BKS_LIKELY(bks_entry_matches(entry, key, stamps)))
        return entry;
    entry = bks_cell_load(bks_cache_way(stamps->table, hash, 1));
    return bks_entry_matches(entry, key, stamps) ? entry : bks_cache_search(stamps, key);
}

/* Finds the owner of the image that holds `address`, and learns its stamp. Returns false if its
 * rules cannot be cached. */
bool bks_cache_confirm_image(bks_stamps *stamps, uint64_t address, size_t *owner);

/* The key's PC must not have its top bit set. */
void bks_cache_store(bks_stamps *stamps, uint64_t key, size_t owner, bks_cached_rule rule);

#endif
