/* Small allocations that never move and are freed together. Start from {0}. */
#ifndef BKS_BASE_SCRATCH_H
#define BKS_BASE_SCRATCH_H

#include <stdbool.h>
#include <stddef.h>

typedef struct bks_scratch {
    struct bks_scratch_block *newest;
    size_t left;
    bool failed; /* an allocation has returned NULL since the caller last cleared this */
} bks_scratch;

/* Aligned to 8 bytes, and not cleared. */
void *bks_scratch_take(bks_scratch *scratch, size_t size);

/* These give NULL for NULL. */
char *bks_scratch_text(bks_scratch *scratch, const char *text, size_t length);
char *bks_scratch_string(bks_scratch *scratch, const char *text);

void bks_scratch_deinit(bks_scratch *scratch);

/* The same on the heap, for free(). NULL if memory runs out. */
char *bks_copy_text(const char *text, size_t length);

#endif
