/* Hashes and checksums. Signal-safe. */
#ifndef BKS_BASE_HASH_H
#define BKS_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

#define BKS_HASH_FACTOR UINT64_C(0x9e3779b97f4a7c15)

/* Keys come from files, which could choose them to collide and so make a table take quadratic time.
 * A file cannot know where the table lies. */
static inline uint64_t bks_hash_salt(const void *table) {
    return (uintptr_t)table * BKS_HASH_FACTOR;
}

/* A key for a run of bytes. Different runs may share one. */
uint64_t bks_hash_bytes(const void *data, size_t size);

/* Continues a CRC-32, without its first and last inversion. */
uint32_t bks_crc32(uint32_t crc, const uint8_t *bytes, size_t size);

#endif
