/* A hash table from 64-bit keys to non-NULL pointers. Start from {0}. */
#ifndef BKS_BASE_MAP_H
#define BKS_BASE_MAP_H

#include <stdbool.h>

#include "base/hash.h"

typedef struct bks_map_entry {
    uint64_t key;
    void *value; /* NULL in an empty entry */
} bks_map_entry;

typedef struct bks_map {
    bks_map_entry *entries;
    size_t count, capacity;
} bks_map;

/* Empties the table, passing each value to `release` unless that is NULL. */
void bks_map_deinit(bks_map *map, void (*release)(void *value));

void *bks_map_get(const bks_map *map, uint64_t key);

/* Adds or replaces. Returns false, and changes nothing, if memory runs out. */
bool bks_map_put(bks_map *map, uint64_t key, void *value);

/* The value of `key`, or else a new one of `size` zeros, for free(). NULL if memory runs out. */
void *bks_map_get_or_add(bks_map *map, uint64_t key, size_t size);

/* Returns the value that was removed, or NULL. Never allocates. */
void *bks_map_remove(bks_map *map, uint64_t key);

#endif
