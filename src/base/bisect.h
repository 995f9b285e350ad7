/* The one binary search. Signal-safe if `key_at` is. */
#ifndef BKS_BASE_BISECT_H
#define BKS_BASE_BISECT_H

#include "base/reader.h"

/* How many of `count` items have a key of at most `key`. Keys must not fall; if those of a hostile
 * table do, the result is still within bounds. A `key_at` that can fail notes that in `items`. */
static BKS_ALWAYS_INLINE size_t bks_bisect(const void *items, size_t count, uint64_t key,
                                           uint64_t (*key_at)(const void *items, size_t index)) {
    size_t low = 0;
    while (low < count) {
        size_t middle = low + (count - low) / 2;
        if (key_at(items, middle) <= key)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

typedef struct bks_keyed_items {
    const uint8_t *data;
    size_t item_size, key_size;
} bks_keyed_items;

static inline uint64_t bks_leading_key(const void *items, size_t index) {
    const bks_keyed_items *table = (const bks_keyed_items *)items;
    uint64_t key = 0;
    memcpy(&key, table->data + index * table->item_size, table->key_size);
    return key;
}

/* The same for items that begin with an unsigned key of `key_size` bytes, aligned or not. */
static BKS_ALWAYS_INLINE size_t bks_count_up_to(const void *items, size_t count, size_t item_size,
                                                size_t key_size, uint64_t key) {
    const bks_keyed_items table = {(const uint8_t *)items, item_size, key_size};
    return bks_bisect(&table, count, key, bks_leading_key);
}

/* Copies out the last entry of a stored table whose leading 32-bit key is at most `key`. */
static inline bool bks_copy_last_up_to(bks_span table, uint64_t key, void *entry, size_t size) {
    size_t count = bks_count_up_to(table.data, table.size / size, size, sizeof(uint32_t), key);
    return count && bks_span_copy(table, (count - 1) * size, entry, size);
}

#endif
