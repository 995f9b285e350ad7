/* This process's rules by PC. Signal-safe, and with no lock.
 *
 * An entry is two words that are read and written separately. The check word mixes the PC, the rule
 * and a stamp of the code's owner, so an entry that is torn, belongs to another PC or outlived its
 * code simply fails to match. Nothing is ever invalidated. A stamp's top bits are its owner:
 *
 *   owner 0    for images that are never unloaded: the count of regions put over images' code
 *   owner 1    the count of retired JIT regions
 *   owner 2    a witness to code that someone else registered, which a walk checks; see witnesses.c
 *   the rest   owner 0's stamp and one load of an image, which a walk confirms on meeting it
 *
 * The check word's low 16 bits, its tag, come from the PC alone, and pick the entry out of its
 * cache line without a branch.
 *
 * Beside the entries lies a far smaller table of one-byte hints of the frame's size, which stays in
 * the CPU's nearer caches. Nothing depends on a hint being right. */
#ifndef BKS_UNWIND_RULE_CACHE_H
#define BKS_UNWIND_RULE_CACHE_H

#include "base/witness.h"
#include "registry/local.h"
#include "unwind/cached_rule.h"

enum {
    BKS_OWNER_PERMANENT = 0,
    BKS_OWNER_JIT = 1,
    BKS_OWNER_FOREIGN = 2,
    BKS_OWNER_FIRST_IMAGE = 3,
    BKS_OWNERS = 16,
    BKS_OWNER_SHIFT = 60,
    BKS_TAG_BITS = 16,
    BKS_LINE_CELLS = 4,
    BKS_HINT_UNIT = 16
};

#define BKS_FIRST_PERMANENT_STAMP UINT64_C(0x0851f42d4c950000)

typedef struct bks_cache_entry {
    uint64_t stamp; /* the one that it was stored with, if it was stored for this key */
    bks_cached_rule rule;
} bks_cache_entry;

typedef struct bks_cache_cell {
    bks_atomic_word check, rule;
} bks_cache_cell;

typedef struct bks_cache_table {
    bks_cache_cell *cells;
    _Atomic(uint8_t) *hints;
    size_t hint_mask;
    unsigned shift; /* from a hash to the index of a line */
} bks_cache_table;

/* One walk's view of the cache. The frames that it walks outlive it, so its stamps stay true. */
typedef struct bks_stamps {
    uint64_t of[BKS_OWNERS];
    const bks_cache_table *table;
} bks_stamps;

extern _Atomic(const bks_cache_table *) bks_cache_in_use BKS_HIDDEN;

/* It keeps the low 44 bits of `identity`. The owner is mixed into those too, since a torn entry
 * whose two rules differ in their top bits alone changes nothing but the stamp's owner. */
static inline uint64_t bks_make_stamp(uint64_t owner, uint64_t identity) {
    return owner << BKS_OWNER_SHIFT |
           ((identity ^ owner) << BKS_TAG_BITS) % BKS_BIT(BKS_OWNER_SHIFT);
}

static inline void bks_stamps_init(bks_stamps *stamps) {
    const bks_registry_changes changes = bks_registry_count_changes();
    uint64_t permanent = BKS_FIRST_PERMANENT_STAMP ^
                         bks_make_stamp(BKS_OWNER_PERMANENT, changes.overlays * BKS_HASH_FACTOR);
    BKS_UNROLL
    for (size_t i = 0; i < BKS_OWNERS; i++)
        stamps->of[i] = permanent;
    stamps->of[BKS_OWNER_JIT] =
        bks_make_stamp(BKS_OWNER_JIT, changes.retirements * BKS_HASH_FACTOR);
    stamps->table = atomic_load_explicit(&bks_cache_in_use, memory_order_relaxed);
}

/* Whether the walk already knows that the stamp's code is still there. */
static inline bool bks_stamp_holds(const bks_stamps *stamps, uint64_t stamp) {
    return stamp == stamps->of[stamp >> BKS_OWNER_SHIFT];
}

/* For a stamp that does not hold yet: whether it is that of the image at the key's PC. */
bool bks_stamp_confirm(bks_stamps *stamps, uint64_t stamp, uint64_t key);

/* Learns the stamp of the image that holds `address`. Returns false if its rules cannot be
 * cached. */
bool bks_stamp_of_image(bks_stamps *stamps, uint64_t address, uint64_t *stamp);

/* Keeps a copy of `witness`, which may be NULL. Returns false if there is then no stamp. */
bool bks_stamp_of_witness(bks_stamps *stamps, const bks_witness *witness, uint64_t *stamp);

/* bks_stamp_confirm() for a stamp of BKS_OWNER_FOREIGN. */
bool bks_witness_confirm(bks_stamps *stamps, uint64_t stamp);

/* An interrupted PC and a return address differ in their rows. */
static inline uint64_t bks_cache_key(uint64_t pc, bool is_return_address) {
    return is_return_address ? pc : pc ^ BKS_BIT(63);
}

static inline bks_cache_cell *bks_cache_line(const bks_cache_table *table, uint64_t key) {
    return &table->cells[(key * BKS_HASH_FACTOR >> table->shift) * BKS_LINE_CELLS];
}

/* Distinct for each key, with a tag that does not repeat the line's index. */
static inline uint64_t bks_key_word(uint64_t key) {
    uint64_t hash = key * BKS_HASH_FACTOR;
    return hash >> 32 | hash << 32;
}

static inline uint64_t bks_rule_word(bks_cached_rule rule) {
    return rule * BKS_HASH_FACTOR >> BKS_TAG_BITS << BKS_TAG_BITS;
}

static inline bool bks_cell_has_tag(const bks_cache_cell *cell, uint64_t key) {
    return (uint16_t)atomic_load_explicit(&cell->check, memory_order_relaxed) ==
           (uint16_t)bks_key_word(key);
}

/* An empty cell matches only keys that are no addresses, and gives rule 0. */
static inline bks_cache_entry bks_cell_load(const bks_cache_cell *cell, uint64_t key) {
    uint64_t check = atomic_load_explicit(&cell->check, memory_order_relaxed);
    bks_cached_rule rule = atomic_load_explicit(&cell->rule, memory_order_relaxed);
    return (bks_cache_entry){check ^ bks_key_word(key) ^ bks_rule_word(rule), rule};
}

static inline void bks_cell_store(bks_cache_cell *cell, uint64_t key, bks_cache_entry entry) {
    atomic_store_explicit(&cell->check, entry.stamp ^ bks_key_word(key) ^ bks_rule_word(entry.rule),
                          memory_order_relaxed);
    atomic_store_explicit(&cell->rule, entry.rule, memory_order_relaxed);
}

/* Tries each cell that the key may be in, in the table before too, and confirms stamps. The rule is
 * 0 on a miss. */
bks_cache_entry bks_cache_search(bks_stamps *stamps, uint64_t key);

/* The entry that is most likely the key's. It is if its stamp holds. */
static BKS_ALWAYS_INLINE bks_cache_entry bks_cache_probe(const bks_cache_table *table,
                                                         uint64_t key) {
    const bks_cache_cell *line = bks_cache_line(table, key);
    const bks_cache_cell *cell = line;
    BKS_UNROLL
    for (size_t way = 1; way < BKS_LINE_CELLS; way++) {
        const bks_cache_cell *other = line + way;
        BKS_OPAQUE(other); /* a conditional move, since a branch would be mispredicted */
        cell = bks_cell_has_tag(line + way, key) ? other : cell;
    }
    return bks_cell_load(cell, key);
}

static BKS_ALWAYS_INLINE bks_cache_entry bks_cache_find(bks_stamps *stamps, uint64_t key) {
    bks_cache_entry entry = bks_cache_probe(stamps->table, key);
    return BKS_LIKELY(bks_stamp_holds(stamps, entry.stamp)) ? entry : bks_cache_search(stamps, key);
}

/* One for each 32 bytes of code, in order: a megabyte of code has no two that collide. */
static inline _Atomic(uint8_t) *bks_cache_hint(const bks_cache_table *table, uint64_t key) {
    return &table->hints[key >> 5 & table->hint_mask];
}

static inline uint64_t bks_hinted_size(const bks_cache_table *table, uint64_t key) {
    uint64_t units = atomic_load_explicit(bks_cache_hint(table, key), memory_order_relaxed);
    return BKS_HINT_UNIT * units;
}

static inline void bks_cache_set_hint(const bks_cache_table *table, uint64_t key, uint64_t size) {
    uint64_t units = bks_min(bks_align_up(size, BKS_HINT_UNIT) / BKS_HINT_UNIT, UINT8_MAX);
    atomic_store_explicit(bks_cache_hint(table, key), (uint8_t)units, memory_order_relaxed);
}

/* A bit for each 4 MB of addresses that has had a return address, shared with every 2 GB beyond. */
enum { BKS_CODE_AREAS = 512 };
extern bks_atomic_word bks_cache_code_areas[BKS_CODE_AREAS / 64] BKS_HIDDEN;

static inline uint64_t bks_code_area(uint64_t address) { return (address >> 22) % BKS_CODE_AREAS; }

/* Gives 1 or 0. */
static inline uint64_t bks_cache_may_be_code(uint64_t word) {
    uint64_t area = bks_code_area(word);
    return atomic_load_explicit(&bks_cache_code_areas[area / 64], memory_order_relaxed) >>
               area % 64 &
           1;
}

/* The key's PC must not have its top bit set. Returns false if the entry was there already. */
bool bks_cache_store(const bks_stamps *stamps, uint64_t key, bks_cache_entry entry);

#endif
