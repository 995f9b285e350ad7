/* Code that is described by its bounds, by a promise, by steps or not at all, walked from this
 * process at each of its instructions. */
#include <backstair/crash.h>
#include <backstair/frame.h>
#include <backstair/unwind.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "support/unit.h"
#include "unwind/guess_cache.h"

typedef struct shape {
    const char *name;
    const uint8_t *code, *end;
    long is_chained;
} shape;

extern const shape shapes[], odd_shapes[];
extern char stepped_return[];
void call_stepped(void *code);

enum { CAPACITY = 24, TRAP_FLAG = 0x100, PAGE = 4096, R15 = 15, PAINT = 0xa5 };
enum { GUESSING_STACK_BUDGET = 10 << 10 };

static struct run {
    uint8_t *code;
    size_t size;
    bool guesses, has_begun, may_stop;
    int steps, wrong;
    size_t first_wrong;
    char *handler_sp;
} run;

static bool is_ours(const void *pc) { return (size_t)((const uint8_t *)pc - run.code) <= run.size; }

static bool has_callers_registers(const ucontext_t *context) {
    bks_cursor cursor;
    bks_cursor_init_context(&cursor, context, run.guesses ? BKS_WALK_GUESS : 0);
    while (bks_cursor_pc(&cursor) != (uintptr_t)stepped_return)
        if (bks_cursor_step(&cursor) != BKS_OK)
            return false;
    if (bks_cursor_method(&cursor) == BKS_METHOD_SCAN) /* which must not claim to know them */
        return bks_cursor_get(&cursor, BKS_RBX, &(uint64_t){0}) == BKS_ERROR_UNAVAILABLE;
    uint64_t rbx = 0, r15 = 0, rbp = 0;
    (void)bks_cursor_get(&cursor, BKS_RBX, &rbx);
    (void)bks_cursor_get(&cursor, R15, &r15);
    (void)bks_cursor_get(&cursor, BKS_RBP, &rbp);
    return rbx == 0x3b && r15 == 0x15 && rbp == bks_cursor_sp(&cursor);
}

static bool stops_in_our_code(const ucontext_t *context) {
    void *frames[CAPACITY];
    bks_stop stop;
    int count = bks_backtrace_from(context, frames, CAPACITY, &stop);
    return count <= 2 && is_ours(frames[count - 1]) && stop == BKS_STOP_NO_TABLE;
}

/* Perhaps the callback, then up to three frames of our code, and then its caller. */
static bool is_right(const ucontext_t *context) {
    void *frames[CAPACITY], *strict[CAPACITY];
    uint8_t flags[CAPACITY];
    bks_stop stop, strict_stop;
    int count = bks_backtrace_guess(context, frames, flags, CAPACITY, &stop);
    int strict_count = bks_backtrace_from(context, strict, CAPACITY, &strict_stop);
    int at = !is_ours(frames[0]);
    bool has_flags = flags[0] == (BKS_BACKTRACE_INTERRUPTED | (at ? 0 : BKS_BACKTRACE_JIT));
    for (; at < count && is_ours(frames[at]); at++)
        has_flags &= (flags[at] & BKS_BACKTRACE_JIT) != 0;
    if (stop != BKS_STOP_END_OF_STACK || at > 3 || frames[at] != stepped_return || !has_flags)
        return false;
    bool is_all_ours = !is_ours(frames[at - 1]); /* the callback was called last */
    if (run.guesses && !is_all_ours)
        return flags[at] == BKS_BACKTRACE_GUESSED && strict_stop == BKS_STOP_NO_MODULE;
    return !flags[at] && strict_count == count && !memcmp(strict, frames, sizeof *frames * count);
}

static void on_step(int number, siginfo_t *info, void *untyped) {
    (void)number, (void)info;
    ucontext_t *context = untyped;
    uint8_t *pc = (uint8_t *)context->uc_mcontext.gregs[REG_RIP];
    run.handler_sp = __builtin_frame_address(0);
    run.has_begun |= is_ours(pc);
    if (pc == (uint8_t *)stepped_return) {
        context->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
    } else if (run.has_begun) {
        run.steps++;
        if (run.may_stop && stops_in_our_code(context))
            return;
        if (!(is_right(context) && has_callers_registers(context)) && !run.wrong++)
            run.first_wrong = (size_t)(pc - run.code);
    }
}

static char signal_stack[1 << 17];
static char diagnostics[1024];

/* Twice, since the second run goes by the cache. Returns how many steps went wrong. */
static int step_through(void *code, size_t size, bool guesses) {
    run = (struct run){.code = code, .size = size, .guesses = guesses, .may_stop = *diagnostics};
    for (int i = 0; i < 2; i++) {
        run.has_begun = false;
        call_stepped(code);
    }
    assert_true(run.steps > 4);
    return run.wrong;
}

static void note(void *context, const char *message) {
    (void)context;
    (void)snprintf(diagnostics, sizeof diagnostics, "%s", message);
}

static bks_jit *jit;

static void *commit(const void *code, size_t size, bks_description description) {
    bks_region region;
    description.size = sizeof description;
    diagnostics[0] = 0;
    assert_ok(bks_jit_reserve(jit, &(bks_layout){.code_size = size}, &region, NULL));
    memcpy(region.code.write, code, size);
    assert_ok(bks_jit_commit(jit, &region, &description, 1, NULL));
    return region.code.address;
}

static void check_committed(const shape *s, uint32_t flags) {
    size_t size = (size_t)(s->end - s->code);
    void *code = commit(s->code, size, (bks_description){.flags = flags});
    assert_int_equal(*diagnostics != 0, s >= odd_shapes);
    if (step_through(code, size, false))
        fail_msg("%s is wrong at +%zu", s->name, run.first_wrong);
}

TEST(frames_are_derived_at_the_commit) {
    for (const shape *s = shapes; s->name; s++)
        check_committed(s, BKS_REGION_DERIVE_FRAMES);
    size_t size = (size_t)(shapes->end - shapes->code);
    void *bare = commit(shapes->code, size, (bks_description){0});
    diagnostics[0] = 0;
    assert_true(step_through(bare, size, false));
}

TEST(odd_code_gets_no_table_rather_than_a_wrong_one) {
    for (const shape *s = odd_shapes; s->name; s++)
        check_committed(s, BKS_REGION_DERIVE_FRAMES);
    diagnostics[0] = 0;
}

TEST(promised_frame_pointers_hold_in_prologues_and_epilogues) {
    for (const shape *s = shapes; s->name; s++)
        if (s->is_chained)
            check_committed(s, BKS_REGION_FRAME_POINTERS);
}

static uint8_t *map_code(void) {
    uint8_t *page =
        mmap(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(page != MAP_FAILED);
    return page + 64;
}

static ucontext_t context_at(const void *pc, void **stack) {
    ucontext_t context = {0};
    context.uc_mcontext.gregs[REG_RIP] = (greg_t)pc;
    context.uc_mcontext.gregs[REG_RSP] = (greg_t)stack;
    return context;
}

TEST(promised_code_may_be_written_after_the_commit) {
    uint8_t *code = map_code();
    size_t size = (size_t)(shapes->end - shapes->code);
    const bks_description about = {.size = sizeof about, .flags = BKS_REGION_FRAME_POINTERS};
    bks_region region;
    assert_ok(bks_jit_adopt(jit, code, size, &region, NULL));
    assert_ok(bks_jit_commit(jit, &region, &about, 1, NULL));
    memcpy(code, shapes->code, size);
    void *frames[CAPACITY];
    /* At the entry, with nothing but a return address on the stack. */
    void *stack[8] = {stepped_return};
    const ucontext_t context = context_at(code, stack);
    assert_true(bks_backtrace_from(&context, frames, 2, NULL) == 2 && frames[1] == stepped_return);
}

/* All run at one address, where each one's guesses must not outlive it. */
TEST(code_that_nobody_described_is_guessed) {
    uint8_t *code = map_code();
    memset(signal_stack, PAINT, sizeof signal_stack);
    for (const shape *s = shapes; s->name; s++) {
        size_t size = (size_t)(s->end - s->code);
        memset(code, 0xcc, PAGE / 2);
        memcpy(code, s->code, size);
        if (step_through(code, size, true))
            fail_msg("%s is wrong at +%zu", s->name, run.first_wrong);
    }
#if !defined(__SANITIZE_ADDRESS__) && !defined(__clang__)
    const char *lowest = signal_stack;
    while (*lowest == (char)PAINT)
        lowest++;
    assert_in_range(run.handler_sp - lowest, 0, GUESSING_STACK_BUDGET);
#endif
}

TEST(a_guess_that_loses_some_registers_is_cached) {
    /* xor %ebx, %ebx; pop %r15; ret */
    static const uint8_t code[] = {0x31, 0xdb, 0x41, 0x5f, 0xc3};
    void *stack[8] = {(void *)0x15, stepped_return};
    ucontext_t context = context_at(memcpy(map_code(), code, sizeof code), stack);
    context.uc_mcontext.gregs[REG_R14] = 0x14;
    for (int is_cached = 0; is_cached < 2; is_cached++) {
        bks_cursor cursor;
        uint64_t value;
        assert_ok(bks_cursor_init_context(&cursor, &context, BKS_WALK_GUESS));
        assert_int_equal(bks_walker_step_by_guess(bks_walker_of(&cursor)), is_cached);
        if (!is_cached)
            assert_ok(bks_cursor_step(&cursor));
        assert_status(bks_cursor_get(&cursor, BKS_RBX, &value), BKS_ERROR_UNAVAILABLE);
        assert_true(bks_cursor_get(&cursor, R15, &value) == BKS_OK && value == 0x15);
        assert_true(bks_cursor_get(&cursor, R15 - 1, &value) == BKS_OK && value == 0x14);
    }
}

TEST(a_cached_guess_does_not_cost_a_register_that_a_table_needs) {
    /* call *%rdi; pop %rbx; add $0x100, %rsp; ret: too far down for a cached rule */
    static const uint8_t inner[] = {0xff, 0xd7, 0x5b, 0x48, 0x81, 0xc4, 0, 1, 0, 0, 0xc3};
    /* push %rbx; mov %rsp, %rbx; and $-64, %rsp; call *%rdi; mov %rbx, %rsp; pop %rbx; ret */
    static const uint8_t outer[] = {0x53, 0x48, 0x89, 0xe3, 0x48, 0x83, 0xe4, 0xc0,
                                    0xff, 0xd7, 0x48, 0x89, 0xdc, 0x5b, 0xc3};
    uint8_t *bare = memcpy(map_code(), inner, sizeof inner);
    uint8_t *tabled =
        commit(outer, sizeof outer, (bks_description){.flags = BKS_REGION_DERIVE_FRAMES});
    void *stack[48] = {bare + 2, &stack[40], [34] = tabled + 10, [41] = stepped_return};
    const ucontext_t context = context_at(bare + sizeof inner - 1, stack);
    for (int i = 0; i < 3; i++) {
        void *frames[4];
        assert_int_equal(bks_backtrace_guess(&context, frames, NULL, 4, NULL), 4);
        assert_ptr_equal(frames[3], stepped_return);
    }
}

static int crash_log;

static void print_stack(void) {
    const bks_crash_options options = {.size = sizeof options, .descriptor = crash_log};
    bks_crash_print_stack(NULL, &options);
}

TEST(the_crash_handler_crosses_code_without_a_frame_pointer) {
    /* push %rbp; xor %ebp, %ebp; call *%rdi; pop %rbp; ret */
    static const uint8_t code[] = {0x55, 0x31, 0xed, 0xff, 0xd7, 0x5d, 0xc3};
    crash_log = memfd_create("log", 0);
    ((void (*)(void (*)(void)))memcpy(map_code(), code, sizeof code))(print_stack);
    char text[4096] = "";
    assert_true(pread(crash_log, text, sizeof text - 1, 0) > 0);
    assert_mentions(text, __func__);
    assert_mentions(text, "[guessed]");
}

TEST(steps_describe_a_popped_return_address) {
    /* pop %rdx; inc %eax; push %rdx; ret */
    static const uint8_t code[] = {0x5a, 0xff, 0xc0, 0x52, 0xc3};
    static const bks_frame_step steps[] = {{1, BKS_FRAME_MOVE_RETURN, BKS_RDX, 0},
                                           {1, BKS_FRAME_FREE, 0, 8},
                                           {4, BKS_FRAME_ALLOCATE, 0, 8},
                                           {4, BKS_FRAME_MOVE_RETURN, BKS_REGISTER_SP, 0}};
    bks_frame_options options = {.size = sizeof options, .steps = steps, .step_count = 4};
    bks_frame *frame;
    assert_ok(bks_frame_create(&options, &frame, NULL));
    void *committed = commit(code, sizeof code, (bks_description){.frame = frame});
    bks_frame_destroy(frame);
    assert_int_equal(step_through(committed, sizeof code, false), 0);
    options.steps++, options.step_count--;
    assert_status(bks_frame_create(&options, &frame, NULL), BKS_ERROR_ARGUMENT);
}

TEST(what_cannot_be_derived_is_named) {
    /* push %rbx; mov %rsi, %rsp; ret, and then push %rax; ret */
    static const uint8_t code[] = {0x53, 0x48, 0x89, 0xf4, 0xc3, 0x50, 0xc3};
    const bks_function functions[] = {{"switches", 0, 5, NULL}, {"unbalanced", 5, 2, NULL}};
    bks_description about = {
        .flags = BKS_REGION_DERIVE_FRAMES, .functions = functions, .function_count = 1};
    uint8_t *at = commit(code, sizeof code, about);
    assert_mentions(diagnostics, "switches cannot be derived at offset 4");
    bks_procedure procedure = {.size = sizeof procedure};
    assert_ok(bks_target_find_procedure(bks_target_self(), (uintptr_t)at + 1, &procedure));
    assert_status(bks_target_find_procedure(bks_target_self(), (uintptr_t)at + 4, &procedure),
                  BKS_ERROR_NOT_FOUND);
    about.functions++;
    (void)commit(code, sizeof code, about);
    assert_mentions(diagnostics, "unbalanced cannot be derived at offset 0");
}

TEST(random_bytes_give_a_stop_or_a_marked_guess) {
    uint64_t *code = (uint64_t *)map_code();
    uint64_t seed = 15, stack[64];
    for (int round = 0; round < 100; round++) {
        for (size_t i = 0; i < 64; i++) {
            code[i] = random_next(&seed);
            stack[i] = (uintptr_t)code + random_below(&seed, 512);
        }
        (void)commit(code, 512, (bks_description){.flags = 1 + (uint32_t)round % 3});
        ucontext_t context = {0};
        context.uc_mcontext.gregs[REG_RIP] = (greg_t)stack[63];
        context.uc_mcontext.gregs[REG_RSP] = context.uc_mcontext.gregs[REG_RBP] = (greg_t)stack;
        void *frames[4];
        uint8_t flags[4];
        int count = bks_backtrace_guess(&context, frames, flags, 4, NULL);
        assert_true(count == 1 || (flags[1] & BKS_BACKTRACE_GUESSED));
    }
}

/* Such code seems to pop a word and return to itself, however high the SP gets. */
TEST(a_guess_does_not_use_one_return_address_twice) {
    enum { CALL_SIZE = 2 };
    static const uint8_t codes[][8] = {
        {0xff, 0xd0, 0x58, 0x55, 0xc3},                    /* call rax; pop rax; push rbp; ret */
        {0xff, 0xd0, 0x58, 0x48, 0x8b, 0x03, 0x50, 0xc3}}; /* ... mov rax, [rbx]; push rax; ret */
    for (size_t i = 0; i < BKS_COUNT(codes); i++) {
        uint8_t *code = map_code();
        memcpy(code, codes[i], sizeof codes[i]);
        greg_t stack[CAPACITY] = {0}, pc = (greg_t)code + CALL_SIZE;
        ucontext_t context = {0};
        context.uc_mcontext.gregs[REG_RIP] = context.uc_mcontext.gregs[REG_RBP] = pc;
        context.uc_mcontext.gregs[REG_RBX] = (greg_t)&pc;
        context.uc_mcontext.gregs[REG_RSP] = (greg_t)stack;
        void *frames[CAPACITY];
        bks_stop stop;
        assert_int_equal(bks_backtrace_guess(&context, frames, NULL, CAPACITY, &stop), 2);
        assert_string_equal(bks_stop_name(stop), "bad_stack");
    }
}

int main(void) {
    const bks_jit_options options = {.size = sizeof options, .diagnostic = note};
    if (bks_jit_create(&options, &jit, NULL) != BKS_OK)
        return 1;
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    sigaction(SIGTRAP,
              &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO | SA_ONSTACK},
              NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_are_derived_at_the_commit),
        cmocka_unit_test(odd_code_gets_no_table_rather_than_a_wrong_one),
        cmocka_unit_test(promised_frame_pointers_hold_in_prologues_and_epilogues),
        cmocka_unit_test(promised_code_may_be_written_after_the_commit),
        cmocka_unit_test(code_that_nobody_described_is_guessed),
        cmocka_unit_test(a_guess_that_loses_some_registers_is_cached),
        cmocka_unit_test(a_cached_guess_does_not_cost_a_register_that_a_table_needs),
        cmocka_unit_test(the_crash_handler_crosses_code_without_a_frame_pointer),
        cmocka_unit_test(steps_describe_a_popped_return_address),
        cmocka_unit_test(what_cannot_be_derived_is_named),
        cmocka_unit_test(a_guess_does_not_use_one_return_address_twice),
        cmocka_unit_test(random_bytes_give_a_stop_or_a_marked_guess)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    bks_jit_destroy(jit);
    return failures;
}
