/* Takes the place of glibc's allocator for the whole process, to count blocks and to reach the
 * allocations that shared libraries make. A sanitizer has its own. */
#include <errno.h>
#include <stdlib.h>

#include "support/faults.h"

void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void __libc_free(void *block);

static _Atomic size_t live_blocks;

size_t faults_live_blocks(void) { return live_blocks; }

static bool is_refused(size_t size) {
    enum { LARGE = 4000 };
    return faults_strike(size < LARGE ? FAULT_SMALL_BLOCK : FAULT_LARGE_BLOCK, ENOMEM);
}

void *calloc(size_t nmemb, size_t size) {
    void *block = is_refused(nmemb * size) ? NULL : __libc_calloc(nmemb, size);
    live_blocks += block != NULL;
    return block;
}

void *realloc(void *ptr, size_t size) {
    void *block = is_refused(size) ? NULL : __libc_realloc(ptr, size ? size : 1);
    live_blocks += block && !ptr;
    return block;
}

void *malloc(size_t size) { return realloc(NULL, size); }

void free(void *ptr) {
    live_blocks -= ptr != NULL;
    __libc_free(ptr);
}
