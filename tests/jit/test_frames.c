/* The frame builder for both CPUs, judged by decoding what it writes. */
#include <stdlib.h>

#include "format/dwarf/constants.h"
#include "jit/frame.h"
#include "support/unit.h"

#define STEP(offset, operation, reg, bytes) {offset, BKS_FRAME_##operation, reg, bytes}
#define X86 (&bks_cpu_x86_64)
#define ARM (&bks_cpu_aarch64)

enum { START = 0x7000, MAX_STEPS = 128 };

static bks_status create(const bks_cpu *cpu, const bks_frame_step *steps, size_t count,
                         bks_frame **frame, bks_error *error) {
    const bks_frame_options options = {.size = sizeof options, .steps = steps, .step_count = count};
    return bks_frame_create_for(cpu, &options, frame, error);
}

TEST(what_cannot_be_true_is_refused) {
    static const struct {
        const bks_cpu *cpu;
        const char *reason;
        bks_frame_step steps[4];
    } cases[] = {
        {X86, "step 0: it frees more", {STEP(1, FREE, 0, 8)}},
        {X86, "multiple of 8", {STEP(1, ALLOCATE, 0, 12)}},
        {X86, "negative", {STEP(1, ALLOCATE, 0, -8)}},
        {X86, "over 1 GiB", {STEP(1, ALLOCATE, 0, INT32_MAX - 7)}},
        {X86, "step 1: it is out of order", {STEP(2, PUSH, 3, 0), STEP(1, PUSH, 6, 0)}},
        {X86, "out of order", {STEP(-2, PUSH, 3, 0), STEP(5, PUSH, 6, 0)}},
        {X86, "that register", {STEP(1, PUSH, BKS_X86_RSP, 0)}},
        {X86, "that register", {STEP(1, PUSH, BKS_XMM0, 0)}},
        {X86, "that register", {STEP(1, SAVE, 1000, 0)}},
        {X86, "return address", {STEP(1, SAVE, BKS_RBX, 0)}},
        {X86, "another register", {STEP(1, PUSH, 3, 0), STEP(2, SAVE, 6, 0)}},
        {X86, "another register", {STEP(1, PUSH, 3, 0), STEP(2, POP, 6, 0)}},
        {X86, "not been saved", {STEP(1, RESTORE, 3, 0)}},
        {X86, "has been saved", {STEP(1, SET_POINTER, 6, 0)}},
        {X86, "into the frame", {STEP(1, PUSH, 6, 0), STEP(2, SET_POINTER, 6, 64)}},
        {X86, "no frame pointer", {STEP(1, RESET_STACK, 0, 0)}},
        {X86, "does not sign", {STEP(1, SIGN, 0, 0)}},
        {X86, "no epilogue", {STEP(1, EXIT, 0, 0)}},
        {X86, "no EXIT", {STEP(1, EPILOGUE, 0, 0), STEP(2, EPILOGUE, 0, 0)}},
        {X86, "whole frame", {STEP(1, PUSH, 3, 0), STEP(2, EPILOGUE, 0, 0)}},
        {ARM, "no push", {STEP(4, PUSH, 19, 0)}},
        {ARM, "alternate", {STEP(4, AUTHENTICATE, 0, 0)}},
    };
    for (size_t i = 0; i < BKS_COUNT(cases); i++) {
        size_t count = 0;
        while (cases[i].steps[count].operation)
            count++;
        bks_frame *frame;
        bks_error error;
        assert_status(create(cases[i].cpu, cases[i].steps, count, &frame, &error),
                      BKS_ERROR_ARGUMENT);
        assert_mentions(error.message, cases[i].reason);
    }
    const bks_frame_step later = {1, (bks_frame_operation)99, 0, 0};
    bks_frame *frame;
    assert_status(create(X86, &later, 1, &frame, NULL), BKS_ERROR_UNSUPPORTED);
}

/* What a row should say from `offset` on. */
typedef struct truth {
    uint32_t offset;
    int32_t depth, pointer_depth; /* the latter is -1 without a frame pointer */
    int32_t saved[BKS_SLOT_COUNT];
    bool is_signed;
} truth;

typedef struct script {
    const bks_cpu *cpu;
    uint64_t *seed;
    bks_frame_step steps[MAX_STEPS];
    truth after[MAX_STEPS], now;
    size_t count;
} script;

/* Call it once `now` shows the step's effect. The gaps reach each width of advance. */
static void record(script *s, bks_frame_operation operation, int32_t reg, int32_t bytes) {
    s->now.offset += 4 * (1 + (uint32_t)random_below(s->seed, 1ULL << random_below(s->seed, 17)));
    s->steps[s->count] = (bks_frame_step){(int32_t)s->now.offset, operation, reg, bytes};
    s->after[s->count++] = s->now;
}

static void build_up(script *s) {
    const bks_cpu *cpu = s->cpu;
    if (cpu == ARM && random_below(s->seed, 2)) {
        s->now.is_signed = true;
        record(s, BKS_FRAME_SIGN, 0, 0);
    }
    for (unsigned slot = 0; slot < BKS_SLOT_COUNT; slot++) {
        bool is_link = cpu == ARM && slot == BKS_ARM_LR;
        if (!(is_link || (cpu->preserved & BKS_BIT(slot))) || slot == cpu->sp ||
            random_below(s->seed, 3))
            continue;
        int32_t reg = (int32_t)bks_cpu_number(cpu, slot);
        if (cpu != ARM && slot < cpu->general_count && random_below(s->seed, 2)) {
            s->now.saved[slot] = s->now.depth += 8;
            record(s, BKS_FRAME_PUSH, reg, 0);
        } else {
            int32_t size = 32 << random_below(s->seed, 14);
            s->now.depth += size;
            record(s, BKS_FRAME_ALLOCATE, 0, size);
            s->now.saved[slot] = s->now.depth - 8;
            record(s, BKS_FRAME_SAVE, reg, 8);
        }
        if (slot == cpu->fp && random_below(s->seed, 2)) {
            s->now.pointer_depth = s->now.depth - 8;
            record(s, BKS_FRAME_SET_POINTER, BKS_REGISTER_FP, 8);
        }
    }
}

static void take_down(script *s, size_t built) {
    const truth body = s->now;
    record(s, BKS_FRAME_EPILOGUE, 0, 0);
    while (built-- > 0) {
        const bks_frame_step step = s->steps[built];
        if (step.operation == BKS_FRAME_SET_POINTER) {
            record(s, BKS_FRAME_RESET_STACK, 0, -step.bytes);
            continue;
        }
        uint32_t offset = s->now.offset;
        s->now = built ? s->after[built - 1] : (truth){0, s->cpu->call_push, -1, {0}, false};
        s->now.offset = offset;
        record(s, step.operation + 1, step.reg, step.bytes); /* each is followed by its opposite */
    }
    uint32_t offset = s->now.offset;
    s->now = body;
    s->now.offset = offset;
    record(s, BKS_FRAME_EXIT, 0, 0);
}

static void check_row(const bks_cfi *cfi, uint64_t offset, const truth *expected) {
    bks_fde fde;
    bks_fault fault;
    bks_row row;
    assert_ok(bks_cfi_find_fde(cfi, NULL, START + offset, &fde, &fault));
    assert_ok(bks_cfi_row(cfi, &fde, START + offset, &row, &fault));
    bool has_pointer = expected->pointer_depth >= 0;
    assert_int_equal(row.cfa.source, has_pointer ? cfi->cpu->fp : cfi->cpu->sp);
    assert_int_equal(row.cfa.offset, has_pointer ? expected->pointer_depth : expected->depth);
    assert_int_equal((row.flags & BKS_ROW_SIGNED) != 0, expected->is_signed);
    for (unsigned slot = 0; slot < BKS_SLOT_COUNT; slot++)
        if (slot != cfi->cpu->pc)
            assert_int_equal(bks_row_has(&row, slot) ? -row.rules[slot].offset : 0,
                             expected->saved[slot]);
}

static bks_cfi cfi_of(const bks_cpu *cpu, const bks_writer *bytes, uint64_t address) {
    return (bks_cfi){.cpu = cpu, .section = {address, bytes->size, bytes->data}};
}

/* The table is also copied to the relative form and back. */
static void check_script(const script *s) {
    bks_frame *frame;
    assert_ok(create(s->cpu, s->steps, s->count, &frame, NULL));
    bks_writer copies[3] = {0};
    const uint64_t addresses[3] = {0, 0x123450, 0};
    bks_frame_write_fde(frame, START, s->now.offset + 4, &(bks_eh_writer){.out = copies});
    for (size_t copy = 0; copy < 3; copy++) {
        const bks_cfi cfi = cfi_of(s->cpu, &copies[copy], addresses[copy]);
        for (size_t i = 0; i < s->count; i++) {
            check_row(&cfi, s->after[i].offset, &s->after[i]);
            check_row(&cfi, i + 1 < s->count ? s->after[i + 1].offset - 1 : s->now.offset + 3,
                      &s->after[i]);
        }
        if (copy < 2)
            bks_eh_copy_all(
                &(bks_eh_writer){.out = &copies[copy + 1], .address = addresses[copy + 1]}, &cfi);
        bks_writer_deinit(&copies[copy]);
    }
    bks_frame_destroy(frame);
}

TEST(random_frames_decode_to_their_model) {
    const bks_cpu *cpus[] = {X86, &bks_cpu_win64, ARM};
    static script s;
    uint64_t seed = 3;
    for (int round = 0; round < 300; round++) {
        s = (script){.cpu = cpus[round % 3], .seed = &seed};
        s.now = (truth){0, s.cpu->call_push, -1, {0}, false};
        build_up(&s);
        size_t built = s.count;
        for (int exits = round % 4; exits > 0 && s.count + built + 2 <= MAX_STEPS; exits--)
            take_down(&s, built);
        check_script(&s);
    }
}

TEST(any_steps_are_refused_or_give_a_valid_table) {
    uint64_t seed = 4;
    int accepted = 0;
    for (int round = 0; round < 40000; round++) {
        const bks_cpu *cpu = round % 2 ? &bks_cpu_win64 : ARM;
        bks_frame_step steps[3];
        for (int i = 0; i < 3; i++)
            steps[i] = (bks_frame_step){4 * i, 1 + random_below(&seed, 12),
                                        (int32_t)random_below(&seed, 110) - 4,
                                        random_below(&seed, 8) ? 8 * (int)random_below(&seed, 8) - 8
                                                               : (int32_t)random_next(&seed)};
        bks_frame *frame;
        if (create(cpu, steps, 3, &frame, NULL) != BKS_OK)
            continue;
        accepted++;
        bks_writer bytes = {0};
        bks_frame_write_fde(frame, START, 12, &(bks_eh_writer){.out = &bytes});
        const bks_cfi cfi = cfi_of(cpu, &bytes, 0);
        bks_fde fde;
        bks_fault fault;
        assert_ok(bks_cfi_find_fde(&cfi, NULL, START, &fde, &fault));
        assert_ok(bks_cfi_check(&cfi, &fde, &fault));
        bks_writer_deinit(&bytes);
        bks_frame_destroy(frame);
    }
    assert_true(accepted > 100);
}

TEST(a_copy_keeps_the_address_in_set_loc) {
    bks_writer first = {0};
    bks_writer second = {0};
    bks_eh_writer writer = {.out = &first, .address = 0x100};
    static const uint8_t initial[] = {DW_CFA_def_cfa, BKS_X86_RSP, 8};
    bks_eh_begin_fde(&writer, &(bks_fde){.cie = {1, 1, -8, BKS_X86_RIP, .program = {initial, 3}},
                                         .start = START,
                                         .end = START + 64});
    /* The first instruction's operand looks like the opcode. */
    bks_write_bytes(&first, (const uint8_t[]){DW_CFA_GNU_args_size, DW_CFA_set_loc, DW_CFA_set_loc},
                    3);
    bks_write_u32(&first, (uint32_t)(START + 10 - writer.address - first.size));
    bks_write_bytes(&first, (const uint8_t[]){DW_CFA_def_cfa_offset, 0}, 2);
    bks_eh_end_fde(&writer);
    bks_cfi cfi = cfi_of(X86, &first, writer.address);
    bks_eh_copy_all(&(bks_eh_writer){.out = &second}, &cfi);
    cfi = cfi_of(X86, &second, 0);
    check_row(&cfi, 9, &(truth){.depth = 8, .pointer_depth = -1});
    check_row(&cfi, 10, &(truth){.depth = 0, .pointer_depth = -1});
    bks_writer_deinit(&first);
    bks_writer_deinit(&second);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_cannot_be_true_is_refused),
        cmocka_unit_test(random_frames_decode_to_their_model),
        cmocka_unit_test(any_steps_are_refused_or_give_a_valid_table),
        cmocka_unit_test(a_copy_keeps_the_address_in_set_loc)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
