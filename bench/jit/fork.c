/* What a fork costs a process that holds 64 MiB of code, until the child has run some of it. */
#include <sys/wait.h>
#include <unistd.h>

#include "measure.h"

enum { REGIONS = 1024, REGION_SIZE = 1 << 16, PASSES = 15 };

static void do_nothing(void) {}

static double time_fork(void *relay) {
    double start = nanoseconds();
    pid_t child = fork();
    if (!child) {
        relay_run((void *[]){relay, (void *)do_nothing});
        _exit(0);
    }
    int status;
    require(waitpid(child, &status, 0) == child && !status, "the child failed");
    return (nanoseconds() - start) / 1e6;
}

int main(void) {
    bks_jit *jit = relay_jit(0, 0);
    bks_region region;
    for (int i = 0; i < REGIONS; i++) {
        MUST(bks_jit_reserve(jit, &(bks_layout){.code_size = REGION_SIZE}, &region, &error));
        memset(region.code.write, 0xcc, REGION_SIZE);
        memcpy(region.code.write, relay_bytes, RELAY_SIZE);
        const bks_description description = relay_description("function");
        MUST(bks_jit_commit(jit, &region, &description, 1, &error));
    }
    double first = time_fork(region.code.address);
    double best = 0;
    for (int pass = 0; pass < PASSES; pass++)
        keep_best(&best, time_fork(region.code.address));
    (void)printf("fork, run and exit with 64 MiB of code: first %.2f ms, best %.2f ms\n", first,
                 best);
    bks_jit_destroy(jit);
    return 0;
}
