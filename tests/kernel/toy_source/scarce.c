/* For LD_PRELOAD: fails allocation number FAIL_AT, and says so. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);

static int is_refused(void) {
    static long count;
    const char *chosen = getenv("FAIL_AT");
    long number = count++;
    if (!chosen || number != strtol(chosen, NULL, 10))
        return 0;
    (void)!write(2, "refused\n", 8);
    errno = ENOMEM;
    return 1;
}

void *calloc(size_t nmemb, size_t size) { return is_refused() ? NULL : __libc_calloc(nmemb, size); }
void *malloc(size_t size) { return calloc(1, size); }
void *realloc(void *ptr, size_t size) { return is_refused() ? NULL : __libc_realloc(ptr, size); }
