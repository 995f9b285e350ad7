/* A JIT to inspect.
 *
 *   jit_scenes replace [LIBRARY]  parks under the region "first", then retires it and parks under
 *                                 "second"; LIBRARY is another copy of ours, for the region "other"
 *   jit_scenes churn COUNT        commits, runs and retires regions for ever, beside COUNT that
 * stay
 */
#include <backstair/jit.h>
#include <dlfcn.h>
#include <pthread.h>

#include "park.h"

typedef void (*action)(void);

typedef struct copy {
    __typeof__(bks_jit_create) *create;
    __typeof__(bks_jit_reserve) *reserve;
    __typeof__(bks_jit_commit) *commit;
    bks_jit *jit;
} copy;

/* A function with a frame pointer, which calls its argument. */
#if defined(__x86_64__)
static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#else
static const unsigned code[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#endif

static copy ours = {bks_jit_create, bks_jit_reserve, bks_jit_commit, NULL};
static copy other;

static bks_region emit(copy *library, const char *name) {
    bks_region region;
    bks_description description = {
        .size = sizeof description, .name = name, .flags = BKS_REGION_FRAME_POINTERS};
    if ((!library->jit && library->create(NULL, &library->jit, NULL) != BKS_OK) ||
        library->reserve(library->jit, &(bks_layout){.code_size = sizeof code}, &region, NULL))
        abort();
    memcpy(region.code.write, code, sizeof code);
    if (library->commit(library->jit, &region, &description, 1, NULL) != BKS_OK)
        abort();
    return region;
}

static FRAME void run(copy *library, const char *name, action next) {
    bks_region region = emit(library, name);
    ((void (*)(action))region.code.address)(next);
    if (library == &ours)
        bks_jit_retire(ours.jit, &region, 1, NULL);
}

static void park_under_other(void) { run(&other, "other", park); }

static void linger(void) {
    for (volatile int i = 0; i < 20000; i++)
        continue;
}

static void *churn(void *name) {
    for (;;)
        run(&ours, name, linger);
    return NULL;
}

int main(int count, char **arguments) {
    allow_tracing();
    if (!strcmp(arguments[1], "churn")) {
        pthread_t thread;
        for (long i = strtol(arguments[2], NULL, 10); i > 0; i--)
            emit(&ours, "stays");
        pthread_create(&thread, NULL, churn, "left");
        pthread_create(&thread, NULL, churn, "right");
        park();
        _exit(0);
    }
    if (count > 2) {
        void *library = dlopen(arguments[2], RTLD_NOW);
        other = (copy){dlsym(library, "bks_jit_create"), dlsym(library, "bks_jit_reserve"),
                       dlsym(library, "bks_jit_commit"), NULL};
    }
    run(&ours, "first", count > 2 ? park_under_other : park);
    for (int i = 0; i < 100; i++) /* so that the first's record is freed and reused */
        run(&ours, "passing", linger);
    threads_to_come = 1;
    run(&ours, "second", park);
    return 0;
}
