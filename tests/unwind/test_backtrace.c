/* bks_backtrace() against libgcc's unwinder, through libc and signal frames. */
#include <backstair/backtrace.h>
#include <signal.h>
#include <stdlib.h>
#include <unwind.h>

#include "support/unit.h"

enum { CAPACITY = 128 };

typedef struct trace {
    void *frames[CAPACITY];
    int count;
} trace;

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *argument) {
    trace *t = argument;
    if (_Unwind_GetIP(context))
        t->frames[t->count++] = (void *)_Unwind_GetIP(context);
    return _URC_NO_REASON;
}

static volatile int comparisons;

__attribute__((noinline)) static void compare_with_libgcc(void) {
    trace theirs = {0};
    _Unwind_Backtrace(add_frame, &theirs);
    /* The second walk finds its rules in the cache. */
    for (int round = 0; round < 2; round++) {
        trace ours;
        bks_stop stop;
        ours.count = bks_backtrace_from(NULL, ours.frames, CAPACITY, &stop);
        assert_string_equal(bks_stop_name(stop), "end_of_stack");
        assert_int_equal(ours.count, theirs.count);
        assert_memory_equal(ours.frames + 1, theirs.frames + 1, (ours.count - 1) * sizeof(void *));
    }
    comparisons++;
}

static int compare_ints(const void *a, const void *b) {
    compare_with_libgcc();
    return *(const int *)a - *(const int *)b;
}

TEST(walks_through_qsort) {
    int values[] = {4, 2, 5, 1, 3};
    comparisons = 0;
    qsort(values, 5, sizeof *values, compare_ints);
    assert_true(comparisons >= 4);
}

static void on_signal(int number) {
    (void)number;
    compare_with_libgcc();
}

TEST(walks_through_a_signal_frame) {
    struct sigaction action = {.sa_handler = on_signal};
    sigaction(SIGUSR1, &action, NULL);
    comparisons = 0;
    (void)raise(SIGUSR1);
    assert_int_equal(comparisons, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(walks_through_qsort),
                                       cmocka_unit_test(walks_through_a_signal_frame)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
