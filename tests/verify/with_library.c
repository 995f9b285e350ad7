/* A program that has the library. With LIE, its bks_backtrace_from() drops a frame. */
#include <backstair/backtrace.h>
#include <backstair/jit.h>
#include <stdio.h>

#ifdef LIE
int bks_backtrace_from(const void *context, void **frames, int capacity, bks_stop *stop) {
    (void)context, (void)frames, (void)capacity;
    *stop = BKS_STOP_END_OF_STACK;
    return 1;
}
#endif

/* The vector registers are live across each instruction of it. */
__attribute__((noinline)) static double series(int depth) {
    return depth ? series(depth - 1) / 2 + depth : 1;
}

int main(void) {
    bks_jit *jit;
    if (bks_jit_create(NULL, &jit, NULL) != BKS_OK)
        return 1;
    volatile int depth = 5;
    printf("finished %g\n", series(depth));
    bks_jit_destroy(jit);
    return 0;
}
