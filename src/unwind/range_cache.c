#include "unwind/range_cache.h"

enum {
    BLOCK = 256,
    LINES = 1024,
    LAST_SHIFT = BKS_CACHED_OFFSET_SHIFT - 8,
    FIRST_SHIFT = LAST_SHIFT - 8
};

static const uint64_t range_bits = BKS_BIT(BKS_CACHED_OFFSET_SHIFT) - BKS_BIT(FIRST_SHIFT);

static _Alignas(BKS_SMALLEST_PAGE) bks_cache_cell cells[LINES * BKS_LINE_CELLS];

static inline bks_cache_cell *line_of(uint64_t block) {
    return &cells[(block * BKS_HASH_FACTOR >> 48) % LINES * BKS_LINE_CELLS];
}

static inline bool covers(bks_cached_rule rule, uint64_t address) {
    uint8_t first = (uint8_t)(rule >> FIRST_SHIFT);
    return (uint8_t)(address - first) <= (uint8_t)((rule >> LAST_SHIFT) - first);
}

void bks_range_cache_prefetch(uint64_t address) { BKS_PREFETCH(line_of(address / BLOCK)); }

bks_cache_entry bks_range_cache_find(bks_stamps *stamps, uint64_t address) {
    uint64_t block = address / BLOCK;
    const bks_cache_cell *line = line_of(block);
    BKS_NO_UNROLL
    for (const bks_cache_cell *cell = line; cell < line + BKS_LINE_CELLS; cell++) {
        bks_cache_entry entry = bks_cell_load(cell, block);
        if (!(uint16_t)entry.stamp && covers(entry.rule, address) &&
            (bks_stamp_holds(stamps, entry.stamp) ||
             bks_stamp_confirm(stamps, entry.stamp, bks_cache_key(address, false))))
            return (bks_cache_entry){entry.stamp, entry.rule & ~range_bits};
    }
    return (bks_cache_entry){0, 0};
}

void bks_range_cache_store(uint64_t address, const bks_ranged_entry *found) {
    uint64_t block = address / BLOCK;
    uint64_t first = bks_max(found->start, block * BLOCK) % BLOCK;
    uint64_t last = bks_min(found->end - 1, block * BLOCK + BLOCK - 1) % BLOCK;
    bks_cached_rule rule = found->entry.rule & ~(uint64_t)BKS_CACHED_COMPLETE;
    if (!BKS_HOST_CALL_PUSHES && (rule & range_bits))
        return;
    rule = (rule & ~range_bits) | first << FIRST_SHIFT | last << LAST_SHIFT;
    bks_cache_cell *line = line_of(block);
    size_t way = 0;
    while (way < BKS_LINE_CELLS && atomic_load_explicit(&line[way].rule, memory_order_relaxed))
        way++;
    bks_cell_store(&line[(way < BKS_LINE_CELLS ? way : bks_key_word(address)) % BKS_LINE_CELLS],
                   block, (bks_cache_entry){found->entry.stamp, rule});
}
