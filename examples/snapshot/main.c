/* Saves its own stack and code to a file, and in another run unwinds that file. It is written for
 * libunwind alone, and linked with the stand-in. */
#include <string.h>

#include "snapshot.h"

bool print_trace(unw_cursor_t *cursor) {
    int result;
    do {
        unw_word_t ip = 0;
        unw_proc_info_t procedure = {0};
        unw_get_reg(cursor, UNW_REG_IP, &ip);
        unw_get_proc_info(cursor, &procedure);
        printf("0x%" PRIx64 " in the procedure at 0x%" PRIx64 "\n", ip, procedure.start_ip);
    } while ((result = unw_step(cursor)) > 0);
    if (result < 0)
        (void)fprintf(stderr, "the trace stops here: %s\n", unw_strerror(result));
    return result == 0;
}

int main(int argc, char **argv) {
    bool saves = argc == 3 && strcmp(argv[1], "save") == 0;
    if (!saves && (argc != 3 || strcmp(argv[1], "walk") != 0)) {
        (void)fprintf(stderr, "usage: example-snapshot save|walk FILE\n");
        return 2;
    }
    FILE *file = fopen(argv[2], saves ? "wb" : "rb");
    if (!file) {
        perror(argv[2]);
        return 1;
    }
    /* The kernel puts the arguments above the first frame. */
    bool is_done = saves ? save_snapshot(file, argv) : walk_snapshot(file);
    if (fclose(file) == 0 && is_done)
        return 0;
    (void)fprintf(stderr, "cannot %s the snapshot %s\n", argv[1], argv[2]);
    return 1;
}
