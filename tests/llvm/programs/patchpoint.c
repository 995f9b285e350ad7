/* Compiled to IR: prints what a patchpoint's callee sees of its caller, and then waits. */
#include <backstair/stackmap.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

void patchpoint(int64_t id, int32_t bytes, void *target, int32_t argument_count,
                ...) __asm__("llvm.experimental.patchpoint.void");

static void callee(void) {
    bks_cursor cursor;
    bks_cursor_init_here(&cursor, 0);
    const bks_site *site = bks_cursor_step(&cursor) == BKS_OK ? bks_site_at(NULL, &cursor) : NULL;
    uint64_t values[2];
    if (!site || bks_site_read(site, 0, &cursor, &values[0]) != BKS_OK ||
        bks_site_read(site, 1, &cursor, &values[1]) != BKS_OK)
        return;
    printf("{\"site\": %" PRIu64 ", \"return\": %" PRIuPTR ", \"callee\": %" PRIuPTR
           ", \"values\": [%" PRIu64 ", %" PRIu64 "], \"code\": \"",
           site->address, (uintptr_t)__builtin_return_address(0), (uintptr_t)callee, values[0],
           values[1]);
    for (int i = 0; i < 13; i++)
        printf("%02x", ((const uint8_t *)site->address)[i]);
    puts("\"}\nready");
    (void)fflush(stdout);
    (void)getchar();
}

__attribute__((noinline)) static int64_t holder(int64_t value) {
    patchpoint(42, 16, (void *)callee, 0, value, INT64_C(0x123456789abcdef));
    /* A value that is not used again may sit in a register that the callee overwrites. */
    return value * 3;
}

int main(int argc, char **argv) {
    (void)argv;
    (void)prctl(PR_SET_PTRACER, getppid());
    return holder(argc + 1000) != 3003;
}
