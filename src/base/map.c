#include "base/map.h"

#include <stdlib.h>

#include "base/compiler.h"

enum { FIRST_CAPACITY = 16 };

static size_t home_of(const bks_map *map, uint64_t key) {
    return ((key ^ bks_hash_salt(map->entries)) * BKS_HASH_FACTOR) >>
           (64 - bks_lowest_bit(map->capacity));
}

/* The entry that holds `key`, or the empty one where it belongs. */
static bks_map_entry *probe(const bks_map *map, uint64_t key) {
    size_t index = home_of(map, key);
    while (map->entries[index].value && map->entries[index].key != key)
        index = (index + 1) & (map->capacity - 1);
    return &map->entries[index];
}

static bool grow(bks_map *map) {
    bks_map larger = {NULL, map->count, map->capacity ? 2 * map->capacity : FIRST_CAPACITY};
    larger.entries = calloc(larger.capacity, sizeof *larger.entries);
    if (!larger.entries)
        return false;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->entries[i].value)
            *probe(&larger, map->entries[i].key) = map->entries[i];
    free(map->entries);
    *map = larger;
    return true;
}

void bks_map_deinit(bks_map *map, void (*release)(void *value)) {
    for (size_t i = 0; release && i < map->capacity; i++)
        if (map->entries[i].value)
            release(map->entries[i].value);
    free(map->entries);
    *map = (bks_map){0};
}

void *bks_map_get(const bks_map *map, uint64_t key) {
    return map->count ? probe(map, key)->value : NULL;
}

bool bks_map_put(bks_map *map, uint64_t key, void *value) {
    if (!bks_map_get(map, key)) {
        if (4 * (map->count + 1) > 3 * map->capacity && !grow(map))
            return false;
        map->count++;
    }
    *probe(map, key) = (bks_map_entry){key, value};
    return true;
}

void *bks_map_get_or_add(bks_map *map, uint64_t key, size_t size) {
    void *value = bks_map_get(map, key);
    if (value)
        return value;
    value = calloc(1, size);
    if (value && bks_map_put(map, key, value))
        return value;
    free(value);
    return NULL;
}

void *bks_map_remove(bks_map *map, uint64_t key) {
    void *value = bks_map_get(map, key);
    if (!value)
        return NULL;
    /* Later entries of the run move back, so that no probe ends early at the hole. */
    size_t mask = map->capacity - 1;
    size_t hole = (size_t)(probe(map, key) - map->entries);
    for (size_t i = (hole + 1) & mask; map->entries[i].value; i = (i + 1) & mask) {
        if (((i - home_of(map, map->entries[i].key)) & mask) >= ((i - hole) & mask)) {
            map->entries[hole] = map->entries[i];
            hole = i;
        }
    }
    map->entries[hole].value = NULL;
    map->count--;
    return value;
}
