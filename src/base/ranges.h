/* Address ranges that may overlap, sorted once and then searched. Start from {0}. */
#ifndef BKS_BASE_RANGES_H
#define BKS_BASE_RANGES_H

#include "base/writer.h"

typedef struct bks_range {
    uint64_t start, end;
    uint64_t value; /* the caller's own; where ranges overlap, the greatest wins */
    uint64_t reach; /* the greatest end up to here, which bounds a search */
} bks_range;

typedef struct bks_ranges {
    bks_writer list;
} bks_ranges;

static inline size_t bks_ranges_count(const bks_ranges *ranges) {
    return ranges->list.size / sizeof(bks_range);
}

static inline bks_range *bks_ranges_at(const bks_ranges *ranges, size_t index) {
    return (bks_range *)ranges->list.data + index;
}

/* Ignores a range that is empty or wraps around. */
void bks_ranges_add(bks_ranges *ranges, uint64_t start, uint64_t size, uint64_t value);

/* Call this after the last addition. If memory ran out, it empties the list and returns false. */
bool bks_ranges_sort(bks_ranges *ranges);

/* The number of ranges that start at or before `address`. */
size_t bks_ranges_rank(const bks_ranges *ranges, uint64_t address);

/* The winning range that holds `address`, or NULL. */
const bks_range *bks_ranges_find(const bks_ranges *ranges, uint64_t address);

static inline void bks_ranges_deinit(bks_ranges *ranges) { bks_writer_deinit(&ranges->list); }

#endif
