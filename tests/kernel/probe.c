/* kernel_probe DUMP: uses the C API alone. For each line of input it refreshes the target. Each
 * time it prints "PID STOP HOOKED NAME" for every task, where HOOKED counts the frames whose PC is
 * not the word on the stack, and then "ready". */
#include <backstair/kernel.h>
#include <backstair/unwind.h>
#include <inttypes.h>
#include <stdio.h>

static bool is_hooked(bks_target *target, const bks_cursor *cursor) {
    /* The higher bits may hold a signature. */
    const uint64_t address_bits = (UINT64_C(1) << 48) - 1;
    uint64_t slot;
    uint64_t word;
    return bks_cursor_location(cursor, BKS_REGISTER_PC, &slot) == BKS_OK &&
           bks_target_read(target, slot, &word, sizeof word) == BKS_OK &&
           ((word ^ bks_cursor_pc(cursor)) & address_bits);
}

static void print_tasks(bks_target *target) {
    bks_thread task = {.size = sizeof task};
    for (size_t i = 0; bks_target_thread(target, i, &task) == BKS_OK; i++) {
        bks_cursor cursor;
        bks_cursor_init_thread(&cursor, target, &task, 0);
        int hooked = 0;
        while (bks_cursor_step(&cursor) == BKS_OK)
            hooked += is_hooked(target, &cursor);
        printf("%" PRIu64 " %s %d %s\n", task.id,
               bks_stop_name(bks_cursor_stop(&cursor, NULL, NULL)), hooked, task.name);
    }
    puts("ready");
    fflush(stdout);
}

int main(int count, char **arguments) {
    if (count != 2)
        return 2;
    bks_target *target = NULL;
    bks_error error;
    bks_status status = bks_target_open_kernel(arguments[1], NULL, &target, &error);
    while (status == BKS_OK) {
        print_tasks(target);
        status = getchar() == '\n' ? bks_target_refresh(target, &error) : BKS_END;
    }
    if (status != BKS_END)
        fprintf(stderr, "%s: %s\n", bks_status_name(status), error.message);
    bks_target_destroy(target);
    return status != BKS_END;
}
