/* Replacing a signed return address. The CPU is the judge: it faults on a wrong signature. */
#include <alloca.h>
#include <backstair/unwind.h>
#include <execinfo.h>
#include <sys/auxv.h>

#include "support/unit.h"
#include "unwind/walker.h"

/* A signature has 7 bits here. In this many, some are zero, and some are the same for both keys. */
enum { DEPTHS = 1500, STACK_ALIGNMENT = 16, CAPACITY = 32 };

typedef void function(void);
extern function no_key, a_key, b_key, no_key_without_table, a_key_without_table,
    b_key_without_table, usual_return, detour;
int took_detour(function *caller, function *callee);

static bks_status status;
static bks_target *target;

static void redirect(void) {
    bks_cursor cursor;
    bks_cursor_init_here(&cursor, BKS_WALK_GUESS);
    while (bks_cursor_pc(&cursor) != (uintptr_t)usual_return)
        assert_ok(bks_cursor_step(&cursor));
    bks_walker_of(&cursor)->target = target;
    status = bks_cursor_set(&cursor, BKS_REGISTER_PC, (uintptr_t)detour);
    assert_int_equal(bks_cursor_pc(&cursor), (uintptr_t)(status == BKS_OK ? detour : usual_return));
}

__attribute__((noinline)) static int at_depth(function *caller, size_t depth) {
    __asm__ volatile("" : : "r"(alloca(depth * STACK_ALIGNMENT)));
    int taken = took_detour(caller, redirect);
    assert_status(status, taken ? BKS_OK : BKS_ERROR_UNSUPPORTED);
    return taken;
}

static int detours(bks_target *through, function *caller) {
    int count = 0;
    target = through;
    for (size_t depth = 0; depth < DEPTHS; depth++)
        count += at_depth(caller, depth);
    return count;
}

TEST(the_table_names_the_key) {
    assert_int_equal(detours(bks_target_self(), no_key), DEPTHS);
    assert_int_equal(detours(bks_target_self(), a_key), DEPTHS);
    assert_int_equal(detours(bks_target_self(), b_key), DEPTHS);
}

TEST(without_a_table_the_key_is_unknown) {
    function *const callers[] = {no_key_without_table, a_key_without_table, b_key_without_table};
    bool can_sign = getauxval(AT_HWCAP) & HWCAP_PACA;
    for (size_t i = 0; i < BKS_COUNT(callers); i++)
        assert_int_equal(detours(bks_target_self(), callers[i]), can_sign ? 0 : DEPTHS);
}

static void *outer[CAPACITY];
static int outer_count;

static void guess_outward(void) {
    bks_cursor cursor;
    bks_cursor_init_here(&cursor, BKS_WALK_GUESS);
    while (bks_cursor_pc(&cursor) != (uintptr_t)usual_return)
        assert_ok(bks_cursor_step(&cursor));
    assert_true(bks_cursor_guessed(&cursor));
    assert_ok(bks_cursor_step(&cursor));
    for (int i = 1; i < outer_count; i++) {
        assert_ok(bks_cursor_step(&cursor));
        assert_int_equal(bks_cursor_pc(&cursor), (uintptr_t)outer[i]);
    }
}

/* The table of took_detour() counts from the SP, of which its callee's record says nothing. */
TEST(tables_take_over_after_a_record_at_the_bottom_of_its_frame) {
    outer_count = backtrace(outer, CAPACITY);
    assert_in_range(outer_count, 3, CAPACITY - 1);
    assert_false(took_detour(a_key_without_table, guess_outward));
}

TEST(another_process_has_keys_that_we_lack) {
    bks_target other = *bks_target_self();
    other.is_self = false;
    assert_int_equal(detours(&other, no_key), DEPTHS);
    assert_int_equal(detours(&other, a_key), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_table_names_the_key),
        cmocka_unit_test(without_a_table_the_key_is_unknown),
        cmocka_unit_test(tables_take_over_after_a_record_at_the_bottom_of_its_frame),
        cmocka_unit_test(another_process_has_keys_that_we_lack)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
