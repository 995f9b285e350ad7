/* Atomic access to the plain 64-bit fields of the stored registry format. */
#ifndef BKS_BASE_ATOMIC_H
#define BKS_BASE_ATOMIC_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef _Atomic(uint64_t) bks_atomic_word;
_Static_assert(sizeof(bks_atomic_word) == sizeof(uint64_t), "an atomic word is a plain word");

static inline uint64_t bks_atomic_load(const uint64_t *word) {
    return atomic_load((const bks_atomic_word *)word);
}

static inline void bks_atomic_store(uint64_t *word, uint64_t value) {
    atomic_store((bks_atomic_word *)word, value);
}

static inline void bks_atomic_add(uint64_t *word, int64_t amount) {
    atomic_fetch_add((bks_atomic_word *)word, (uint64_t)amount);
}

/* Stores `value` if the word holds `expected`, and says whether it did. */
static inline bool bks_atomic_replace(uint64_t *word, uint64_t expected, uint64_t value) {
    return atomic_compare_exchange_strong((bks_atomic_word *)word, &expected, value);
}

/* Stores `value` if the word is 0. Returns what the word then holds. */
static inline uint64_t bks_atomic_claim(uint64_t *word, uint64_t value) {
    uint64_t found = 0;
    return atomic_compare_exchange_strong((bks_atomic_word *)word, &found, value) ? value : found;
}

#endif
