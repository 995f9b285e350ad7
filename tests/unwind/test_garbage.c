/* Whatever the registers hold, a walk of this process ends with a reason and no fault, and the fast
 * path agrees with the cursor. */
#include <backstair/unwind.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "os/self.h"
#include "support/unit.h"

enum { CAPACITY = 64 };

static void put(ucontext_t *context, unsigned slot, uint64_t value) {
    *(uint64_t *)bks_os_context_slot(context, slot) = value;
}

static const char *walk(uint64_t pc, uint64_t sp, uint64_t fp) {
    ucontext_t context = {0};
    put(&context, BKS_HOST_CPU.pc, pc);
    put(&context, BKS_HOST_CPU.sp, sp);
    put(&context, BKS_HOST_CPU.fp, fp);
    void *frames[CAPACITY];
    bks_stop stop;
    errno = EDOM;
    int count = bks_backtrace_from(&context, frames, CAPACITY, &stop);
    assert_int_equal(errno, EDOM);

    bks_cursor cursor;
    bks_cursor_init_context(&cursor, &context, 0);
    for (int i = 0; i < count; i++) {
        assert_int_equal((uintptr_t)frames[i], bks_cursor_pc(&cursor));
        assert_int_equal(bks_cursor_step(&cursor) == BKS_OK,
                         i + 1 < count || stop == BKS_STOP_FRAME_LIMIT);
    }
    if (stop != BKS_STOP_FRAME_LIMIT)
        assert_string_equal(bks_stop_name(stop),
                            bks_stop_name(bks_cursor_stop(&cursor, NULL, NULL)));

    bks_cursor_init_context(&cursor, &context, BKS_WALK_GUESS);
    for (int steps = 0; bks_cursor_step(&cursor) == BKS_OK; steps++)
        assert_true(steps < 10000);
    return bks_stop_name(stop);
}

__attribute__((noinline)) static uint64_t return_address(void) {
    return (uintptr_t)__builtin_return_address(0);
}

/* Returns a PC whose frame is found through the frame pointer. */
__attribute__((noinline)) static uint64_t pc_with_frame_pointer(size_t size) {
    volatile char *bytes = __builtin_alloca(size);
    uint64_t pc = return_address();
    bytes[0] = 0;
    return pc;
}

/* Wider than any frame of libc, or two walks could read a word that changes, such as the vDSO's. */
enum { FENCE = 1 << 20 };

static char *fenced_page(size_t page) {
    char *pages = mmap(NULL, page + 2UL * FENCE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_int_equal(mprotect(pages + FENCE, page, PROT_READ | PROT_WRITE), 0);
    return pages + FENCE;
}

TEST(frames_at_the_edge_of_memory) {
    size_t page = (size_t)getpagesize();
    char *stack = fenced_page(page);
    uint64_t low = (uintptr_t)stack;
    uint64_t pc = pc_with_frame_pointer(page / 256);
    for (int cached = 0; cached < 2; cached++) {
        assert_string_equal(walk(pc, low, low + 64), "null_return_address");
        assert_string_equal(walk(pc, low, low + page - 2), "unmapped_memory");
        assert_string_equal(walk(pc, low, low + page - 10), "unmapped_memory");
        assert_string_equal(walk(pc, low - page, low - 64), "unmapped_memory"); /* a guard page */
        assert_string_equal(walk(pc, low, 0), "unmapped_memory");
        assert_string_equal(walk(pc, low, UINT64_MAX - 15), "unmapped_memory");
        assert_string_equal(walk(8, low, low), "no_module");
    }
    munmap(stack - FENCE, page + 2UL * FENCE); /* a fiber's stack that was freed */
    assert_string_equal(walk(pc, low, low + 64), "unmapped_memory");
}

TEST(a_frame_that_points_to_itself) {
    uint64_t pc = pc_with_frame_pointer((size_t)getpagesize() / 256);
    uint64_t *frame = calloc(64, sizeof *frame);
    frame[8] = (uintptr_t)&frame[8];
    frame[9] = pc;
    assert_string_equal(walk(pc, (uintptr_t)frame, frame[8]), "bad_stack");
    free(frame);
}

/* Stacks of words that look as if they might be right, anywhere in libc and in this program. One
 * lies on the thread's own stack, fenced by zeros from the frames that change between two walks. */
TEST(random_stacks) {
    size_t page = (size_t)getpagesize();
    size_t size = page + 2UL * FENCE;
    char *own = memset(__builtin_alloca(size), 0, size);
    uint64_t *const stacks[] = {(uint64_t *)fenced_page(page), (uint64_t *)(own + FENCE)};
    const uint64_t origins[] = {(uintptr_t)qsort, (uintptr_t)walk, (uintptr_t)stacks[0],
                                (uintptr_t)stacks[1], 0};
    const uint64_t spreads[] = {100000, 20000, 2 * page, page, UINT64_MAX};
    uint64_t seed = 3;
    for (int round = 0; round < 3000; round++) {
        uint64_t *stack = stacks[round % 3 == 0];
        for (size_t i = 0; i < page / sizeof *stack; i++) {
            size_t kind = random_below(&seed, 10) % 7 % 5;
            stack[i] = origins[kind] + random_below(&seed, spreads[kind]);
        }
        uint64_t sp = round % 8 ? (uintptr_t)stack + 8 * random_below(&seed, page / 8) : stack[2];
        assert_string_not_equal(walk(stack[0], sp, stack[1]), "none");
    }
}

enum { SHARED_STACK = 1 << 20 };

static void walk_on_fiber(void) {
    void *frames[CAPACITY];
    (void)bks_backtrace(frames, CAPACITY);
}

static void *use_and_free_fiber(void *stack) {
    ucontext_t home;
    ucontext_t fiber;
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = SHARED_STACK};
    fiber.uc_link = &home;
    makecontext(&fiber, walk_on_fiber, 0);
    swapcontext(&home, &fiber);
    munmap(stack, SHARED_STACK);
    uint64_t sp = (uintptr_t)stack + SHARED_STACK - 256;
    return (void *)walk(pc_with_frame_pointer((size_t)getpagesize() / 256), sp, sp + 64);
}

TEST(a_freed_fiber_just_below_a_thread_without_a_guard_page) {
    char *stacks =
        mmap(NULL, 2 * SHARED_STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stacks + SHARED_STACK, SHARED_STACK);
    pthread_t thread;
    void *stop;
    assert_int_equal(pthread_create(&thread, &attributes, use_and_free_fiber, stacks), 0);
    pthread_join(thread, &stop);
    pthread_attr_destroy(&attributes);
    assert_string_equal(stop, "unmapped_memory");
}

TEST(a_full_buffer_is_reported) {
    void *all[CAPACITY];
    bks_stop stop;
    int depth = bks_backtrace_from(NULL, all, CAPACITY, &stop);
    for (int capacity = -1; capacity <= depth; capacity++) {
        void *frames[CAPACITY] = {0};
        int count = bks_backtrace_from(NULL, frames, capacity, &stop);
        assert_int_equal(count, capacity < 0 ? 0 : capacity);
        assert_null(frames[count]);
        assert_string_equal(bks_stop_name(stop), count < depth ? "frame_limit" : "end_of_stack");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_at_the_edge_of_memory),
        cmocka_unit_test(a_frame_that_points_to_itself), cmocka_unit_test(random_stacks),
        cmocka_unit_test(a_freed_fiber_just_below_a_thread_without_a_guard_page),
        cmocka_unit_test(a_full_buffer_is_reported)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
