/* What JIT frames write down on their way in, for the program to judge unwinders by. */
#ifndef TESTS_LLVM_WINE_TRAIL_H
#define TESTS_LLVM_WINE_TRAIL_H

typedef struct trail {
    void *returns[8]; /* outermost first */
    int count;
    int cleanups; /* how many __finally blocks an unwind has run */
    void (*action)(struct trail *);
} trail;

/* Without a table Wine takes the next word on the stack for the return address, which might be
 * right by luck. The zeros rule that out. */
#define ENTER(t)                                                                                   \
    volatile long long zeros[8];                                                                   \
    for (int i = 0; i < 8; i++)                                                                    \
        zeros[i] = 0;                                                                              \
    (t)->returns[(t)->count++] = __builtin_return_address(0)

#endif
