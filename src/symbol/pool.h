/* Small allocations that never move and are freed together. Start from {0}. */
#ifndef BKS_SYMBOL_POOL_H
#define BKS_SYMBOL_POOL_H

#include <stdbool.h>
#include <stddef.h>

typedef struct bks_pool {
    struct bks_pool_block *newest;
    size_t left;
    bool failed; /* an allocation has returned NULL since the caller last cleared this */
} bks_pool;

/* Aligned to 8 bytes, and not cleared. */
void *bks_pool_take(bks_pool *pool, size_t size);

/* These give NULL for NULL. */
char *bks_pool_text(bks_pool *pool, const char *text, size_t length);
char *bks_pool_string(bks_pool *pool, const char *text);

void bks_pool_deinit(bks_pool *pool);

#endif
