/* The program that scripts/demo compiles to IR and runs under backstair-lli. All of it is JIT code,
 * and libc's qsort() lies between main() and compare(). */
#include <backstair/crash.h>
#include <backstair/stackmap.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

/* C reaches an intrinsic through its name. The arguments after `argument_count` are live values. */
void patchpoint(int64_t id, int32_t bytes, void *target, int32_t argument_count,
                ...) __asm__("llvm.experimental.patchpoint.void");

static void print_patchpoint(const bks_cursor *cursor) {
    const bks_site *site = bks_site_at(NULL, cursor);
    if (!site)
        exit(1);
    printf("patchpoint %" PRIu64 " is at 0x%" PRIx64 " (%s+%" PRIu32 ")\n", site->id, site->address,
           site->function->name, site->offset);
    uint64_t value;
    for (size_t i = 0; bks_site_read(site, i, cursor, &value) == BKS_OK; i++)
        printf("live value %zu is %" PRIu64 "\n", i, value);
}

static void inspect(void) {
    bks_cursor cursor;
    bks_cursor_init_here(&cursor, 0);
    if (bks_cursor_step(&cursor) != BKS_OK)
        exit(1);
    puts("== The patchpoint that called us");
    print_patchpoint(&cursor);

    puts("\n== The trace from inside");
    bks_crash_print_stack(
        NULL, &(bks_crash_options){.size = sizeof(bks_crash_options), .descriptor = STDOUT_FILENO});
    puts("waiting");
    (void)getchar();
    exit(0);
}

static int compare(const void *a, const void *b) {
    const int64_t left = *(const int64_t *)a;
    const int64_t right = *(const int64_t *)b;
    patchpoint(42, 16, (void *)inspect, 0, left, right);
    return (left > right) - (left < right);
}

int main(void) {
    /* Under Yama, the script's other children could not inspect this process otherwise. */
    (void)prctl(PR_SET_PTRACER, getppid());
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    int64_t years[] = {2003, 1972};
    qsort(years, 2, sizeof *years, compare);
    return 1;
}
