/* minidump_mutate DUMP FOLDER: damages the file in place, one word at a time, and reads each
 * result. Prints how many were refused, how many frames were walked, and how many JIT ranges were
 * listed. */
#include <backstair/crash.h>
#include <backstair/open.h>
#include <backstair/symbol.h>
#include <backstair/unwind.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/compiler.h"
#include "support/random.h"

enum { ROUNDS = 400, HEAD = 6400, TAIL = 4096, DIRECTORY_END = 400 };

static long refused, walked, ranges;

static bks_status count_range(void *context, uint64_t address, uint64_t size) {
    (void)context, (void)address, (void)size;
    ranges++;
    return BKS_OK;
}

static void read_dump(const char *path, const char *folder) {
    const bks_open_options options = {.size = sizeof options, .search = &folder, .search_count = 1};
    bks_target *target;
    bks_symbolizer *symbolizer = NULL;
    if (bks_target_open_minidump(path, &options, &target, NULL) != BKS_OK) {
        refused++;
        return;
    }
    bks_thread thread = {.size = sizeof thread};
    bks_status status = bks_symbolizer_create(target, NULL, &symbolizer, NULL);
    for (size_t i = 0; status == BKS_OK && bks_target_thread(target, i, &thread) == BKS_OK; i++) {
        bks_cursor cursor;
        const bks_symbol *symbol;
        bks_cursor_init_thread(&cursor, target, &thread, BKS_WALK_GUESS);
        for (int depth = 0; depth < 64 && bks_cursor_step(&cursor) == BKS_OK; depth++)
            walked +=
                bks_symbolizer_find(symbolizer, bks_cursor_pc(&cursor) - 1, &symbol) == BKS_OK;
    }
    (void)bks_crash_each_range(target, count_range, NULL);
    bks_symbolizer_destroy(symbolizer);
    bks_target_destroy(target);
}

/* The streams lie at the two ends of the file, and the process's memory between them. */
static off_t choose_place(uint64_t *seed, off_t size) {
    uint64_t part = random_below(seed, 3);
    off_t at = (off_t)random_below(seed, part == 0 ? DIRECTORY_END : part == 1 ? HEAD : TAIL) & ~3;
    return part == 2 ? size - 4 - at : at;
}

int main(int argc, char **argv) {
    static const uint32_t values[] = {0, 1, 0x1000, 0x7fffffff, 0xfffffff0, 0xffffffff};
    int file = argc == 3 ? open(argv[1], O_RDWR) : -1;
    if (file < 0)
        return 2;
    off_t size = lseek(file, 0, SEEK_END);
    uint64_t seed = 1;
    for (int round = 0; round < ROUNDS; round++) {
        off_t at = choose_place(&seed, size);
        uint32_t old;
        uint32_t value = values[random_below(&seed, BKS_COUNT(values))];
        if (pread(file, &old, sizeof old, at) < 0 || pwrite(file, &value, sizeof value, at) < 0)
            return 1;
        read_dump(argv[1], argv[2]);
        if (pwrite(file, &old, sizeof old, at) < 0)
            return 1;
    }
    printf("%ld %ld %ld\n", refused, walked, ranges);
    return close(file) != 0;
}
