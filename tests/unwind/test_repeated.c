/* bks_backtrace() reuses what it saw of the last stack. These stacks are made by hand and change a
 * little at a time, with all their old words left in place to mislead it. The judge is a walk that
 * remembers nothing. */
#include <backstair/backtrace.h>
#include <backstair/frame.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "os/self.h"
#include "support/unit.h"

enum { FUNCTIONS = 24, CODE_SIZE = 32, SITE = 24, WORDS = 8192, DEEPEST = 700, WALKS = 30000 };
enum { NOWHERE = 0x1000 };

/* The return address is the word below the CFA, and a saved frame pointer the one below that. */
typedef struct function {
    bks_region region;
    int32_t size;
    bool saves_fp, sets_fp;
} function;

typedef struct registers {
    uint64_t pc, sp, fp;
} registers;

typedef struct scene {
    _Alignas(16) uint64_t words[WORDS];
    registers frames[DEEPEST]; /* outermost first */
    size_t depth;
    function functions[FUNCTIONS];
    bks_jit *jit;
    uint64_t seed;
} scene;

static _Alignas(CODE_SIZE) uint8_t code[FUNCTIONS][CODE_SIZE]; /* it never runs */

static uint64_t *word_at(uint64_t address) { return (uint64_t *)address; }

static void define(scene *s, size_t index) {
    function *f = &s->functions[index];
    uint64_t kind = random_below(&s->seed, 4);
    *f = (function){.size = 16 * (int32_t)(1 + random_below(&s->seed, 3)),
                    .saves_fp = kind >= 2,
                    .sets_fp = kind == 3};
    bool is_x86 = BKS_HOST_CPU.arch == BKS_ARCH_X86_64;
    bks_frame_step steps[4] = {{4, BKS_FRAME_ALLOCATE, 0, f->size - (is_x86 ? 8 : 0)}};
    size_t count = 1;
    if (!is_x86)
        steps[count++] = (bks_frame_step){8, BKS_FRAME_SAVE, 30, f->size - 8};
    if (f->saves_fp)
        steps[count++] = (bks_frame_step){12, BKS_FRAME_SAVE, BKS_REGISTER_FP, f->size - 16};
    if (f->sets_fp)
        steps[count++] = (bks_frame_step){16, BKS_FRAME_SET_POINTER, BKS_REGISTER_FP, f->size - 16};
    const bks_frame_options options = {.size = sizeof options, .steps = steps, .step_count = count};
    bks_frame *frame;
    assert_ok(bks_frame_create(&options, &frame, NULL));
    const bks_description description = {.size = sizeof description, .frame = frame};
    assert_ok(bks_jit_adopt(s->jit, code[index], CODE_SIZE, &f->region, NULL));
    assert_ok(bks_jit_commit(s->jit, &f->region, &description, 1, NULL));
    bks_frame_destroy(frame);
}

static void call(scene *s) {
    const registers *caller = &s->frames[s->depth - 1];
    size_t index = random_below(&s->seed, FUNCTIONS);
    const function *f = &s->functions[index];
    uint64_t allocated = f->sets_fp ? 16 * random_below(&s->seed, 3) : 0;
    *word_at(caller->sp - 8) = caller->pc;
    if (f->saves_fp)
        *word_at(caller->sp - 16) = caller->fp;
    s->frames[s->depth++] =
        (registers){(uintptr_t)&code[index][SITE], caller->sp - (uint64_t)f->size - allocated,
                    f->sets_fp ? caller->sp - 16 : caller->fp};
}

/* Clears *is_whole where a frame pointer leads down or out of the stack, and stops there. */
static size_t judge(const scene *s, registers at, void **frames, bool *is_whole) {
    size_t count = 0;
    for (*is_whole = true; at.pc;) {
        frames[count++] = (void *)at.pc;
        if (at.pc - (uintptr_t)code >= sizeof code)
            break;
        const function *f = &s->functions[(at.pc - (uintptr_t)code) / CODE_SIZE];
        uint64_t cfa = f->sets_fp ? at.fp + 16 : at.sp + (uint64_t)f->size;
        if (!(*is_whole = cfa > at.sp && cfa <= (uintptr_t)(s->words + WORDS) && cfa % 16 == 0))
            break;
        at = (registers){*word_at(cfa - 8), cfa, f->saves_fp ? *word_at(cfa - 16) : at.fp};
    }
    return count;
}

/* Returns the number of frames. */
static size_t compare(scene *s, registers at) {
    static void *expected[WORDS];
    static void *found[WORDS];
    bool is_whole;
    size_t count = judge(s, at, expected, &is_whole);
    size_t capacity = random_below(&s->seed, 8) ? WORDS : 1 + random_below(&s->seed, count + 2);
    ucontext_t context = {0};
    *word_at(bks_os_context_slot(&context, BKS_HOST_CPU.pc)) = at.pc;
    *word_at(bks_os_context_slot(&context, BKS_HOST_CPU.sp)) = at.sp;
    *word_at(bks_os_context_slot(&context, BKS_HOST_CPU.fp)) = at.fp;
    bks_stop stop;
    size_t stored = (size_t)bks_backtrace_from(&context, found, (int)capacity, &stop);
    size_t wanted = count < capacity ? count : capacity;
    assert_true(is_whole ? stored == wanted : stored >= wanted);
    assert_memory_equal((void *)found, (void *)expected, wanted * sizeof *found);
    if (is_whole)
        assert_int_equal(stop == BKS_STOP_FRAME_LIMIT, count > capacity);
    return wanted;
}

/* Each of these leaves every return address where the last walk saw it. */
static void mislead(scene *s) {
    registers at = s->frames[s->depth - 1];
    const registers *victim = &s->frames[random_below(&s->seed, s->depth)];
    uint64_t other_fp = s->frames[random_below(&s->seed, s->depth)].fp;
    switch (random_below(&s->seed, 3)) {
    case 0: {
        uint64_t saved = *word_at(victim->sp - 16);
        *word_at(victim->sp - 16) = other_fp;
        compare(s, at);
        *word_at(victim->sp - 16) = saved;
        break;
    }
    case 1:
        at.fp = other_fp;
        compare(s, at);
        break;
    default: {
        size_t index = random_below(&s->seed, FUNCTIONS);
        assert_ok(bks_jit_retire(s->jit, &s->functions[index].region, 1, NULL));
        /* The next walk fills the cache, and the one after it could join the old stack. */
        define(s, index);
        compare(s, at);
        compare(s, at);
        s->depth = 1;
    }
    }
}

static void wander(size_t deepest, uint64_t outermost_pc, uint64_t seed) {
    scene s = {.depth = 1, .seed = seed};
    assert_ok(bks_jit_create(NULL, &s.jit, NULL));
    for (size_t i = 0; i < FUNCTIONS; i++)
        define(&s, i);
    s.frames[0] = (registers){outermost_pc, (uintptr_t)(s.words + WORDS), 0};
    for (size_t walk = 0; walk < WALKS * 8 / deepest + 1000; walk++) {
        size_t returns = random_below(&s.seed, random_below(&s.seed, 16) ? 6 : deepest);
        s.depth -= returns < s.depth ? returns : s.depth - 1;
        size_t goal = deepest - random_below(&s.seed, deepest / 2);
        while (s.depth < goal)
            call(&s);
        assert_true(compare(&s, s.frames[s.depth - 1]) <= s.depth);
        if (random_below(&s.seed, 8) == 0)
            mislead(&s);
    }
    bks_jit_destroy(s.jit);
}

TEST(shallow_stacks) { wander(12, NOWHERE, 1); }

TEST(usual_stacks) { wander(60, NOWHERE, 2); }

TEST(stacks_that_end_in_zero) { wander(20, 0, 3); }

TEST(stacks_deeper_than_is_kept) { wander(DEEPEST, NOWHERE, 4); }

__attribute__((noinline)) static int descend(int depth) {
    volatile char frame[200];
    static void *frames[WORDS];
    frame[0] = 0;
    return (depth ? descend(depth - 1) : bks_backtrace(frames, WORDS)) + frame[0];
}

/* As for a fiber whose stack is a local array. The array still holds the last trace's frames. */
__attribute__((noinline)) static int descend_past_guard(int depth) {
    size_t page = (size_t)getpagesize();
    char *guard = (char *)bks_align_up((uintptr_t)__builtin_alloca(3 * page), page);
    assert_int_equal(mprotect(guard, 2 * page, PROT_NONE), 0);
    int count = descend(depth);
    assert_int_equal(mprotect(guard, 2 * page, PROT_READ | PROT_WRITE), 0);
    return count;
}

TEST(a_guard_page_inside_a_live_frame) {
    for (int depth = 0; depth < 60; depth++) {
        int count = 0;
        for (int walk = 0; walk < 20; walk++)
            count = descend(200);
        assert_int_equal(descend_past_guard(depth), count - 200 + depth + 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shallow_stacks), cmocka_unit_test(usual_stacks),
        cmocka_unit_test(stacks_that_end_in_zero), cmocka_unit_test(stacks_deeper_than_is_kept),
        cmocka_unit_test(a_guard_page_inside_a_live_frame)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
