/* A bks_writer as a growing array of structs. */
#ifndef BKS_BASE_ARRAY_H
#define BKS_BASE_ARRAY_H

#include <stdlib.h>

#include "base/bisect.h"
#include "base/writer.h"

#define BKS_ITEMS(array, type) ((type *)(void *)(array).data)
#define BKS_ITEM_COUNT(array, type) ((array).size / sizeof(type))

/* A loop in which `item` points at each item in turn. The array must not grow meanwhile. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `type` and `item` make a declaration */
#define BKS_FOR_EACH(type, item, array)                                                            \
    for (type *item = BKS_ITEMS(array, type);                                                      \
         bks_address(item) - bks_address((array).data) < (array).size; item++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Appends a copy of the variable `item`. Yields false if memory has run out, now or before. */
#define BKS_APPEND(array, item) (bks_write_bytes(&(array), &(item), sizeof(item)), !(array).failed)

/* Inline, so that an array that is in order already costs little. */
static inline void bks_sort(bks_writer *array, size_t item_size,
                            int (*compare)(const void *, const void *)) {
    for (size_t at = item_size; at < array->size; at += item_size) {
        if (compare(array->data + at - item_size, array->data + at) > 0) {
            qsort(array->data, array->size / item_size, item_size, compare);
            return;
        }
    }
}

/* The rest is for items that begin with a 64-bit start address. */

void bks_sort_by_start(bks_writer *array, size_t item_size);

/* How many items of a sorted array start at or below `address`. */
static inline size_t bks_count_at_or_below(const bks_writer *array, size_t item_size,
                                           uint64_t address) {
    return bks_count_up_to(array->data, array->size / item_size, item_size, sizeof address,
                           address);
}

/* The last of those, or NULL. */
static inline void *bks_last_at_or_below(const bks_writer *array, size_t item_size,
                                         uint64_t address) {
    size_t count = bks_count_at_or_below(array, item_size, address);
    return count ? array->data + (count - 1) * item_size : NULL;
}

/* The same if that item, whose second word is its end, holds `address`. */
static inline void *bks_item_holding(const bks_writer *array, size_t item_size, uint64_t address) {
    uint64_t *start_and_end = (uint64_t *)bks_last_at_or_below(array, item_size, address);
    return start_and_end && address < start_and_end[1] ? start_and_end : NULL;
}

/* How far above `address` the next item starts, or UINT64_MAX if none does. */
static inline uint64_t bks_distance_to_next(const bks_writer *array, size_t item_size,
                                            uint64_t address) {
    size_t at = bks_count_at_or_below(array, item_size, address) * item_size;
    return at < array->size ? *(const uint64_t *)(array->data + at) - address : UINT64_MAX;
}

#endif
