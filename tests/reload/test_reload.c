#include <backstair/reload.h>
#include <backstair/unwind.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/arithmetic.h"
#include "support/unit.h"

typedef int function(int a, int b);

static int sum(int a, int b) { return a + b; }
static int product(int a, int b) { return a * b; }

static bks_jit *create_jit(bks_backing backing) {
    bks_jit *jit;
    assert_ok(bks_jit_create(
        &(bks_jit_options){.size = sizeof(bks_jit_options), .backing = backing}, &jit, NULL));
    return jit;
}

TEST(each_trampoline_goes_its_own_way) {
    enum { COUNT = 3000 };
    for (bks_backing backing = BKS_BACKING_DUAL; backing <= BKS_BACKING_PAGES; backing++) {
        bks_jit *jit = create_jit(backing);
        bks_trampolines *all;
        assert_status(bks_trampolines_create(jit, 0, &all, NULL), BKS_ERROR_ARGUMENT);
        assert_ok(bks_trampolines_create(jit, COUNT, &all, NULL));
        for (size_t i = 0; i < COUNT; i++)
            assert_null(bks_trampolines_redirect(all, i, i % 3 ? sum : product));
        for (size_t i = 0; i < COUNT; i++)
            assert_int_equal(((function *)bks_trampolines_address(all, i))(3, 4), i % 3 ? 7 : 12);
        assert_ptr_equal(bks_trampolines_redirect(all, 1, product), sum);
        assert_null(bks_trampolines_address(all, COUNT));
        assert_null(bks_trampolines_redirect(all, COUNT, sum));
        bks_trampolines_destroy(all);
        bks_jit_destroy(jit);
    }
}

TEST(a_walk_that_starts_in_one_finds_the_caller) {
    enum { X86_RSP = 7, X86_RIP = 16, ARM_LR = 30, ARM_SP = 31, ARM_PC = 32 };
    bks_jit *jit = create_jit(BKS_BACKING_DUAL);
    bks_trampolines *all;
    assert_ok(bks_trampolines_create(jit, 4, &all, NULL));
    const uint64_t stack[2] = {bks_address(sum) + 4};
    bool is_x86 = bks_target_arch(bks_target_self()) == BKS_ARCH_X86_64;
    bks_registers registers = {.known = UINT64_MAX >> (63 - (is_x86 ? X86_RIP : ARM_PC))};
    registers.value[is_x86 ? X86_RIP : ARM_PC] = bks_address(bks_trampolines_address(all, 3));
    registers.value[is_x86 ? X86_RSP : ARM_SP] = bks_address(stack);
    registers.value[ARM_LR] = stack[0];
    bks_cursor cursor;
    bks_cursor_init(&cursor, bks_target_self(), &registers, 0);
    assert_ok(bks_cursor_step(&cursor));
    assert_int_equal(bks_cursor_pc(&cursor), stack[0]);
    bks_trampolines_destroy(all);
    bks_jit_destroy(jit);
}

static atomic_int last_result;

static void *keep_calling(void *address) {
    int result;
    do
        atomic_store(&last_result, result = ((function *)address)(3, 4));
    while (result == 7);
    return NULL;
}

TEST(a_running_thread_is_redirected) {
    bks_jit *jit = create_jit(BKS_BACKING_PAGES);
    bks_trampolines *all;
    pthread_t thread;
    assert_ok(bks_trampolines_create(jit, 1, &all, NULL));
    bks_trampolines_redirect(all, 0, sum);
    assert_int_equal(pthread_create(&thread, NULL, keep_calling, bks_trampolines_address(all, 0)),
                     0);
    while (!atomic_load(&last_result))
        sched_yield();
    bks_trampolines_redirect(all, 0, product);
    pthread_join(thread, NULL);
    assert_int_equal(atomic_load(&last_result), 12);
    bks_trampolines_destroy(all);
    bks_jit_destroy(jit);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_trampoline_goes_its_own_way),
                                       cmocka_unit_test(a_walk_that_starts_in_one_finds_the_caller),
                                       cmocka_unit_test(a_running_thread_is_redirected)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
