/* Roots in records that LLVM seldom writes. */
#include <backstair/roots.h>

#include "jit/mapped_regions.h"
#include "os/self.h"

enum { WORDS = 600, PAIRS = 200 };
static void *stack[WORDS];

static void *shift(void *context, void *object) {
    (void)context;
    return (char *)object + 4096;
}

static bks_status move_one_frame(void *count, const bks_root_frame *frame) {
    *(size_t *)count = frame->root_count;
    bks_roots_relocate(frame, shift, NULL);
    return BKS_END;
}

/* Scans a frame at `stack`, in which only the SP and, as a bare value, register 3 are known. */
static bks_status scan_pairs(const bks_raw_location *pairs, size_t count, size_t *roots,
                             bks_error *error) {
    bks_raw_location locations[3 + 2 * PAIRS] = {{.kind = 4}, {.kind = 4}, {.kind = 4}};
    memcpy(locations + 3, pairs, 2 * count * sizeof *pairs);
    const built_record record = {1, 8, (uint16_t)(3 + 2 * count), 0, locations, NULL};
    bks_jit *jit;
    bks_region region;
    assert_ok(bks_jit_create(NULL, &jit, NULL));
    assert_ok(commit_records(jit, 0, &record, 1, &region));
    bks_cursor cursor;
    assert_ok(bks_cursor_init_saved(&cursor, code[0] + 8, stack, NULL, 0));
    assert_ok(bks_cursor_set(&cursor, 3, 1));
    bks_status status = bks_roots_scan(&cursor, NULL, move_one_frame, roots, error);
    bks_jit_destroy(jit);
    return status;
}

static bks_raw_location spilled(size_t word, uint16_t size) {
    return (bks_raw_location){3, 0, size, BKS_HOST_CPU.sp, 0, (int32_t)(8 * word)};
}

TEST(a_frame_may_have_any_number_of_roots) {
    bks_raw_location pairs[2 * PAIRS];
    for (size_t i = 0; i < PAIRS; i++) {
        pairs[2 * i] = spilled(0, 8);
        pairs[2 * i + 1] = spilled(i, (uint16_t)(i + 1 < PAIRS ? 8 : 8 * (WORDS - i)));
    }
    for (size_t i = 0; i < WORDS; i++)
        stack[i] = bks_pointer(0x10000 + i);
    size_t roots;
    assert_status(scan_pairs(pairs, PAIRS, &roots, NULL), BKS_END);
    assert_int_equal(roots, WORDS);
    for (size_t i = 0; i < WORDS; i++)
        assert_int_equal(bks_address(stack[i]), 0x11000 + i);
}

TEST(a_root_that_cannot_be_written_is_an_error) {
    const struct {
        bks_raw_location derived;
        bks_status status;
        const char *words;
    } cases[] = {{{1, 0, 8, 3, 0, 0}, BKS_ERROR_UNAVAILABLE, "bks_cursor_capture"},
                 {{1, 0, 8, 0, 0, 0}, BKS_ERROR_UNAVAILABLE, "lost"},
                 {spilled(2, 4), BKS_ERROR_UNSUPPORTED, "64-bit"},
                 {spilled(2, 24), BKS_ERROR_MALFORMED, "lanes"}};
    for (size_t i = 0; i < BKS_COUNT(cases); i++) {
        size_t roots = 0;
        bks_error error;
        assert_status(
            scan_pairs((bks_raw_location[]){spilled(0, 16), cases[i].derived}, 1, &roots, &error),
            cases[i].status);
        assert_mentions(error.message, cases[i].words);
        assert_int_equal(roots, 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_frame_may_have_any_number_of_roots),
        cmocka_unit_test(a_root_that_cannot_be_written_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
