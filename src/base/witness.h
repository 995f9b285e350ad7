/* A witness proves, with a few loads, that code which someone else registered is still the same.
 *
 * Nobody tells us when such code goes, and by then its table may be unmapped. So a witness is a
 * chain. Its first link lies in memory that is known to stay, and each fact that holds shows that
 * the memory of the next is still in use. Signal-safe. */
#ifndef BKS_BASE_WITNESS_H
#define BKS_BASE_WITNESS_H

#include "base/hash.h"
#include "base/reader.h"

enum { BKS_MAX_FACTS = 6 };

/* These words are unchanged. The size is in bytes. */
typedef struct bks_fact {
    uint64_t address, size, digest;
} bks_fact;

typedef struct bks_witness {
    uint64_t image; /* unless 0: first, the image at this address is still loaded */
    /* Unless the address is 0: then, the word there is at least `limit`. */
    uint64_t limit_address, limit;
    size_t count;
    bks_fact facts[BKS_MAX_FACTS];
} bks_witness;

BKS_UNSANITIZED static inline uint64_t bks_word_at(const uint8_t *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

/* Of whole words. Each walk runs this, so no step waits for a multiplication. */
BKS_UNSANITIZED static inline uint64_t bks_digest(const void *data, size_t size) {
    enum { WORD = sizeof(uint64_t), PAIR = 2 * WORD, TURN = 23 };
    const uint8_t *at = (const uint8_t *)data + (size & WORD), *end = (const uint8_t *)data + size;
    uint64_t digest = size & WORD ? bks_word_at(data) : 0;
    for (; at != end; at += PAIR)
        digest = (digest << TURN | digest >> (64 - TURN)) + bks_word_at(at) * BKS_HASH_FACTOR +
                 bks_word_at(at + WORD) * UINT64_C(0xc2b2ae3d27d4eb4f);
    return digest;
}

/* `data` is a copy of the bytes at `address`. There must be room. */
static inline void bks_witness_add(bks_witness *witness, uint64_t address, const void *data,
                                   size_t size) {
    witness->facts[witness->count++] = (bks_fact){address, size, bks_digest(data, size)};
}

#endif
