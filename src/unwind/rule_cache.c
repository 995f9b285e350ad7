#include "unwind/rule_cache.h"

/* A key's cells fill two cache lines. With one, a few keys of every large program would evict each
 * other for ever. */
enum { WAYS = 8 };

#define JIT_STAMP_INVERSE UINT64_C(0xcfee444d8b59a89b)
_Static_assert(BKS_JIT_STAMP_FACTOR *JIT_STAMP_INVERSE == 1, "modulo 2^64");

/* Walks move on to a larger, empty table when one is a third full. Starting small spares a first
 * walk a page fault for each frame, and memory that is never touched costs nothing. */
#define STORAGE(bits)                                                                              \
    static struct {                                                                                \
        _Alignas(BKS_SMALLEST_PAGE) bks_cache_cell cells[1 << (bits)];                             \
        _Atomic(uint8_t) hints[2 << (bits)];                                                       \
    } storage_##bits
#define TABLE(bits) {storage_##bits.cells, storage_##bits.hints, (2 << (bits)) - 1, 64 - (bits)}

STORAGE(7);
STORAGE(12);
STORAGE(15);
STORAGE(17);
static const bks_cache_table tables[] = {TABLE(7), TABLE(12), TABLE(15), TABLE(17)};

_Atomic(const bks_cache_table *) bks_cache_in_use = tables;

/* Images take turns at the owners, so that those on one stack seldom share. Sharing is only slow: a
 * walk confirms each image again whenever it comes back to it. */
static size_t owner_of_image(uint64_t stamp) {
    enum { IMAGE_OWNERS = BKS_CACHED_OWNERS - BKS_OWNER_FIRST_IMAGE };
    static bks_atomic_word holders[IMAGE_OWNERS];
    static bks_atomic_word turns;
    for (size_t i = 0; i < IMAGE_OWNERS; i++)
        if (atomic_load_explicit(&holders[i], memory_order_relaxed) == stamp)
            return BKS_OWNER_FIRST_IMAGE + i;
    size_t taken = atomic_fetch_add_explicit(&turns, 1, memory_order_relaxed) % IMAGE_OWNERS;
    atomic_store_explicit(&holders[taken], stamp, memory_order_relaxed);
    return BKS_OWNER_FIRST_IMAGE + taken;
}

bool bks_cache_confirm_image(bks_stamps *stamps, uint64_t address, size_t *owner) {
    uint64_t stamp;
    if (!bks_os_image_stamp(address, &stamp))
        return false;
    *owner = stamp ? owner_of_image(stamp) : BKS_OWNER_PERMANENT;
    if (stamp)
        stamps->of[*owner] = stamp;
    return true;
}

bool bks_cache_confirm_entry(bks_stamps *stamps, bks_cache_entry entry, uint64_t key) {
    uint64_t address = key & BKS_BIT(63) ? key ^ BKS_BIT(63) : key - 1;
    size_t owner = entry.rule % BKS_CACHED_OWNERS;
    uint64_t stamp;
    if (owner < BKS_OWNER_FIRST_IMAGE || !bks_os_image_stamp(address, &stamp) || !stamp ||
        bks_entry_stamp(entry, key) != stamp)
        return false;
    stamps->of[owner] = stamp;
    return true;
}

bks_cache_entry bks_cache_search(bks_stamps *stamps, uint64_t key) {
    size_t hash = bks_cache_hash(stamps->table, key);
    for (int confirming = 0; confirming < 2; confirming++) {
        for (size_t way = 0; way < WAYS; way++) {
            bks_cache_entry entry = bks_cell_load(bks_cache_way(stamps->table, hash, way));
            if (confirming ? bks_cache_confirm_entry(stamps, entry, key)
                           : bks_entry_matches(entry, key, stamps))
                return entry;
        }
    }
    return (bks_cache_entry){0, 0};
}

/* Whether an entry holds a JIT rule for `key` that a retire has outdated. Multiplying by the
 * inverse of the stamps' factor gives back a count, which is small only if the key was the right
 * one. */
static bool is_outdated(bks_cache_entry entry, uint64_t key) {
    return entry.rule % BKS_CACHED_OWNERS == BKS_OWNER_JIT &&
           (bks_entry_stamp(entry, key) * JIT_STAMP_INVERSE) >> 48 == 0;
}

/* The key's own cell or an empty one; failing that, a JIT's, whose rules die young; or any. */
static size_t choose_way(const bks_cache_table *table, size_t hash, bks_cache_entry entry,
                         uint64_t key) {
    for (size_t way = 0; way < WAYS; way++) {
        bks_cache_entry old = bks_cell_load(bks_cache_way(table, hash, way));
        if (old.check == entry.check || is_outdated(old, key))
            return way;
    }
    /* Keys that share a hint had better agree on their way. */
    size_t hinted =
        atomic_load_explicit(bks_cache_hint(table, key), memory_order_relaxed) % BKS_HINT_WAYS;
    for (size_t way = 0; way < WAYS; way++)
        if (!bks_cell_load(bks_cache_way(table, hash, hinted ^ way)).rule)
            return hinted ^ way;
    size_t first = (entry.check >> 32) % WAYS;
    for (size_t way = 0; way < WAYS; way++) {
        bks_cached_rule rule = bks_cell_load(bks_cache_way(table, hash, first ^ way)).rule;
        if (rule % BKS_CACHED_OWNERS == BKS_OWNER_JIT)
            return first ^ way;
    }
    return first;
}

/* Threads may lose each other's counts, which only delays the move. */
static void count_cell(const bks_cache_table *table) {
    static _Atomic(uint32_t) filled[BKS_COUNT(tables)];
    size_t index = (size_t)(table - tables);
    if (index + 1 == BKS_COUNT(tables))
        return;
    uint32_t count = atomic_load_explicit(&filled[index], memory_order_relaxed) + 1;
    atomic_store_explicit(&filled[index], count, memory_order_relaxed);
    if (count > (UINT64_MAX >> table->shift) / 3)
        atomic_compare_exchange_strong(&bks_cache_in_use, &table, table + 1);
}

void bks_cache_store(bks_stamps *stamps, uint64_t key, size_t owner, bks_cached_rule rule) {
    const bks_cache_table *table = stamps->table;
    bks_cache_entry entry = {0, rule | owner};
    entry.check = bks_entry_stamp(entry, key) ^ stamps->of[owner];
    size_t hash = bks_cache_hash(table, key);
    size_t way = choose_way(table, hash, entry, key);
    bks_cache_entry old = bks_cell_load(bks_cache_way(table, hash, way));
    if (old.check == entry.check) /* a needless store slows other threads */
        return;
    bks_cell_store(bks_cache_way(table, hash, way), entry);
    uint64_t hint = bks_cached_offset(rule) / 16 * BKS_HINT_WAYS;
    if (hint > UINT8_MAX)
        hint = 0;
    atomic_store_explicit(bks_cache_hint(table, key), (uint8_t)(hint + way % BKS_HINT_WAYS),
                          memory_order_relaxed);
    if (!is_outdated(old, key)) /* evictions count too: a few keys can overfill one set */
        count_cell(table);
}
