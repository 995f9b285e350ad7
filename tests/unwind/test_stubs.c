/* Code without a table is crossed as a stub only where there is evidence for the step. */
#include <backstair/unwind.h>

#include "support/unit.h"

enum { RAX = 0, RSP = 7, RIP = 16, CODE = 0x1000, STACK = 0x2000 };
enum { JUMP = CODE + 0x40, DIRECT = CODE + 0x85, OTHER = CODE + 0x95, INDIRECT = CODE + 0xa2 };

typedef struct scene {
    uint8_t code[256];
    uint64_t top;
    bool has_module;
    uint32_t module_flags;
} scene;

static bks_status read_scene(void *context, uint64_t address, void *buffer, size_t size) {
    const scene *s = context;
    if (address >= CODE && address + size <= CODE + sizeof s->code)
        memcpy(buffer, s->code + (address - CODE), size);
    else if (address == STACK && size == sizeof s->top)
        memcpy(buffer, &s->top, size);
    else
        return BKS_ERROR_UNMAPPED;
    return BKS_OK;
}

static bks_status find_module(void *context, uint64_t pc, bks_module *module) {
    const scene *s = context;
    *module = (bks_module){.start = CODE, .end = CODE + sizeof s->code, .flags = s->module_flags};
    return s->has_module && pc - CODE < sizeof s->code ? BKS_OK : BKS_ERROR_NOT_FOUND;
}

static void put_jump(scene *s, uint64_t address) {
    static const uint8_t jump[] = {0xff, 0x25, 0, 1, 0, 0};
    memcpy(s->code + (address - CODE), jump, sizeof jump);
}

static void put_call(scene *s, uint64_t return_address, uint64_t callee) {
    int32_t distance = (int32_t)(callee - return_address);
    s->code[return_address - CODE - 5] = 0xe8;
    memcpy(s->code + (return_address - CODE - 4), &distance, sizeof distance);
}

static scene scene_with(uint64_t top) {
    static const uint8_t call_rax[] = {0xff, 0xd0};
    scene s = {.top = top};
    memset(s.code, 0xcc, sizeof s.code);
    put_jump(&s, JUMP);
    put_call(&s, DIRECT, JUMP);
    put_call(&s, OTHER, JUMP - 0x20);
    memcpy(s.code + (INDIRECT - CODE - sizeof call_rax), call_rax, sizeof call_rax);
    return s;
}

static bks_target *open_scene(scene *s) {
    const bks_accessors accessors = {.size = sizeof accessors,
                                     .arch = BKS_ARCH_X86_64,
                                     .read = read_scene,
                                     .find_module = find_module};
    bks_target *target;
    assert_ok(bks_target_create(&accessors, s, &target, NULL));
    return target;
}

static const char *verdict(scene *s) {
    bks_target *target = open_scene(s);
    const bks_registers registers = {1 << RSP | 1 << RIP, {[RSP] = STACK, [RIP] = JUMP}};
    bks_cursor strict;
    bks_cursor guessing;
    assert_ok(bks_cursor_init(&strict, target, &registers, 0));
    assert_ok(bks_cursor_init(&guessing, target, &registers, BKS_WALK_GUESS));
    bool is_sure = bks_cursor_step(&strict) == BKS_OK;
    bool has_caller = bks_cursor_step(&guessing) == BKS_OK;
    if (has_caller) {
        assert_int_equal(bks_cursor_pc(&guessing), s->top);
        assert_int_equal(bks_cursor_guessed(&guessing), !is_sure);
    }
    bks_target_destroy(target);
    if (is_sure)
        return "sure";
    return has_caller ? "guessed" : "none";
}

TEST(a_word_that_is_no_return_address_gives_no_frame) {
    scene s = scene_with(0x1234);
    put_jump(&s, JUMP + 8);
    assert_string_equal(verdict(&s), "none");
    s.has_module = true;
    assert_string_equal(verdict(&s), "none");
}

TEST(a_direct_call_to_the_jump_proves_it) {
    scene s = scene_with(DIRECT);
    assert_string_equal(verdict(&s), "sure");
}

TEST(another_return_address_may_be_a_dead_one) {
    const uint64_t tops[] = {OTHER, INDIRECT};
    for (size_t i = 0; i < 2; i++) {
        scene s = scene_with(tops[i]);
        assert_string_equal(verdict(&s), "guessed");
        s.has_module = true;
        assert_string_equal(verdict(&s), "guessed");
    }
}

TEST(an_array_of_jumps_is_a_linkers_only_in_an_image) {
    scene s = scene_with(OTHER);
    put_jump(&s, JUMP + 8);
    s.has_module = true;
    assert_string_equal(verdict(&s), "sure");
    s.module_flags = BKS_MODULE_JIT;
    assert_string_equal(verdict(&s), "guessed");
}

/* How a step ends just after clone's system call. A null `result` is an unknown one. */
static bks_stop step_from_clone(uint64_t top, const uint64_t *result) {
    static const uint8_t stub[] = {0x0f, 0x05, 0x48, 0x85, 0xc0, 0x7c, 0x10, 0x74, 0x01, 0xc3};
    scene s = scene_with(top);
    s.has_module = true;
    memcpy(s.code + (JUMP - CODE), stub, sizeof stub);
    bks_target *target = open_scene(&s);
    const bks_registers registers = {
        1U << RSP | 1U << RIP | (result ? 1U << RAX : 0U),
        {[RAX] = result ? *result : 0, [RSP] = STACK, [RIP] = JUMP + 2}};
    bks_cursor cursor;
    assert_ok(bks_cursor_init(&cursor, target, &registers, 0));
    if (bks_cursor_step(&cursor) == BKS_OK)
        assert_int_equal(bks_cursor_pc(&cursor), top);
    bks_stop stop = bks_cursor_stop(&cursor, NULL, NULL);
    bks_target_destroy(target);
    return stop;
}

TEST(the_result_of_clone_tells_the_new_thread_from_its_parent) {
    assert_int_equal(step_from_clone(OTHER, &(uint64_t){0}), BKS_STOP_END_OF_STACK);
    assert_int_equal(step_from_clone(OTHER, &(uint64_t){1234}), BKS_STOP_NONE);
}

/* clone() puts the new thread's function on top of its stack, and clone3() nothing. */
TEST(without_that_result_only_a_return_address_makes_a_caller) {
    assert_int_equal(step_from_clone(OTHER, NULL), BKS_STOP_NONE);
    assert_int_equal(step_from_clone(CODE + 0x20, NULL), BKS_STOP_NO_TABLE);
    assert_int_equal(step_from_clone(0, NULL), BKS_STOP_NO_TABLE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_word_that_is_no_return_address_gives_no_frame),
        cmocka_unit_test(a_direct_call_to_the_jump_proves_it),
        cmocka_unit_test(another_return_address_may_be_a_dead_one),
        cmocka_unit_test(an_array_of_jumps_is_a_linkers_only_in_an_image),
        cmocka_unit_test(the_result_of_clone_tells_the_new_thread_from_its_parent),
        cmocka_unit_test(without_that_result_only_a_return_address_makes_a_caller)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
