#include "symbol/pool.h"

#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"

enum { BLOCK_SIZE = 32 * 1024 };

typedef struct bks_pool_block {
    struct bks_pool_block *older;
    char bytes[];
} block;

void *bks_pool_take(bks_pool *pool, size_t size) {
    size = bks_align_up(size, 8);
    if (!pool->newest || size > pool->left) {
        size_t room = bks_max(size, BLOCK_SIZE);
        block *fresh = malloc(sizeof *fresh + room);
        if (!fresh) {
            pool->failed = true;
            return NULL;
        }
        fresh->older = pool->newest;
        pool->newest = fresh;
        pool->left = room;
    }
    pool->left -= size;
    return pool->newest->bytes + pool->left;
}

char *bks_pool_text(bks_pool *pool, const char *text, size_t length) {
    char *copy = text ? bks_pool_take(pool, length + 1) : NULL;
    if (copy) {
        memcpy(copy, text, length);
        copy[length] = 0;
    }
    return copy;
}

char *bks_pool_string(bks_pool *pool, const char *text) {
    return bks_pool_text(pool, text, text ? strlen(text) : 0);
}

void bks_pool_deinit(bks_pool *pool) {
    while (pool->newest) {
        block *older = pool->newest->older;
        free(pool->newest);
        pool->newest = older;
    }
    *pool = (bks_pool){0};
}
