/* First-fit allocation of runs of units in O(log n), with no bookkeeping in the memory itself.
 * Giving a run back never allocates, and merges it with its free neighbours. */
#ifndef BKS_JIT_VACANCY_H
#define BKS_JIT_VACANCY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct bks_vacancy {
    uint64_t *used; /* a bit for each unit */
    struct bks_vacancy_summary *tree;
    size_t words;
} bks_vacancy;

/* `units` is a power of two, at least 64. Returns false if memory runs out. */
bool bks_vacancy_init(bks_vacancy *space, size_t units);
void bks_vacancy_deinit(bks_vacancy *space);

/* Finds `count` free units that start at a multiple of `alignment`, a power of two. */
bool bks_vacancy_find(const bks_vacancy *space, size_t count, size_t alignment, size_t *start);

void bks_vacancy_mark(bks_vacancy *space, size_t start, size_t count, bool used);

bool bks_vacancy_is_free(const bks_vacancy *space, size_t start, size_t count);

#endif
