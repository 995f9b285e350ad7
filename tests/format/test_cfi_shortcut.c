/* The shortcut for common CFA instructions must give what the general code gives, errors too. It
 * declines addresses in the upper half, so the same program placed there is its judge. */
#include "format/dwarf/cfi.h"
#include "format/dwarf/constants.h"
#include "support/unit.h"

enum { PROGRAMS = 100000, LONGEST = 24, CODE_SIZE = 200 };

/* Small operands are opcodes too. DW_CFA_set_loc is left out, since it names an address. */
static uint8_t random_byte(uint64_t *seed) {
    static const uint8_t usual[] = {DW_CFA_advance_loc | 1, DW_CFA_advance_loc | 4,
                                    DW_CFA_offset | 6,      DW_CFA_restore | 6,
                                    DW_CFA_def_cfa,         DW_CFA_def_cfa_offset,
                                    DW_CFA_remember_state,  DW_CFA_restore_state};
    uint8_t byte = random_below(seed, 8) ? usual[random_below(seed, BKS_COUNT(usual))]
                                         : (uint8_t)random_below(seed, 256);
    return byte == DW_CFA_set_loc ? DW_CFA_nop : byte;
}

typedef struct outcome {
    bks_status status;
    bks_fault fault;
    bks_row row;
} outcome;

static void decode_at(bks_fde fde, uint64_t start, uint64_t into, outcome *out) {
    const bks_cfi cfi = {.cpu = &bks_cpu_x86_64};
    fde.start = start;
    fde.end = start + CODE_SIZE;
    memset(out, 0, sizeof *out);
    out->status = bks_cfi_row(&cfi, &fde, start + into, &out->row, &out->fault);
    out->row.start -= start;
    out->row.end -= start;
}

TEST(random_programs) {
    static const uint8_t initial[] = {DW_CFA_def_cfa, 7, 8, DW_CFA_offset | 16, 1};
    uint64_t seed = 1;
    size_t valid = 0;
    for (size_t i = 0; i < PROGRAMS; i++) {
        uint8_t program[LONGEST];
        for (size_t at = 0; at < LONGEST; at++)
            program[at] = random_byte(&seed);
        const bks_fde fde = {.cie = {.code_alignment = 1 + random_below(&seed, 4),
                                     .data_alignment = -8,
                                     .return_column = 16,
                                     .program = {initial, i % 8 ? sizeof initial : 0}},
                             .program = {program, random_below(&seed, LONGEST + 1)}};
        uint64_t into = random_below(&seed, i % 3 ? 16 : CODE_SIZE);
        outcome quick;
        outcome general;
        decode_at(fde, 0, into, &quick);
        decode_at(fde, BKS_BIT(63), into, &general);
        assert_int_equal(quick.status, general.status);
        assert_int_equal(quick.fault.where, general.fault.where);
        assert_memory_equal(&quick.row, &general.row, sizeof quick.row);
        valid += quick.status == BKS_OK;
    }
    assert_in_range(valid, PROGRAMS / 4, PROGRAMS - PROGRAMS / 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_programs)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
