/* `workload THREADS MEGABYTES` parks its threads 64 calls deep, on random paths through the
 * functions that run.py generates. Each prints its ID and the used part of its stack. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { DEPTH = 64, STACK_SIZE = 64 << 10, BELOW_PARK = 256 };

extern unsigned (*const functions[])(unsigned depth, unsigned seed);
static _Thread_local void *stack_top;
static long to_come;

unsigned park(unsigned seed) {
    printf("%d %p %p\n", gettid(), (void *)((char *)__builtin_frame_address(0) - BELOW_PARK),
           stack_top);
    if (__atomic_sub_fetch(&to_come, 1, __ATOMIC_SEQ_CST) == 0) {
        puts("ready");
        fflush(stdout);
    }
    while (pause() != 0)
        continue;
    return seed;
}

static void *descend(void *seed) {
    stack_top = __builtin_frame_address(0);
    return (void *)(size_t)functions[0](DEPTH - 1, (unsigned)(size_t)seed);
}

int main(int count, char **arguments) {
    if (count != 3)
        return 2;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    size_t threads = strtoul(arguments[1], NULL, 10);
    size_t ballast = strtoul(arguments[2], NULL, 10) << 20;
    /* One byte in each megabyte gives a large core that is sparse on disk. */
    char *heap = mmap(NULL, ballast + 1, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (heap == MAP_FAILED)
        return 1;
    madvise(heap, ballast, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < ballast; at += 1 << 20)
        heap[at] = 1;
    to_come = (long)threads;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    for (size_t i = 1; i < threads; i++) {
        pthread_t thread;
        if (pthread_create(&thread, &attributes, descend, (void *)i) != 0)
            return 1;
    }
    return descend(NULL) != NULL;
}
