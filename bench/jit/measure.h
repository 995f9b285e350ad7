#ifndef BKS_BENCH_JIT_MEASURE_H
#define BKS_BENCH_JIT_MEASURE_H

#include <time.h>

#include "support/random.h"
#include "support/relay.h"

static inline double nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

/* `best` starts at 0. */
static inline void keep_best(double *best, double time) {
    if (*best == 0 || time < *best)
        *best = time;
}

static inline void require(bool condition, const char *message) {
    if (!condition) {
        (void)fprintf(stderr, "%s\n", message);
        exit(1);
    }
}

static inline bks_region add_numbered(bks_jit *jit, size_t number) {
    char name[32];
    (void)snprintf(name, sizeof name, "function%zu", number);
    return relay_add(jit, name);
}

#endif
