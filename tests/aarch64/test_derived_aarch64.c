/* AArch64 code that is described by its bounds, by a promise or not at all. */
#include <backstair/jit.h>
#include <backstair/unwind.h>
#include <sys/mman.h>

#include "support/unit.h"

#define SHAPE(name, text)                                                                          \
    extern const char(name)[], name##_end[];                                                       \
    __asm__(".text; .balign 4; .globl " #name ", " #name "_end\n" #name ": " text "\n" #name       \
            "_end:")

SHAPE(low_record, "hint 25; stp x29, x30, [sp, -48]!; mov x29, sp; str x19, [sp, 16]; mov x19, 5;"
                  "blr x0; ldr x19, [sp, 16]; ldp x29, x30, [sp], 48; hint 29; ret");
SHAPE(no_record, "mov x12, 0x2340; movk x12, 1, lsl 16; sub sp, sp, x12; stp x30, x19, [sp, 16];"
                 "mov x19, 5; blr x0; ldp x30, x19, [sp, 16]; mov x12, 0x2340;"
                 "movk x12, 1, lsl 16; add sp, sp, x12; ret");
/* Calls x0 beneath a frame record of zeros, as musl calls main(). */
SHAPE(outermost, "stp x29, x30, [sp, -16]!; stp xzr, xzr, [sp, -16]!; mov x29, sp; blr x0;"
                 "adr x1, 1f; br x1; 1: add sp, sp, 16; ldp x29, x30, [sp], 16; ret");

enum { CAPACITY = 32 };
typedef void caller(void (*callback)(void));

static void *frames[CAPACITY];
static uint8_t flags[CAPACITY];
static int count;
static bks_stop stop;

static void take_trace(void) {
    count = bks_backtrace_guess(NULL, frames, flags, CAPACITY, &stop);
    __asm__ volatile("" ::: "memory");
}

/* Twice, since the second walk goes by the cache. */
__attribute__((noinline)) static void check_walk(void *code, uint8_t callers_flags) {
    for (int i = 0; i < 2; i++) {
        ((caller *)code)(take_trace);
        assert_int_equal(stop, BKS_STOP_END_OF_STACK);
        assert_int_equal(flags[1], BKS_BACKTRACE_JIT);
        assert_int_equal(flags[2], callers_flags);
        assert_ptr_equal(frames[3], __builtin_return_address(0));
    }
}

static void check_shape(const char *start, const char *end, uint32_t region_flags) {
    size_t size = (size_t)(end - start);
    char *code =
        mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, start, size);
    __builtin___clear_cache(code, code + size);
    check_walk(code, BKS_BACKTRACE_GUESSED);

    const bks_description about = {.size = sizeof about, .flags = region_flags};
    bks_jit *jit;
    bks_region region;
    assert_ok(bks_jit_create(NULL, &jit, NULL));
    assert_ok(bks_jit_adopt(jit, code, size, &region, NULL));
    assert_ok(bks_jit_commit(jit, &region, &about, 1, NULL));
    check_walk(code, 0);
    bks_jit_destroy(jit);
}

TEST(a_signed_record_low_in_its_frame) {
    check_shape(low_record, low_record_end, BKS_REGION_DERIVE_FRAMES);
    check_shape(low_record, low_record_end, BKS_REGION_FRAME_POINTERS);
}

TEST(a_large_frame_with_no_record) {
    check_shape(no_record, no_record_end, BKS_REGION_DERIVE_FRAMES);
}

TEST(a_record_of_zeros_ends_the_stack) {
    ((caller *)(const void *)outermost)(take_trace);
    assert_int_equal(stop, BKS_STOP_END_OF_STACK);
    assert_int_equal(count, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_signed_record_low_in_its_frame),
                                       cmocka_unit_test(a_large_frame_with_no_record),
                                       cmocka_unit_test(a_record_of_zeros_ends_the_stack)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
