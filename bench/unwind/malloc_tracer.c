/* Preloaded, it takes a trace on every malloc() of a program, as a heap profiler does.
 * BENCH_UNWINDER is none, backstair, libunwind or libgcc; or compare, to check the first two. */
#include <backstair/backtrace.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "peers.h"

enum { CAPACITY = 256 };

void *__libc_malloc(size_t size);

static walk_function walk;
static bool comparing;
static long traces, frames_seen, disagreements;

__attribute__((constructor)) static void choose(void) {
    const char *name = getenv("BENCH_UNWINDER");
    name = name ? name : "none";
    (void)load_peers();
    comparing = !strcmp(name, "compare");
    walk = !strcmp(name, "libunwind") ? walk_unw_backtrace
           : !strcmp(name, "libgcc")  ? walk_libgcc
           : !strcmp(name, "none")    ? walk_nothing
                                      : bks_backtrace;
}

__attribute__((destructor)) static void report(void) {
    (void)fprintf(stderr, "traces %ld frames %ld disagreements %ld\n", traces, frames_seen,
                  disagreements);
}

void *malloc(size_t size) {
    static _Thread_local bool busy __attribute__((tls_model("initial-exec")));
    if (walk && !busy) {
        void *frames[CAPACITY];
        void *expected[CAPACITY];
        busy = true;
        int count = walk(frames, CAPACITY);
        if (comparing)
            disagreements += walk_unw_backtrace(expected, CAPACITY) != count ||
                             memcmp((void *)(frames + 1), (void *)(expected + 1),
                                    (size_t)(count - 1) * sizeof *frames) != 0;
        traces++;
        frames_seen += count;
        busy = false;
    }
    return __libc_malloc(size);
}
