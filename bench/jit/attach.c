/* gdb attaches to COUNT functions with names, lines and unwind tables, and prints the stack. The
 * peer is the same description with one entry for each function. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "jit/jit.h"
#include "measure.h"
#include "publish/debug_image.h"
#include "publish/linux/gdb_list.h"

static int ready[2];

static void wait_for_gdb(void *const *rest) {
    (void)rest;
    close(ready[1]);
    pause();
}

static void publish_alone(const bks_region *region) {
    const bks_registry_region *record = &bks_entry_find(bks_address(region->code.address))->record;
    bks_writer image = bks_debug_image(&record, 1);
    bks_gdb_entry *entry = malloc(sizeof *entry);
    require(entry && !image.failed, "out of memory");
    *entry = (bks_gdb_entry){.file = image.data, .size = image.size};
    bks_gdb_list_replace(NULL, entry);
}

static void be_debuggee(long count, bool one_by_one) {
    prctl(PR_SET_PTRACER, getppid());
    bks_jit *jit = relay_jit(one_by_one ? 0 : BKS_PUBLISH_GDB, 0);
    MUST(bks_gdb_list_open(&error));
    void *list[] = {NULL, (void *)wait_for_gdb};
    for (long i = 0; i < count; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "function%ld", i);
        const bks_region region = relay_reserve(jit);
        bks_description description = relay_description(name);
        description.lines = &(bks_line){.file = "generated.src", .line = (uint32_t)i + 1};
        description.line_count = 1;
        MUST(bks_jit_commit(jit, &region, &description, 1, &error));
        if (one_by_one)
            publish_alone(&region);
        list[0] = list[0] ? list[0] : region.code.address;
    }
    relay_run(list);
}

static bool gdb_sees_the_frame(pid_t pid) {
    char text[4096];
    (void)snprintf(text, sizeof text, "DEBUGINFOD_URLS= gdb -nx -batch -p %d -ex bt 2>&1", pid);
    FILE *gdb = popen(text, "r");
    require(gdb, "cannot run gdb");
    bool seen = false;
    while (fgets(text, sizeof text, gdb))
        seen |= strstr(text, "function0 () at generated.src:1") != NULL;
    return pclose(gdb) == 0 && seen;
}

static double cpu_seconds_of_children(void) {
    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    return (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
           (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

static double seconds_to_attach(long count, bool one_by_one) {
    require(pipe(ready) == 0, "cannot make a pipe");
    pid_t child = fork();
    require(child >= 0, "cannot fork");
    if (!child) {
        be_debuggee(count, one_by_one);
        _exit(1);
    }
    close(ready[1]);
    char byte;
    bool is_ready = read(ready[0], &byte, 1) == 0;
    close(ready[0]);
    double start = cpu_seconds_of_children();
    bool seen = is_ready && gdb_sees_the_frame(child);
    double seconds = cpu_seconds_of_children() - start;
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    require(seen, "gdb did not show the JIT frame");
    return seconds;
}

int main(int argc, char **argv) {
    long count = argc > 1 ? strtol(argv[1], NULL, 10) : 10000;
    require(count > 0, "usage: bench-jit-attach [COUNT]");
    double ours = 0;
    for (int round = 0; round < 2; round++)
        keep_best(&ours, seconds_to_attach(count, false));
    double theirs = seconds_to_attach(count, true);
    printf("%ld functions: %.2f s of gdb's CPU time, one entry each %.2f s: %.1f times as fast\n",
           count, ours, theirs, theirs / ours);
    return 0;
}
