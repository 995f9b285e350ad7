/* Opens and walks a target under duress. It passes by not crashing, hanging or leaking.
 *
 *   target_abuse mutate CORE ROUNDS   damages the core in a seeded way before each round
 *   target_abuse starve PID | CORE    fails each allocation in turn */
#include <backstair/unwind.h>
#include <stdlib.h>

#include "os/file.h"
#include "support/faults.h"
#include "support/random.h"
#include "target/core/core.h"

static bks_status ignore(void *context, const bks_module *module) {
    (void)context;
    (void)module;
    return BKS_OK;
}

/* Returns how many traces were whole, and destroys the target. */
static unsigned use(bks_target *target) {
    unsigned whole = 0;
    bks_thread thread = {.size = sizeof thread};
    for (size_t i = 0; bks_target_thread(target, i, &thread) == BKS_OK; i++) {
        bks_cursor cursor;
        bks_cursor_init_thread(&cursor, target, &thread, BKS_WALK_GUESS);
        bks_status status = BKS_OK;
        for (int depth = 0; depth < 1000 && status == BKS_OK; depth++)
            status = bks_cursor_step(&cursor);
        whole += status == BKS_END;
    }
    bks_target_each_module(target, ignore, NULL, NULL);
    bks_target_each_region(target, ignore, NULL, NULL);
    bks_target_destroy(target);
    return whole;
}

/* Aims at what is parsed: the headers, the notes, and the first page of each segment. */
static size_t choose_place(const bks_elf *elf, uint64_t *seed) {
    bks_elf_segment segment = {.file_size =
                                   sizeof elf->header + elf->segment_count * sizeof segment};
    uint64_t choice = random_below(seed, 4);
    if (choice == 1) {
        bks_elf_find_segment(elf, BKS_PT_NOTE, &segment);
    } else if (choice > 1) {
        bks_elf_segment_at(elf, random_below(seed, elf->segment_count), &segment);
        segment.file_size = bks_min(segment.file_size, 1024);
    }
    size_t place = segment.offset + random_below(seed, segment.file_size + 1);
    return bks_min(place, elf->file.size - 8) & ~(size_t)3;
}

static int mutate(const char *path, long rounds) {
    static const uint64_t edges[] = {0, 1, 0xffff, 0x7fffffff, UINT64_MAX, UINT64_MAX - 4095};
    bks_span file;
    bks_elf elf;
    if (bks_os_map_file(path, &file, NULL) != BKS_OK || bks_elf_parse(file, &elf, NULL) != BKS_OK)
        return 1;
    uint64_t seed = 1;
    unsigned refused = 0;
    unsigned whole = 0;
    for (long round = 0; round < rounds; round++) {
        size_t size = round % 8 ? file.size : 1 + choose_place(&elf, &seed);
        uint8_t *copy = malloc(size);
        memcpy(copy, file.data, size);
        for (uint64_t left = 1 + random_below(&seed, 12); left; left--) {
            size_t place = choose_place(&elf, &seed);
            uint64_t value = left % 2 ? edges[random_below(&seed, BKS_COUNT(edges))]
                                      : random_below(&seed, UINT64_MAX);
            if (place + sizeof value <= size)
                memcpy(copy + place, &value, 1U << random_below(&seed, 4));
        }
        bks_target *target;
        bks_error error = {0};
        if (bks_core_open_bytes((bks_span){copy, size}, false, NULL, &target, &error) == BKS_OK)
            whole += use(target);
        else if (error.message[0])
            refused++;
        else
            abort();
        free(copy);
    }
    printf("%u %u\n", refused, whole);
    return 0;
}

static int starve(const char *operand) {
    char *end;
    uint64_t pid = strtoull(operand, &end, 10);
    unsigned refused = 0;
    for (long allowed = 0;; allowed++) {
        bks_target *target;
        bks_error error;
        faults_arm(FAULT_MEMORY, allowed, false);
        bks_status status = *end ? bks_target_open_core(operand, NULL, &target, &error)
                                 : bks_target_open_process(pid, NULL, &target, &error);
        if (status != BKS_OK && status != BKS_ERROR_NO_MEMORY) {
            fprintf(stderr, "after %ld allocations: %s\n", allowed, error.message);
            return 1;
        }
        refused += status != BKS_OK;
        unsigned whole = status == BKS_OK ? use(target) : 0;
        if (!faults_disarm()) {
            printf("%u %u\n", refused, whole);
            return 0;
        }
    }
}

int main(int count, char **arguments) {
    return count > 3 ? mutate(arguments[2], strtol(arguments[3], NULL, 10)) : starve(arguments[2]);
}
