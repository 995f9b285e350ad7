/* bks_backtrace() through 10 JIT frames, among 10 regions and among 100,000. */
#include <backstair/backtrace.h>

#include "measure.h"

enum { DEPTH = 10, MANY = 100000, ROUNDS = 5, STACKS = 20000, CAPACITY = 64 };

static void *code[MANY];
static double walking;

static void walk(void *const *rest) {
    (void)rest;
    void *frames[CAPACITY];
    bks_stop stop;
    double start = nanoseconds();
    int count = bks_backtrace_from(NULL, frames, CAPACITY, &stop);
    double end = nanoseconds();
    walking += (end - start) - (nanoseconds() - end); /* less the clock's own cost */
    require(count > DEPTH && stop == BKS_STOP_END_OF_STACK, "a walk was cut short");
}

/* Each stack is drawn anew from `hot` functions that lie evenly among the `count`. */
static double time_per_walk(size_t count, size_t hot) {
    uint64_t seed = 1;
    void *list[DEPTH + 1] = {[DEPTH] = (void *)walk};
    double best = 0;
    for (int pass = 0; pass < 3; pass++) {
        walking = 0;
        for (int stack = 0; stack < STACKS; stack++) {
            for (size_t i = 0; i < DEPTH; i++)
                list[i] = code[random_below(&seed, hot) * (count / hot)];
            relay_run(list);
        }
        keep_best(&best, walking / STACKS);
    }
    return best;
}

int main(void) {
    static const size_t hot[] = {DEPTH, 1000, MANY};
    double few = 0;
    double many[3] = {0};
    for (int round = 0; round < ROUNDS; round++) {
        bks_jit *jit = relay_jit(0, 0);
        for (size_t i = 0; i < MANY; i++) {
            if (i == DEPTH)
                keep_best(&few, time_per_walk(DEPTH, DEPTH));
            code[i] = add_numbered(jit, i).code.address;
        }
        for (size_t i = 0; i < 3; i++)
            keep_best(&many[i], time_per_walk(MANY, hot[i]));
        bks_jit_destroy(jit);
    }
    printf("10 regions: %.0f ns a walk\n", few);
    for (size_t i = 0; i < 3; i++)
        printf("100,000 regions, stacks drawn from %zu: %.0f ns, %.2f times\n", hot[i], many[i],
               many[i] / few);
    return 0;
}
