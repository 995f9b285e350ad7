/* Prints what the library itself makes of a process or core, a fact to a line.
 *
 *   target_probe [--no-stop | --stacks-only] PID | CORE
 *
 * It then obeys its input: "walk" prints the threads, "modules" and "regions" list those, and
 * "refresh" looks at the process again, as "forever" does without end. Each answer ends with a line
 * that says "ready". */
#include <backstair/open.h>
#include <backstair/unwind.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void walk(bks_target *target) {
    bks_thread thread = {.size = sizeof thread};
    for (size_t i = 0; bks_target_thread(target, i, &thread) == BKS_OK; i++) {
        bks_cursor cursor;
        bks_cursor_init_thread(&cursor, target, &thread, 0);
        printf("thread %" PRIu64, thread.id);
        do {
            bks_module module;
            uint64_t pc = bks_cursor_pc(&cursor);
            bool is_known = bks_target_find_module(target, pc - 1, &module) == BKS_OK;
            printf(" %" PRIx64 ":%s", pc, is_known && module.name ? module.name : "");
        } while (bks_cursor_step(&cursor) == BKS_OK);
        printf(" %s\n", bks_stop_name(bks_cursor_stop(&cursor, NULL, NULL)));
    }
}

static bks_status print_module(void *context, const bks_module *module) {
    (void)context;
    printf("module %s %" PRIx64 " %s %d ", module->name, module->base,
           module->path ? module->path : "-", (int)module->file_status);
    for (uint32_t i = 0; i < module->build_id_size; i++)
        printf("%02x", module->build_id[i]);
    printf("%s", module->build_id_size ? "" : "-");
    for (int kind = 0; kind < BKS_SECTION_CAPACITY; kind++)
        if (module->sections[kind].size)
            printf(" %d", kind);
    printf("\n");
    return BKS_OK;
}

static bks_status obey(bks_target *target, const char *command, bks_error *error) {
    if (!strcmp(command, "walk\n"))
        walk(target);
    else if (!strcmp(command, "modules\n"))
        return bks_target_each_module(target, print_module, NULL, NULL);
    else if (!strcmp(command, "regions\n"))
        return bks_target_each_region(target, print_module, NULL, error);
    else if (!strcmp(command, "refresh\n"))
        return bks_target_refresh(target, error);
    while (!strcmp(command, "forever\n") && bks_target_refresh(target, error) == BKS_OK)
        continue;
    return BKS_OK;
}

int main(int count, char **arguments) {
    bks_open_options options = {.size = sizeof options};
    if (count > 2)
        options.flags = strcmp(arguments[1], "--no-stop") ? BKS_OPEN_STACKS_ONLY : BKS_OPEN_NO_STOP;
    const char *operand = arguments[count - 1];
    char *end;
    uint64_t pid = strtoull(operand, &end, 10);
    bks_target *target = NULL;
    bks_error error = {0};
    bks_status status = *end ? bks_target_open_core(operand, &options, &target, &error)
                             : bks_target_open_process(pid, &options, &target, &error);
    size_t warnings = 0;
    while (status == BKS_OK) {
        for (const char *text; (text = bks_target_warning(target, warnings)); warnings++)
            printf("warning %s\n", text);
        puts("ready");
        fflush(stdout);
        char command[32];
        if (!fgets(command, sizeof command, stdin))
            break;
        status = obey(target, command, &error);
    }
    if (status != BKS_OK)
        fprintf(stderr, "%s\n", error.message);
    bks_target_destroy(target);
    return status != BKS_OK;
}
