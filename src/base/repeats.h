/* Telling which frames of a trace only repeat the ones before. Start from {0}. Signal-safe. */
#ifndef BKS_BASE_REPEATS_H
#define BKS_BASE_REPEATS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    BKS_LONGEST_CYCLE = 64,
    BKS_SHORTEST_FOLD = 16 /* fewer frames than this are worth their lines */
};

typedef struct bks_repeats {
    uint64_t recent[BKS_LONGEST_CYCLE]; /* a ring */
    uint8_t runs[BKS_LONGEST_CYCLE];    /* [n]: how many in a row equal the one n + 1 before */
    size_t count;
} bks_repeats;

/* Adds the next frame. Returns true if it goes on with a cycle that has been seen twice, or with
 * three of the same. */
bool bks_repeats_add(bks_repeats *repeats, uint64_t pc);

#endif
