/* The list of warnings: its order, its limits, and what it says when it loses some. */
#include "base/warnings.h"
#include "support/faults.h"
#include "support/unit.h"

TEST(each_is_said_once_and_in_order) {
    bks_warnings list = {0};
    assert_null(bks_warning_at(&list, 0));
    for (int i = 0; i < 6; i++)
        bks_warn(&list, "%s %d", "100%s", 2 - i % 3);
    assert_int_equal(bks_warnings_count(&list), 3);
    assert_string_equal(bks_warning_at(&list, 0), "100%s 2");
    assert_string_equal(bks_warning_at(&list, 2), "100%s 0");
    assert_null(bks_warning_at(&list, 3));
    assert_null(bks_warning_at(&list, SIZE_MAX));
    bks_warnings_deinit(&list);
    assert_null(bks_warning_at(&list, 0));
}

TEST(a_long_one_is_cut) {
    bks_warnings list = {0};
    bks_warn(&list, "start%100000s", "end");
    assert_in_range(strlen(bks_warning_at(&list, 0)), 256, 4096);
    assert_memory_equal(bks_warning_at(&list, 0), "start ", 6);
    bks_warnings_deinit(&list);
}

TEST(a_full_list_ends_by_saying_so_and_its_texts_never_move) {
    bks_warnings list = {0};
    bks_warn(&list, "number 0");
    const char *first = bks_warning_at(&list, 0);
    for (int i = 1; i < BKS_MAX_WARNINGS; i++)
        bks_warn(&list, "number %d", i);
    assert_null(bks_warning_at(&list, BKS_MAX_WARNINGS));
    for (int i = 0; i < 10; i++)
        bks_warn(&list, "extra %d", i);
    assert_ptr_equal(bks_warning_at(&list, 0), first);
    assert_mentions(bks_warning_at(&list, BKS_MAX_WARNINGS - 1), "number");
    assert_mentions(bks_warning_at(&list, BKS_MAX_WARNINGS), "left out");
    assert_null(bks_warning_at(&list, BKS_MAX_WARNINGS + 1));
    bks_warnings_deinit(&list);
}

TEST(a_repeat_loses_nothing_from_a_list_that_is_just_full) {
    bks_warnings list = {0};
    for (int i = 0; i <= BKS_MAX_WARNINGS; i++)
        bks_warn(&list, "number %d", i % BKS_MAX_WARNINGS);
    assert_null(bks_warning_at(&list, BKS_MAX_WARNINGS));
    bks_warnings_deinit(&list);
}

TEST(one_that_was_taken_back_can_be_said_again) {
    bks_warnings list = {0};
    bks_warn(&list, "kept");
    bks_warn(&list, "taken back");
    bks_warnings_keep(&list, 5);
    assert_int_equal(bks_warnings_count(&list), 2);
    bks_warnings_keep(&list, 1);
    assert_string_equal(bks_warning_at(&list, 0), "kept");
    assert_null(bks_warning_at(&list, 1));
    bks_warn(&list, "taken back");
    assert_string_equal(bks_warning_at(&list, 1), "taken back");
    bks_warnings_deinit(&list);
}

TEST(a_list_that_ran_out_of_memory_ends_by_saying_so) {
    enum { COUNT = 40 };
    long position = 0;
    for (bool failed = true; failed; position++) {
        bks_warnings list = {0};
        faults_arm(FAULT_MEMORY, position, false);
        for (int i = 0; i < COUNT; i++)
            bks_warn(&list, "%d", i);
        failed = faults_disarm();
        size_t kept = bks_warnings_count(&list);
        assert_int_equal(kept < COUNT, failed);
        for (size_t i = 0; i < kept; i++) {
            char text[32];
            (void)snprintf(text, sizeof text, "%zu", i);
            assert_string_equal(bks_warning_at(&list, i), text);
        }
        if (failed)
            assert_mentions(bks_warning_at(&list, kept), "out of memory");
        assert_null(bks_warning_at(&list, kept + failed));
        bks_warnings_deinit(&list);
    }
    assert_true(position > COUNT);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_is_said_once_and_in_order),
        cmocka_unit_test(a_long_one_is_cut),
        cmocka_unit_test(a_full_list_ends_by_saying_so_and_its_texts_never_move),
        cmocka_unit_test(a_repeat_loses_nothing_from_a_list_that_is_just_full),
        cmocka_unit_test(one_that_was_taken_back_can_be_said_again),
        cmocka_unit_test(a_list_that_ran_out_of_memory_ends_by_saying_so),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
