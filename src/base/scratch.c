#include "base/scratch.h"

#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"

enum { BLOCK_SIZE = 32 * 1024 };

typedef struct bks_scratch_block {
    struct bks_scratch_block *older;
    char bytes[];
} block;

void *bks_scratch_take(bks_scratch *scratch, size_t size) {
    size = bks_align_up(size, 8);
    if (!scratch->newest || size > scratch->left) {
        size_t room = bks_max(size, BLOCK_SIZE);
        block *fresh = malloc(sizeof *fresh + room);
        if (!fresh) {
            scratch->failed = true;
            return NULL;
        }
        fresh->older = scratch->newest;
        scratch->newest = fresh;
        scratch->left = room;
    }
    scratch->left -= size;
    return scratch->newest->bytes + scratch->left;
}

char *bks_scratch_text(bks_scratch *scratch, const char *text, size_t length) {
    char *copy = text ? bks_scratch_take(scratch, length + 1) : NULL;
    if (copy) {
        memcpy(copy, text, length);
        copy[length] = 0;
    }
    return copy;
}

char *bks_scratch_string(bks_scratch *scratch, const char *text) {
    return bks_scratch_text(scratch, text, text ? strlen(text) : 0);
}

char *bks_copy_text(const char *text, size_t length) {
    char *copy = malloc(length + 1);
    if (copy) {
        memcpy(copy, text, length);
        copy[length] = 0;
    }
    return copy;
}

void bks_scratch_deinit(bks_scratch *scratch) {
    while (scratch->newest) {
        block *older = scratch->newest->older;
        free(scratch->newest);
        scratch->newest = older;
    }
    *scratch = (bks_scratch){0};
}
