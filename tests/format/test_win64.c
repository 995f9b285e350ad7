/* The Win64 decoder on tables in a buffer: what no unwinder under Wine can judge, and damage. */
#include "format/win64/table.h"
#include "format/win64/win64.h"
#include "support/unit.h"

enum { BASE = 0x400000, CODE = 0x100, CODE_END = 0x200, INFO = 0x300, SIZE = 0x400 };

typedef struct image {
    uint8_t bytes[SIZE];
    bks_win64_entry entry;
    uint32_t missing_from, missing_to; /* RVAs that a dump lacks */
    bks_fault fault;
    bks_row row;
} image;

static bks_status read_image(void *context, uint64_t address, void *buffer, size_t length) {
    const image *i = context;
    uint64_t rva = address - BASE;
    if (!bks_fits(rva, length, SIZE))
        return BKS_ERROR_UNMAPPED;
    if (rva < i->missing_to && rva + length > i->missing_from)
        return BKS_ERROR_NOT_IN_DUMP;
    memcpy(buffer, i->bytes + rva, length);
    return BKS_OK;
}

#define PUT(i, rva, ...)                                                                           \
    memcpy((i)->bytes + (rva), (uint8_t[]){__VA_ARGS__}, sizeof((uint8_t[]){__VA_ARGS__}))

/* push %rbx; sub $32, %rsp; and nops */
static image plain_image(void) {
    image i = {.entry = {CODE, CODE_END, INFO}};
    memset(i.bytes, 0x90, INFO);
    PUT(&i, INFO, 1, 5, 2, 0, 5, 0x32, 1, 0x30);
    return i;
}

static bks_status decode(image *i, uint64_t rva, bool is_return_address) {
    bks_module module = {
        .start = BASE, .end = BASE + SIZE, .base = BASE, .flags = BKS_MODULE_WIN64};
    module.sections[BKS_SECTION_PDATA] = (bks_section){0, sizeof i->entry, &i->entry};
    const bks_memory memory = {i, read_image, NULL};
    return bks_win64_find_row(&module, &memory, BASE + rva, is_return_address, &i->row, &i->fault);
}

static int frame_size_at(image *i, uint64_t rva) {
    assert_ok(decode(i, rva, false));
    assert_int_equal(i->row.cfa.source, BKS_X86_RSP);
    assert_true(i->row.flags & BKS_ROW_ZERO_ENDS);
    return i->row.cfa.offset;
}

TEST(only_an_interrupted_pc_can_be_in_a_leaf) {
    image i = plain_image();
    assert_int_equal(frame_size_at(&i, CODE_END), 8);
    assert_status(decode(&i, CODE_END + 1, true), BKS_ERROR_NOT_FOUND);
    assert_ok(decode(&i, CODE_END, true)); /* after a call that ends the function */
    assert_int_equal(i.row.cfa.offset, 48);
}

TEST(knows_the_rarer_epilogs) {
    image i = plain_image();
    PUT(&i, CODE + 16, 0x5b, 0xc5, 0xf8, 0x77, 0xf2, 0xc3); /* pop; vzeroupper; bnd ret */
    assert_int_equal(frame_size_at(&i, CODE + 16), 16);
    assert_int_equal(frame_size_at(&i, CODE + 17), 8);
    PUT(&i, CODE + 32, 0x5b, 0xeb, 0xf1); /* pop; jmp to that return */
    assert_int_equal(frame_size_at(&i, CODE + 32), 16);
    PUT(&i, CODE + 48, 0x5b, 0xeb, 0xcd); /* pop; jmp to the function's own start */
    assert_int_equal(frame_size_at(&i, CODE + 49), 8);
    PUT(&i, CODE + 64, 0x5b, 0xeb, 0xfd); /* pop; jmp to that pop */
    assert_int_equal(frame_size_at(&i, CODE + 64), 48);
}

TEST(needs_only_the_code_that_decides) {
    image i = plain_image();
    PUT(&i, CODE + 16, 0x5b, 0xc3);
    i.missing_to = CODE_END;
    i.missing_from = CODE + 18;
    assert_int_equal(frame_size_at(&i, CODE + 16), 16);
    i.missing_from = CODE + 17;
    assert_status(decode(&i, CODE + 16, false), BKS_ERROR_NOT_IN_DUMP);
    assert_int_equal(i.fault.where, BASE + CODE + 17);
    assert_ok(decode(&i, CODE + 32, true));
}

TEST(version_2_needs_no_code) {
    image i = plain_image();
    /* pushfq; push %r12; sub $32, %rsp. Epilogs of 4 bytes at the end and 0x20 before it. */
    PUT(&i, INFO, 2, 7, 5, 0, 4, 0x16, 0x20, 0x06, 7, 0x32, 3, 0xc0, 1, 0x02);
    i.missing_to = CODE_END;
    const int sizes[] = {56, 24, 16, 16, 8};
    for (size_t k = 0; k < BKS_COUNT(sizes); k++) {
        assert_int_equal(frame_size_at(&i, CODE_END - 5 + k), sizes[k]);
        assert_int_equal(frame_size_at(&i, CODE_END - 0x21 + k), sizes[k]);
    }
    assert_int_equal(frame_size_at(&i, CODE_END - 0x1c), 56);
    assert_int_equal(i.row.start, BASE + CODE_END - 0x1c);
    assert_int_equal(i.row.end, BASE + CODE_END - 4);
}

static void assert_refused(image *i, bks_status status, const char *reason) {
    assert_status(decode(i, CODE + 16, true), status);
    assert_mentions(i->fault.what, reason);
}

TEST(says_what_is_wrong) {
    image i = plain_image();
    PUT(&i, INFO, 3);
    assert_refused(&i, BKS_ERROR_UNSUPPORTED, "version 3");
    PUT(&i, INFO, 1, 5, 1, 0, 5, 0x0b);
    assert_refused(&i, BKS_ERROR_MALFORMED, "not valid");
    PUT(&i, INFO, 1, 5, 1, 0, 5, BKS_UWOP_SET_FPREG); /* with no frame register */
    assert_refused(&i, BKS_ERROR_MALFORMED, "not valid");
    PUT(&i, INFO, 1, 5, 1, 0, 5, BKS_UWOP_ALLOC_LARGE);
    assert_refused(&i, BKS_ERROR_MALFORMED, "past the last slot");
    PUT(&i, INFO, 1, 5, 3, 0, 5, 0x11, 0xf8, 0xff, 0xff, 0xff);
    assert_refused(&i, BKS_ERROR_LIMIT, "2 GiB");
    PUT(&i, INFO, 0x21, 0, 0, 0);
    memcpy(i.bytes + INFO + 4, &i.entry, sizeof i.entry);
    assert_refused(&i, BKS_ERROR_LIMIT, "chained over");
    i.entry.info = INFO + BKS_WIN64_INDIRECT;
    memcpy(i.bytes + INFO, &i.entry, sizeof i.entry);
    assert_refused(&i, BKS_ERROR_LIMIT, "refer to each other");
    i.entry.info = SIZE;
    assert_refused(&i, BKS_ERROR_UNMAPPED, "cannot be read");
}

static void assert_same_rules(const bks_row *a, const bks_row *b) {
    assert_int_equal(a->ruled, b->ruled);
    assert_memory_equal(&a->cfa, &b->cfa, sizeof a->cfa);
    for (unsigned slot = 0; slot < BKS_SLOT_COUNT; slot++)
        if (bks_row_has(a, slot))
            assert_memory_equal(&a->rules[slot], &b->rules[slot], sizeof(bks_rule));
}

static image damaged_image(uint64_t *seed) {
    static const uint8_t likely[] = {0x48, 0x83, 0xc4, 0x8d, 0x65, 0x41,
                                     0x5b, 0x5d, 0xc3, 0xeb, 0xff};
    image i = plain_image();
    PUT(&i, INFO, 2, 20, 8, 0x25, 3, 0x16, 0x30, 6, 20, 0x64, 2, 0, 12, 3, 7, 0x72, 3, 0xc0, 1,
        0x50);
    if (random_below(seed, 2))
        PUT(&i, INFO, 1, 20, 8, 0x25, 20, 0x68, 3, 0);
    for (uint64_t left = random_below(seed, 4); left; left--)
        i.bytes[INFO + random_below(seed, 24)] = (uint8_t)random_next(seed);
    for (size_t k = CODE; k < CODE_END; k++)
        i.bytes[k] = likely[random_below(seed, sizeof likely)];
    return i;
}

TEST(a_row_holds_throughout_its_range) {
    uint64_t seed = 1;
    size_t wide = 0;
    for (int round = 0; round < 20000; round++) {
        image i = damaged_image(&seed);
        uint64_t rva = CODE + random_below(&seed, CODE_END - CODE);
        if (decode(&i, rva, false) != BKS_OK)
            continue;
        const bks_row first = i.row;
        assert_in_range(BASE + rva, first.start, first.end - 1);
        uint64_t other = first.start + random_below(&seed, first.end - first.start);
        assert_ok(decode(&i, other - BASE, false));
        assert_same_rules(&first, &i.row);
        wide += other != BASE + rva;
    }
    assert_true(wide > 1000);
}

TEST(moving_tables_keeps_their_rows) {
    enum { FURTHER = 0x1000 };
    uint64_t seed = 2;
    size_t moved = 0;
    for (int round = 0; round < 5000; round++) {
        image from = damaged_image(&seed);
        image to = {0};
        const bks_section pdata = {BASE, sizeof from.entry, &from.entry};
        const bks_section xdata = {BASE + INFO, SIZE - INFO, from.bytes + INFO};
        const bks_win64_tables before = {BASE, &pdata, &xdata, NULL};
        if (!bks_win64_is_movable(&before))
            continue;
        const bks_section new_xdata = {xdata.address + FURTHER, xdata.size, to.bytes};
        const bks_win64_tables after = {BASE - FURTHER, NULL, &new_xdata, NULL};
        bks_win64_destination where = {
            BASE + CODE_END, new_xdata.address, &to.entry, to.bytes, NULL, NULL};
        assert_status(bks_win64_move(&before, &where, NULL), BKS_ERROR_LIMIT);
        where.base = after.base;
        assert_ok(bks_win64_move(&before, &where, NULL));
        uint64_t pc = BASE + CODE + random_below(&seed, 32);
        if (bks_win64_table_row(&before, from.entry, pc, &from.row, &from.fault) != BKS_OK)
            continue;
        assert_ok(bks_win64_table_row(&after, to.entry, pc, &to.row, &to.fault));
        assert_same_rules(&from.row, &to.row);
        moved++;
    }
    assert_true(moved > 1000);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_an_interrupted_pc_can_be_in_a_leaf),
                                       cmocka_unit_test(knows_the_rarer_epilogs),
                                       cmocka_unit_test(needs_only_the_code_that_decides),
                                       cmocka_unit_test(version_2_needs_no_code),
                                       cmocka_unit_test(says_what_is_wrong),
                                       cmocka_unit_test(a_row_holds_throughout_its_range),
                                       cmocka_unit_test(moving_tables_keeps_their_rows)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
