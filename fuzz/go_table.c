/* Go's table of functions, from its header to names, lines and frame sizes.
 * Covers: src/format/go/table.c */
#include "format/go/table.h"
#include "support/fuzz.h"

enum { START = 0x10000, HEADER_SIZE = 72, TEXT = 0x400000, TEXT_SIZE = 48 };

static bks_span bytes_at(const void *input, uint64_t address) {
    const bks_span all = *(const bks_span *)input;
    bks_span rest = {NULL, 0};
    (void)bks_span_slice(all, address - START, all.size - (address - START), &rest);
    return rest;
}

static size_t inlined_lines;

static void check_frame(void *context, const char *function, uint64_t start, const char *file,
                        uint32_t line) {
    (void)context;
    FUZZ_CHECK(!line == !file);
    fuzz_touch_text(function);
    fuzz_touch_text(file);
    inlined_lines += !start && line;
}

void fuzz_one(bks_span input) {
    const uint64_t module[BKS_GO_MODULE_WORDS] = {
        START, START + HEADER_SIZE, [22] = TEXT, [38] = START, [40] = START};
    bks_go_table table;
    if (!bks_go_table_init(&table, module, bytes_at, &input))
        return;
    for (uint64_t pc = TEXT - 1; pc < TEXT + TEXT_SIZE; pc += 3) {
        bks_go_function function;
        bks_go_run run;
        bks_go_each_frame(&table, pc, check_frame, NULL);
        if (!bks_go_find_function(&table, pc, &function))
            continue;
        FUZZ_CHECK(function.entry <= pc && pc < function.end);
        if (bks_go_find_run(&table, &function, function.frame_sizes, pc, &run))
            FUZZ_CHECK(run.start <= pc && pc < run.end);
    }
}

/* One function, with a call inlined into its second half. */
static void add_seed(bool is_new) {
    typedef struct layout {
        uint32_t magic;
        uint8_t padding[2], quantum, pointer_size;
        uint64_t counts[2], text, offsets[5];
        char names[16];
        uint32_t units[2];
        char files[8];
        uint8_t runs[16];
        uint32_t index[4], function[18], call[5];
    } layout;
    enum { SIZES = 1, FILES = 6, INLINED = 9, CALL = offsetof(layout, call) };
    static const uint32_t functions[2][18] = {
        {0, 0, 0, 0, SIZES, FILES, SIZES, 3, 0, 4 << 24, 0, 0, INLINED, ~0U, ~0U, ~0U, CALL},
        {0, 0, 0, 0, SIZES, FILES, SIZES, 3, 0, 1, 4 << 24, 0, 0, INLINED, ~0U, ~0U, ~0U, CALL}};
    layout seed = {.magic = 0xfffffff0 + is_new,
                   .quantum = 1,
                   .pointer_size = 8,
                   .counts = {1, 1},
                   .offsets = {offsetof(layout, names), offsetof(layout, units),
                               offsetof(layout, files), offsetof(layout, runs),
                               offsetof(layout, index)},
                   .names = "outer\0inner",
                   .files = "a.go",
                   .runs = {0, 2, 4, 16, 28, 0, 2, 32, 0, 0, 16, 2, 16, 0},
                   .index = {0, sizeof seed.index, 32},
                   .call = {0, 6, 5, 6, 5}};
    memcpy(seed.function, functions[is_new], sizeof seed.function);
    const bks_span bytes = {(const uint8_t *)&seed, sizeof seed};
    inlined_lines = 0;
    fuzz_one(bytes);
    FUZZ_CHECK(inlined_lines);
    fuzz_add_seed(bytes);
}

void fuzz_make_seeds(void) {
    add_seed(false);
    add_seed(true);
}
