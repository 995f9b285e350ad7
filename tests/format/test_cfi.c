/* Every CFI form that compilers do not happen to emit, through a caller's own accessors. */
#include "format/cfi_builder.h"
#include "support/unit.h"

static const table_form plain = {0};

static uint64_t value_of(const bks_cursor *cursor, int number) {
    uint64_t value = 0;
    assert_ok(bks_cursor_get(cursor, number, &value));
    return value;
}

/* The word of the stack that the step takes for the return address. */
static uint64_t return_word(table_form form, bks_span program, uint64_t offset) {
    toy t;
    bks_cursor cursor;
    toy_init(&t, form, program);
    toy_cursor(&t, offset, &cursor);
    assert_ok(bks_cursor_step(&cursor));
    assert_int_equal(bks_cursor_at_return_address(&cursor), !form.is_signal);
    uint64_t word = bks_cursor_pc(&cursor) - 0x500;
    toy_deinit(&t);
    return word;
}

static void assert_stops(bks_span program, const char *reason, const char *cause) {
    toy t;
    bks_cursor cursor;
    const char *detail;
    toy_init(&t, plain, program);
    toy_cursor(&t, 4, &cursor);
    assert_int_not_equal(bks_cursor_step(&cursor), BKS_OK);
    assert_string_equal(bks_stop_name(bks_cursor_stop(&cursor, &detail, NULL)), reason);
    assert_mentions(detail, cause);
    assert_int_equal(bks_cursor_pc(&cursor), CODE + 4);
    toy_deinit(&t);
}

TEST(every_pointer_encoding) {
    const uint8_t formats[] = {DW_EH_PE_absptr, DW_EH_PE_uleb128, DW_EH_PE_udata2,
                               DW_EH_PE_udata4, DW_EH_PE_udata8,  DW_EH_PE_sleb128,
                               DW_EH_PE_sdata2, DW_EH_PE_sdata4,  DW_EH_PE_sdata8};
    const uint8_t bases[] = {0,
                             DW_EH_PE_textrel,
                             DW_EH_PE_datarel,
                             DW_EH_PE_funcrel,
                             DW_EH_PE_pcrel,
                             DW_EH_PE_pcrel | DW_EH_PE_indirect};
    const bks_span program = BYTES(DW_CFA_advance_loc | 4, DW_CFA_def_cfa_offset, 24);
    for (size_t f = 0; f < sizeof formats; f++) {
        for (size_t b = 0; b < sizeof bases; b++) {
            table_form form = {.encoding = formats[f] | bases[b]};
            if (form.encoding == (DW_EH_PE_pcrel | DW_EH_PE_udata2) ||
                form.encoding == (DW_EH_PE_pcrel | DW_EH_PE_udata4))
                continue; /* they cannot point backwards */
            assert_int_equal(return_word(form, program, 3), 0);
            assert_int_equal(return_word(form, program, 4), 2);
        }
    }
    assert_int_equal(return_word((table_form){.encoding = DW_EH_PE_aligned}, program, 4), 2);
}

TEST(every_entry_layout) {
    const uint8_t versions[] = {1, 3, 4};
    for (unsigned i = 0; i < 12; i++) {
        table_form form = {
            .version = versions[i % 3], .is_64_bit = i / 3 % 2, .is_debug_frame = i / 6};
        assert_int_equal(return_word(form, BYTES(DW_CFA_def_cfa_offset, 32), 0), 3);
    }
    assert_int_equal(return_word((table_form){.is_signal = true}, BYTES(DW_CFA_nop), 0), 0);
}

TEST(every_way_to_advance) {
    const bks_span program =
        BYTES(DW_CFA_advance_loc1, 2, DW_CFA_def_cfa_offset, 16, DW_CFA_advance_loc2, 2, 0,
              DW_CFA_def_cfa_offset_sf, 0x7d, DW_CFA_advance_loc4, 2, 0, 0, 0, DW_CFA_def_cfa_sf,
              BKS_X86_RBP, 0x7e, DW_CFA_set_loc, 8, CODE >> 8, 0, 0, 0, 0, 0, 0,
              DW_CFA_GNU_args_size, 9, DW_CFA_def_cfa_register, BKS_X86_RSP);
    const uint64_t words[] = {0, 0, 1, 1, 2, 2, 9, 9, 1};
    for (size_t offset = 0; offset < BKS_COUNT(words); offset++)
        assert_int_equal(return_word(plain, program, offset), words[offset]);
}

TEST(every_register_rule_and_its_location) {
    toy t;
    bks_cursor cursor;
    uint64_t address;
    toy_init(&t, plain,
             BYTES(DW_CFA_def_cfa_offset, 64, DW_CFA_offset_extended, BKS_X86_RBX, 2,
                   DW_CFA_offset_extended_sf, BKS_X86_R12, 0x7f,
                   DW_CFA_GNU_negative_offset_extended, BKS_X86_R8, 2, DW_CFA_val_offset,
                   BKS_X86_R13, 1, DW_CFA_register, BKS_X86_R14, BKS_X86_RCX, DW_CFA_undefined,
                   BKS_X86_R15, DW_CFA_same_value, BKS_X86_RDX, DW_CFA_expression, BKS_X86_RSI, 2,
                   DW_OP_lit0 + 24, DW_OP_minus, DW_CFA_val_expression, BKS_X86_RDI, 2,
                   DW_OP_breg0 + BKS_X86_RBX, 1, DW_CFA_offset | BKS_X86_RBP, 3,
                   DW_CFA_restore_extended, BKS_X86_RBP, DW_CFA_offset | BKS_X86_RIP, 5,
                   DW_CFA_restore | BKS_X86_RIP));
    toy_cursor(&t, 0, &cursor);
    assert_ok(bks_cursor_step(&cursor));
    assert_int_equal(bks_cursor_pc(&cursor), 0x507);
    assert_int_equal(bks_cursor_sp(&cursor), STACK + 64);
    assert_int_equal(value_of(&cursor, BKS_X86_RBX), 0x506);
    assert_int_equal(value_of(&cursor, BKS_X86_R12), 0x509);
    assert_int_equal(value_of(&cursor, BKS_X86_R8), 0x50a);
    assert_int_equal(value_of(&cursor, BKS_X86_R13), STACK + 56);
    assert_int_equal(value_of(&cursor, BKS_X86_R14), 0x100 * BKS_X86_RCX);
    assert_int_equal(value_of(&cursor, BKS_X86_RDX), 0x100 * BKS_X86_RDX);
    assert_int_equal(value_of(&cursor, BKS_X86_RSI), 0x505);
    assert_int_equal(value_of(&cursor, BKS_X86_RDI), 0x100 * BKS_X86_RBX + 1);
    assert_int_equal(value_of(&cursor, BKS_REGISTER_FP), STACK + 64);
    assert_status(bks_cursor_get(&cursor, BKS_X86_R15, &address), BKS_ERROR_UNAVAILABLE);
    assert_status(bks_cursor_get(&cursor, BKS_X86_RAX, &address), BKS_ERROR_UNAVAILABLE);
    assert_status(bks_cursor_location(&cursor, BKS_X86_R13, &address), BKS_ERROR_NOT_FOUND);
    assert_ok(bks_cursor_location(&cursor, BKS_X86_RBX, &address));
    assert_int_equal(address, STACK + 48);
    assert_string_equal(bks_method_name(bks_cursor_method(&cursor)), "dwarf");
    toy_deinit(&t);
}

/* The decoder keeps no stack of states, so a model that does keep one is the judge. */
TEST(remembered_states_match_a_stack) {
    uint64_t seed = 1;
    for (int round = 0; round < 300; round++) {
        bks_writer program = {0};
        uint8_t remembered[64], expected[64];
        size_t depth = 0, rows = 0;
        uint8_t word = 0;
        while (rows < 30) {
            uint64_t choice = random_below(&seed, 4);
            if (choice == 0) {
                bks_write_u8(&program, DW_CFA_advance_loc | 1);
                expected[rows++] = word;
            } else if (choice == 1 && depth < sizeof remembered) {
                bks_write_u8(&program, DW_CFA_remember_state);
                remembered[depth++] = word;
            } else if (choice == 2 && depth) {
                bks_write_u8(&program, DW_CFA_restore_state);
                word = remembered[--depth];
            } else {
                word = (uint8_t)random_below(&seed, 14);
                bks_write_bytes(&program,
                                (uint8_t[]){DW_CFA_def_cfa_offset, (uint8_t)(8 * word + 8)}, 2);
            }
        }
        for (size_t offset = 0; offset < rows; offset++)
            assert_int_equal(return_word(plain, bks_writer_span(&program), offset),
                             expected[offset]);
        bks_writer_deinit(&program);
    }
}

static void assert_computes(bks_span code, int64_t expected) {
    bks_writer program = {0};
    bks_write_bytes(&program, (uint8_t[]){DW_CFA_val_expression, BKS_X86_RBX, (uint8_t)code.size},
                    3);
    bks_write_bytes(&program, code.data, code.size);
    toy t;
    bks_cursor cursor;
    toy_init(&t, plain, bks_writer_span(&program));
    toy_cursor(&t, 0, &cursor);
    assert_ok(bks_cursor_step(&cursor));
    assert_int_equal(value_of(&cursor, BKS_X86_RBX), expected);
    toy_deinit(&t);
    bks_writer_deinit(&program);
}

#define LIT(n) (DW_OP_lit0 + (n))
#define MINUS_9 DW_OP_consts, 0x77

TEST(every_expression_operation) {
    const struct {
        uint8_t opcode;
        int64_t of_minus_9_and_2;
    } binary[] = {{DW_OP_and, 2},
                  {DW_OP_or, -9},
                  {DW_OP_xor, -11},
                  {DW_OP_plus, -7},
                  {DW_OP_minus, -11},
                  {DW_OP_mul, -18},
                  {DW_OP_div, -4},
                  {DW_OP_mod, 1},
                  {DW_OP_shl, -36},
                  {DW_OP_shra, -3},
                  {DW_OP_shr, INT64_MAX / 2 - 2},
                  {DW_OP_eq, 0},
                  {DW_OP_ne, 1},
                  {DW_OP_lt, 1},
                  {DW_OP_le, 1},
                  {DW_OP_gt, 0},
                  {DW_OP_ge, 0}};
    for (size_t i = 0; i < BKS_COUNT(binary); i++)
        assert_computes(BYTES(MINUS_9, LIT(2), binary[i].opcode), binary[i].of_minus_9_and_2);
    assert_computes(BYTES(DW_OP_nop), STACK + 8);
    assert_computes(BYTES(MINUS_9, DW_OP_abs), 9);
    assert_computes(BYTES(MINUS_9, DW_OP_neg, DW_OP_not, DW_OP_plus_uconst, 3), -7);
    assert_computes(BYTES(DW_OP_const1u, 0xff), 255);
    assert_computes(BYTES(DW_OP_const1u + 3, 0xfe, 0xff), -2);
    assert_computes(BYTES(DW_OP_addr, 1, 2, 0, 0, 0, 0, 0, 0), 0x201);
    assert_computes(BYTES(DW_OP_constu, 0x80, 1), 128);
    assert_computes(BYTES(LIT(1), LIT(2), LIT(3), DW_OP_rot), 2);
    assert_computes(BYTES(LIT(1), LIT(2), LIT(3), DW_OP_rot, DW_OP_drop, DW_OP_drop), 3);
    assert_computes(BYTES(LIT(1), LIT(2), DW_OP_swap), 1);
    assert_computes(BYTES(LIT(1), LIT(2), DW_OP_over, DW_OP_dup, DW_OP_pick, 2), 2);
    assert_computes(BYTES(LIT(5), LIT(1), DW_OP_bra, 1, 0, LIT(6)), 5);
    assert_computes(BYTES(LIT(5), LIT(0), DW_OP_bra, 1, 0, LIT(6), DW_OP_skip, 1, 0, LIT(7)), 6);
    assert_computes(BYTES(DW_OP_bregx, BKS_X86_RBP, 8, DW_OP_deref), 0x509);
    assert_computes(BYTES(DW_OP_regx, BKS_X86_RBP, DW_OP_deref_size, 1), 8);
}

TEST(the_signing_state_may_be_set_outright) {
    enum { SET = DW_CFA_AARCH64_set_ra_state, NEXT = DW_CFA_advance_loc | 1 };
    const bks_cfi cfi = {.cpu = &bks_cpu_aarch64};
    const bks_fde fde = {
        .cie = {.code_alignment = 1, .return_column = 30, .program = BYTES(DW_CFA_def_cfa, 31, 0)},
        .start = CODE,
        .end = CODE + CODE_SIZE,
        .program = BYTES(NEXT, SET, 1, 0, NEXT, SET, 2, 0x7f, NEXT, SET, 0, 0, NEXT,
                         DW_CFA_AARCH64_negate_ra_state)};
    const bool is_signed[] = {false, true, true, false, true};
    for (size_t i = 0; i < BKS_COUNT(is_signed); i++) {
        bks_row row;
        bks_fault fault;
        assert_ok(bks_cfi_row(&cfi, &fde, CODE + i, &row, &fault));
        assert_int_equal(!!(row.flags & BKS_ROW_SIGNED), is_signed[i]);
    }
    assert_stops(BYTES(SET, 1, 0), "bad_unwind_table", "unknown CFA instruction");
}

TEST(broken_tables_stop_with_their_cause) {
    const char *bad = "bad_unwind_table";
    assert_stops(BYTES(0x3f), bad, "unknown CFA instruction");
    assert_stops(BYTES(DW_CFA_def_cfa, BKS_X86_RSP), bad, "cut short");
    assert_stops(BYTES(DW_CFA_restore_state), bad, "not remembered");
    assert_stops(BYTES(DW_CFA_def_cfa, 99, 8), bad, "unknown register");
    assert_stops(BYTES(DW_CFA_def_cfa_expression, 3, DW_OP_skip, 0xfd, 0xff), bad, "4096 steps");
    assert_stops(BYTES(DW_CFA_def_cfa_expression, 3, LIT(1), LIT(0), DW_OP_div), bad,
                 "divides by zero");
    assert_stops(BYTES(DW_CFA_def_cfa_expression, 1, DW_OP_drop), bad, "its stack");
    assert_stops(BYTES(DW_CFA_def_cfa, BKS_X86_XMM0, 8), "unknown_register", "lost");
    assert_stops(BYTES(DW_CFA_def_cfa_offset, 0xff, 0x7f), "unmapped_memory",
                 "stack cannot be read");
    assert_stops(BYTES(DW_CFA_def_cfa_offset_sf, 1, DW_CFA_offset_extended_sf, BKS_X86_RIP, 0x7f),
                 "bad_stack", "does not lie above");
    assert_stops(BYTES(DW_CFA_undefined, BKS_X86_RIP), "end_of_stack", "outermost");
}

TEST(damaged_tables_step_or_stop) {
    uint64_t seed = 2;
    int stopped = 0;
    for (int round = 0; round < 20000; round++) {
        toy t;
        bks_cursor cursor;
        toy_init(&t, (table_form){.encoding = DW_EH_PE_pcrel | DW_EH_PE_sdata4},
                 BYTES(DW_CFA_remember_state, DW_CFA_advance_loc | 1, DW_CFA_def_cfa_expression, 3,
                       DW_OP_breg0 + BKS_X86_RSP, 16, DW_OP_nop, DW_CFA_offset | BKS_X86_RBX, 2,
                       DW_CFA_advance_loc | 8, DW_CFA_restore_state));
        for (int i = 0; i <= round % 3; i++)
            t.table.data[random_below(&seed, t.table.size)] = (uint8_t)random_next(&seed);
        toy_cursor(&t, 4, &cursor);
        bool failed = bks_cursor_step(&cursor) != BKS_OK;
        assert_int_equal(failed, bks_cursor_stop(&cursor, NULL, NULL) != BKS_STOP_NONE);
        stopped += failed;
        toy_deinit(&t);
    }
    assert_in_range(stopped, 1000, 19000);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_pointer_encoding),
                                       cmocka_unit_test(every_entry_layout),
                                       cmocka_unit_test(every_way_to_advance),
                                       cmocka_unit_test(every_register_rule_and_its_location),
                                       cmocka_unit_test(remembered_states_match_a_stack),
                                       cmocka_unit_test(every_expression_operation),
                                       cmocka_unit_test(the_signing_state_may_be_set_outright),
                                       cmocka_unit_test(broken_tables_stop_with_their_cause),
                                       cmocka_unit_test(damaged_tables_step_or_stop)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
