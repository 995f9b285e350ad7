/* Generated ORC tables of every layout, walked through the public accessor table. */
#include <backstair/unwind.h>

#include "support/unit.h"

enum { RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15, RIP };
enum { TEXT = 0x10000, TABLE = 0x20000, STACK = 0x30000, STACK_WORDS = 128, SPAN = 16 };

typedef enum base { NONE, CFA, AX, DX, DI, BP, SP, TEN, THIRTEEN, AT_BP, AT_SP } base;
typedef enum type { UNDEFINED, END, CALL, REGS, IRET } type;

typedef struct entry {
    type type;
    base sp_base;
    int sp_offset;
    base bp_base;
    int bp_offset;
    bool is_signal;
} entry;

static const uint32_t layouts[] = {BKS_ORC_4_14, BKS_ORC_6_3, BKS_ORC_6_4, BKS_ORC_7};

static struct {
    uint32_t layout;
    size_t count;
    int32_t addresses[8];
    uint8_t entries[8][6];
    uint64_t stack[STACK_WORDS];
    bks_target *target;
} toy;

static bks_status read_stack(void *unused, uint64_t address, void *buffer, size_t length) {
    (void)unused;
    if (address < STACK || length > sizeof toy.stack || address - STACK > sizeof toy.stack - length)
        return BKS_ERROR_UNMAPPED;
    memcpy(buffer, (char *)toy.stack + (address - STACK), length);
    return BKS_OK;
}

static bks_status find_module(void *unused, uint64_t pc, bks_module *module) {
    (void)unused;
    *module = (bks_module){.start = TEXT - SPAN, .end = TABLE, .table_version = toy.layout};
    module->sections[BKS_SECTION_ORC_IP] = (bks_section){TABLE, 4 * toy.count, toy.addresses};
    module->sections[BKS_SECTION_ORC] = (bks_section){TABLE + 64, 6 * toy.count, toy.entries};
    return pc >= module->start && pc < module->end ? BKS_OK : BKS_ERROR_NOT_FOUND;
}

static void add(uint64_t pc, entry added) {
    static const uint8_t before_7[] = {[CFA] = 1, [DX] = 2,       [DI] = 3,    [BP] = 4,   [SP] = 5,
                                       [TEN] = 6, [THIRTEEN] = 7, [AT_BP] = 8, [AT_SP] = 9};
    static const uint8_t since_7[] = {
        [AX] = 1,  [DX] = 2,       [SP] = 3,  [BP] = 4,    [DI] = 5,
        [TEN] = 6, [THIRTEEN] = 7, [CFA] = 8, [AT_SP] = 9, [AT_BP] = 10};
    const uint8_t *numbers = toy.layout == BKS_ORC_7 ? since_7 : before_7;
    unsigned old_type = added.type >= CALL ? added.type - CALL : 0;
    unsigned is_end = added.type == END;
    uint8_t *bytes = toy.entries[toy.count];
    memcpy(bytes, (int16_t[]){(int16_t)added.sp_offset, (int16_t)added.bp_offset}, 4);
    bytes[4] = numbers[added.sp_base] | numbers[added.bp_base] << 4;
    bytes[5] = toy.layout == BKS_ORC_4_14  ? old_type | is_end << 2
               : toy.layout == BKS_ORC_6_3 ? old_type | added.is_signal << 2 | is_end << 3
                                           : added.type | added.is_signal << 3;
    toy.addresses[toy.count] = (int32_t)(pc - (TABLE + 4 * toy.count));
    toy.count++;
}

static uint64_t word(int index) { return STACK + 8 * index; }

/* Stack word n holds 1000 + n, but for a few that point into the stack. */
static void reset(uint32_t layout) {
    toy.layout = layout;
    toy.count = 0;
    for (int i = 0; i < STACK_WORDS; i++)
        toy.stack[i] = 1000 + i;
    toy.stack[0] = word(50);
    toy.stack[19] = word(60);
}

/* Register n points at word 20 + n, but the SP at 0 and rbp at 20. */
static bks_status step_from(uint64_t pc, bks_cursor *cursor) {
    bks_registers registers = {.known = (1 << (RIP + 1)) - 1};
    for (int i = 0; i < RIP; i++)
        registers.value[i] = word(i == RSP ? 0 : i == RBP ? 20 : 20 + i);
    registers.value[RIP] = pc;
    bks_cursor_init(cursor, toy.target, &registers, 0);
    return bks_cursor_step(cursor);
}

static bks_cursor step_over(uint32_t layout, entry only) {
    bks_cursor cursor;
    reset(layout);
    add(TEXT, only);
    assert_ok(step_from(TEXT, &cursor));
    assert_int_equal(bks_cursor_method(&cursor), BKS_METHOD_ORC);
    return cursor;
}

static uint64_t value_of(const bks_cursor *cursor, int number) {
    uint64_t value = 0;
    assert_ok(bks_cursor_get(cursor, number, &value));
    return value;
}

TEST(calls_count_from_every_base) {
    static const struct {
        base base;
        int offset, cfa;
    } cases[] = {{SP, 24, 3},       {BP, 16, 22},    {DX, 8, 22},     {DI, 0, 25}, {TEN, 0, 30},
                 {THIRTEEN, 0, 33}, {AT_BP, -8, 60}, {AT_SP, 16, 52}, {AX, 16, 22}};
    for (size_t l = 0; l < 4; l++)
        for (size_t i = 0; i < sizeof cases / sizeof *cases - (layouts[l] != BKS_ORC_7); i++) {
            bks_cursor cursor = step_over(
                layouts[l], (entry){CALL, cases[i].base, cases[i].offset, NONE, 0, false});
            assert_int_equal(bks_cursor_sp(&cursor), word(cases[i].cfa));
            assert_int_equal(bks_cursor_pc(&cursor), 1000 + cases[i].cfa - 1);
            assert_true(bks_cursor_at_return_address(&cursor));
            assert_int_equal(value_of(&cursor, RBP), word(20));
            uint64_t lost;
            assert_status(bks_cursor_get(&cursor, RBX, &lost), BKS_ERROR_UNAVAILABLE);
        }
}

TEST(rbp_is_restored) {
    for (size_t l = 0; l < 4; l++) {
        bks_cursor cursor = step_over(layouts[l], (entry){CALL, SP, 48, CFA, -16, false});
        assert_int_equal(value_of(&cursor, RBP), 1004);
        cursor = step_over(layouts[l], (entry){CALL, SP, 48, BP, 8, false});
        assert_int_equal(value_of(&cursor, RBP), 1021);
    }
}

TEST(exception_frames_give_registers) {
    static const int pt_regs[] = {R15, R14, R13, R12, RBP, RBX, R11, R10,
                                  R9,  R8,  RAX, RCX, RDX, RSI, RDI};
    for (size_t l = 0; l < 4; l++) {
        bks_cursor cursor = step_over(layouts[l], (entry){REGS, SP, 8 * 70, NONE, 0, true});
        for (int i = 0; i < 15; i++)
            assert_int_equal(value_of(&cursor, pt_regs[i]), 1070 + i);
        assert_int_equal(bks_cursor_pc(&cursor), 1086);
        assert_int_equal(bks_cursor_sp(&cursor), 1089);
        assert_false(bks_cursor_at_return_address(&cursor));

        cursor = step_over(layouts[l], (entry){IRET, SP, 8 * 70, NONE, 0, true});
        assert_int_equal(bks_cursor_pc(&cursor), 1070);
        assert_int_equal(bks_cursor_sp(&cursor), 1073);
        assert_int_equal(value_of(&cursor, RDI), word(25));
    }
}

TEST(the_signal_bit_counts_where_there_is_one) {
    for (size_t l = 0; l < 4; l++) {
        bks_cursor cursor = step_over(layouts[l], (entry){REGS, SP, 0, NONE, 0, false});
        assert_int_equal(bks_cursor_at_return_address(&cursor), layouts[l] != BKS_ORC_4_14);
    }
}

TEST(entries_hold_until_the_next) {
    for (size_t l = 0; l < 4; l++) {
        reset(layouts[l]);
        add(TEXT, (entry){CALL, SP, 16, NONE, 0, false});
        add(TEXT + SPAN, (entry){.type = UNDEFINED});
        add(TEXT + SPAN, (entry){CALL, SP, 24, NONE, 0, false});
        add(TEXT + 2 * SPAN, (entry){.type = UNDEFINED});
        add(TEXT + 3 * SPAN, (entry){.type = END});
        for (uint64_t pc = TEXT - SPAN; pc < TEXT + 4 * SPAN; pc++) {
            bks_cursor cursor;
            bks_status status = step_from(pc, &cursor);
            bool is_end = pc >= TEXT + 3 * SPAN && layouts[l] >= BKS_ORC_6_4;
            if (pc >= TEXT && pc < TEXT + 2 * SPAN) {
                assert_ok(status);
                assert_int_equal(bks_cursor_sp(&cursor), word(pc < TEXT + SPAN ? 2 : 3));
            } else {
                assert_int_equal(bks_cursor_stop(&cursor, NULL, NULL),
                                 is_end ? BKS_STOP_END_OF_STACK : BKS_STOP_NO_TABLE);
            }
        }
    }
}

static void assert_bad_table(const char *reason) {
    bks_cursor cursor;
    const char *detail;
    assert_int_not_equal(step_from(TEXT, &cursor), BKS_OK);
    assert_int_equal(bks_cursor_stop(&cursor, &detail, NULL), BKS_STOP_BAD_TABLE);
    assert_mentions(detail, reason);
}

TEST(unknown_things_are_refused) {
    reset(BKS_ORC_7);
    add(TEXT, (entry){CALL, SP, 16, NONE, 0, false});
    toy.layout = BKS_ORC_7 + 1;
    assert_bad_table("layout is unknown");
    toy.layout = BKS_ORC_7;
    toy.entries[0][5] = 5;
    assert_bad_table("unknown type or register");
    toy.entries[0][5] = CALL;
    toy.entries[0][4] = 11;
    assert_bad_table("unknown type or register");
}

TEST(walks_over_random_tables_end) {
    uint64_t seed = 6;
    for (int round = 0; round < 20000; round++) {
        reset(layouts[round % 4]);
        for (int i = 0; i < STACK_WORDS; i++)
            toy.stack[i] = random_below(&seed, 2) ? TEXT + random_below(&seed, 8 * SPAN)
                                                  : word((int)random_below(&seed, STACK_WORDS));
        for (int i = 0; i < 8; i++) {
            add(TEXT + i * SPAN, (entry){.sp_offset = 8 * (int)random_below(&seed, 8)});
            toy.entries[i][4] = (uint8_t)random_below(&seed, 16);
            toy.entries[i][5] = (uint8_t)random_below(&seed, 16);
        }
        bks_cursor cursor;
        int steps = 0;
        for (bks_status status = step_from(TEXT, &cursor); status == BKS_OK;
             status = bks_cursor_step(&cursor))
            assert_in_range(++steps, 1, 65 * 2 * STACK_WORDS);
    }
}

int main(void) {
    const bks_accessors accessors = {.size = sizeof accessors,
                                     .kind = "toy",
                                     .arch = BKS_ARCH_X86_64,
                                     .read = read_stack,
                                     .find_module = find_module};
    if (bks_target_create(&accessors, NULL, &toy.target, NULL) != BKS_OK)
        return 1;
    const struct CMUnitTest tests[] = {cmocka_unit_test(calls_count_from_every_base),
                                       cmocka_unit_test(rbp_is_restored),
                                       cmocka_unit_test(exception_frames_give_registers),
                                       cmocka_unit_test(the_signal_bit_counts_where_there_is_one),
                                       cmocka_unit_test(entries_hold_until_the_next),
                                       cmocka_unit_test(unknown_things_are_refused),
                                       cmocka_unit_test(walks_over_random_tables_end)};
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    bks_target_destroy(toy.target);
    return failed;
}
