/* A region over an image's code takes the place of the image's table, whatever has been cached. */
#include <backstair/backtrace.h>
#include <backstair/frame.h>
#include <backstair/unwind.h>
#include <dlfcn.h>

#include "self/self.h"
#include "support/unit.h"

typedef void overlaid_function(void (*callee)(void));
overlaid_function in_program;

enum { CODE_SIZE = 5, DEPTH = 12, CUT_SHORT = DEPTH + 3, CAPACITY = 128 };

static int by_backtrace, by_cursor;

__attribute__((noinline)) static void descend(int depth) {
    if (depth) {
        descend(depth - 1);
    } else {
        void *frames[CAPACITY];
        by_backtrace = bks_backtrace(frames, CAPACITY);
        bks_cursor cursor;
        bks_cursor_init_here(&cursor, 0);
        for (by_cursor = 1; bks_cursor_step(&cursor) == BKS_OK;)
            by_cursor++;
    }
    __asm__ volatile("" ::: "memory");
}

static void look(void) {
    descend(DEPTH);
    __asm__ volatile("" ::: "memory");
}

/* The walks all start at one place, so that each can join the one before. */
static void check(overlaid_function *function) {
    enum { WALKS = 40 };
    bks_jit *jit;
    bks_frame *frame;
    const bks_frame_step steps[] = {{1, BKS_FRAME_PUSH, BKS_RBX, 0}};
    assert_ok(bks_jit_create(
        &(bks_jit_options){.size = sizeof(bks_jit_options), .suppress = BKS_PUBLISH_UNWINDER}, &jit,
        NULL));
    assert_ok(bks_frame_create(
        &(bks_frame_options){.size = sizeof(bks_frame_options), .steps = steps, .step_count = 1},
        &frame, NULL));
    const bks_description description = {.size = sizeof description, .frame = frame};
    bks_region region;
    for (int walk = 0; walk < 3 * WALKS; walk++) {
        if (walk == WALKS) {
            assert_ok(bks_jit_adopt(jit, (void *)function, CODE_SIZE, &region, NULL));
            assert_ok(bks_jit_commit(jit, &region, &description, 1, NULL));
        } else if (walk == 2 * WALKS) {
            assert_ok(bks_jit_retire(jit, &region, 1, NULL));
        }
        function(look);
        assert_int_equal(by_backtrace, by_cursor);
        assert_int_equal(by_backtrace > CUT_SHORT, walk / WALKS == 1);
    }
    bks_frame_destroy(frame);
    bks_jit_destroy(jit);
}

TEST(over_the_program) { check(in_program); }

TEST(over_a_library_that_can_be_unloaded) {
    void *library = dlopen(OVERLAID_LIBRARY, RTLD_NOW);
    assert_non_null(library);
    check((overlaid_function *)dlsym(library, "in_library"));
    dlclose(library);
}

TEST(a_region_in_the_programs_data_leaves_the_cache_alone) {
    static uint8_t buffer[16];
    bks_jit *jit;
    bks_region region;
    uint64_t overlays = bks_registry_count_changes().overlays;
    assert_ok(bks_jit_create(NULL, &jit, NULL));
    assert_ok(bks_jit_adopt(jit, buffer, sizeof buffer, &region, NULL));
    assert_ok(bks_jit_commit(jit, &region, NULL, 1, NULL));
    assert_int_equal(bks_registry_count_changes().overlays, overlays);
    bks_jit_destroy(jit);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(over_the_program), cmocka_unit_test(over_a_library_that_can_be_unloaded),
        cmocka_unit_test(a_region_in_the_programs_data_leaves_the_cache_alone)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
