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

/* FNV-1a. */
uint64_t bks_hash_bytes(const void *data, size_t size) {
    const uint8_t *bytes = data;
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ bytes[i]) * UINT64_C(0x100000001b3);
    return hash;
}

uint32_t bks_crc32(uint32_t crc, const uint8_t *bytes, size_t size) {
    /* The remainder of a byte is that of its low half XOR that of its high half. */
    static const uint32_t low[16] = {0x00000000, 0x77073096, 0xee0e612c, 0x990951ba,
                                     0x076dc419, 0x706af48f, 0xe963a535, 0x9e6495a3,
                                     0x0edb8832, 0x79dcb8a4, 0xe0d5e91e, 0x97d2d988,
                                     0x09b64c2b, 0x7eb17cbd, 0xe7b82d07, 0x90bf1d91};
    static const uint32_t high[16] = {0x00000000, 0x1db71064, 0x3b6e20c8, 0x26d930ac,
                                      0x76dc4190, 0x6b6b51f4, 0x4db26158, 0x5005713c,
                                      0xedb88320, 0xf00f9344, 0xd6d6a3e8, 0xcb61b38c,
                                      0x9b64c2b0, 0x86d3d2d4, 0xa00ae278, 0xbdbdf21c};
    for (size_t i = 0; i < size; i++) {
        crc ^= bytes[i];
        crc = crc >> 8 ^ low[crc & 15] ^ high[crc >> 4 & 15];
    }
    return crc;
}
