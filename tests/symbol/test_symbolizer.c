#include <backstair/symbol.h>
#include <stdlib.h>

#include "base/ranges.h"
#include "os/file.h"
#include "registry/record.h"
#include "support/faults.h"
#include "support/unit.h"
#include "symbol/elf_names.h"
#include "symbol/region_names.h"
#include "thunk.h"

/* Aliases, a label without a size, and code that no symbol covers. It never runs. */
__asm__(".text\n"
        ".type __internal_alias, @function\n"
        ".type local_alias, @function\n"
        ".type exported_alias, @function\n"
        ".globl __internal_alias, unsized_label\n"
        ".weak exported_alias\n"
        "unsized_label: .byte 0, 0\n"
        "__internal_alias: local_alias: exported_alias: .byte 0, 0\n"
        ".size __internal_alias, 2\n.size local_alias, 2\n.size exported_alias, 2\n"
        ".byte 0, 0, 0, 0\n");
extern const char unsized_label[];

static bks_symbolizer *create(unsigned flags) {
    bks_symbolizer_options options = {.size = sizeof options, .flags = flags};
    bks_symbolizer *symbolizer = NULL;
    assert_ok(bks_symbolizer_create(bks_target_self(), &options, &symbolizer, NULL));
    return symbolizer;
}

static const bks_symbol *at(bks_symbolizer *symbolizer, const void *code, size_t offset) {
    const bks_symbol *symbol = NULL;
    assert_ok(bks_symbolizer_find(symbolizer, bks_address(code) + offset, &symbol));
    return symbol;
}

TEST(symbol_tables_name_only_what_they_cover) {
    bks_symbolizer *symbolizer = create(0);
    assert_string_equal(at(symbolizer, unsized_label, 1)->function, "unsized_label");
    assert_string_equal(at(symbolizer, unsized_label, 3)->function, "exported_alias");
    assert_int_equal(at(symbolizer, unsized_label, 3)->start, bks_address(unsized_label) + 2);
    assert_null(at(symbolizer, unsized_label, 4)->function);
    assert_non_null(strstr(at(symbolizer, unsized_label, 1)->module, "/test_symbolizer"));
    assert_null(at(symbolizer, NULL, 8)->module);
    assert_null(bks_symbolizer_warning(symbolizer, 0));
    bks_symbolizer_destroy(symbolizer);
}

TEST(a_region_gives_lines_and_inlined_calls_until_it_is_retired) {
    bks_symbolizer *symbolizer = create(0), *names = create(BKS_SYMBOLS_NAMES_ONLY);
    bks_jit *jit = NULL;
    bks_region region;
    assert_ok(bks_jit_create(NULL, &jit, NULL));
    assert_ok(thunk_commit(jit, "first", &region));
    const void *code = region.code.address;
    const bks_symbol *inner = at(symbolizer, code, THUNK_CALL), *outer = inner->outer;
    assert_string_equal(inner->function, "helper");
    assert_string_equal(inner->file, "library.x");
    assert_int_equal(inner->line, 3);
    assert_string_equal(outer->function, "first");
    assert_string_equal(outer->module, "unit");
    assert_int_equal(outer->line, 12);
    assert_true(inner->jit && outer->jit && !outer->outer);
    assert_int_equal(at(symbolizer, code, THUNK_CALL - 1)->line, 10);
    assert_null(at(symbolizer, code, THUNK_RETURN)->file);
    assert_string_equal(at(names, code, THUNK_CALL)->function, "first");
    assert_int_equal(at(names, code, THUNK_CALL)->line, 0);

    assert_ok(bks_jit_retire(jit, &region, 1, NULL));
    assert_null(at(symbolizer, code, THUNK_CALL)->function);
    assert_string_equal(outer->function, "first");
    assert_ok(thunk_commit(jit, "second", &region));
    assert_string_equal(at(symbolizer, region.code.address, THUNK_CALL)->outer->function, "second");
    bks_jit_destroy(jit);
    bks_symbolizer_destroy(symbolizer);
    bks_symbolizer_destroy(names);
}

TEST(each_allocation_may_fail) {
    size_t failures = 0;
    for (bool has_failed = true; has_failed; failures += has_failed) {
        bks_symbolizer *symbolizer = NULL;
        const bks_symbol *symbol = NULL;
        faults_arm(FAULT_MEMORY, (long)failures, false);
        bks_status status = bks_symbolizer_create(bks_target_self(), NULL, &symbolizer, NULL);
        if (status == BKS_OK)
            status = bks_symbolizer_find(symbolizer, bks_address(unsized_label), &symbol);
        has_failed = faults_disarm();
        assert_status(status, has_failed ? BKS_ERROR_NO_MEMORY : BKS_OK);
        if (symbol)
            assert_string_equal(symbol->function, "unsized_label");
        bks_symbolizer_destroy(symbolizer);
    }
    assert_true(failures > 8);
}

TEST(the_greatest_overlapping_range_wins) {
    enum { COUNT = 300, SPAN = 70000 };
    uint64_t seed = 1, base = UINT64_C(0x7fffffff0000), starts[COUNT], sizes[COUNT];
    bks_ranges ranges = {0};
    for (size_t i = 0; i < COUNT; i++) {
        starts[i] = base + random_below(&seed, SPAN);
        sizes[i] = random_below(&seed, i % 50 ? 300 : 9000);
        bks_ranges_add(&ranges, starts[i], sizes[i], i + 1);
    }
    assert_true(bks_ranges_sort(&ranges));
    for (uint64_t address = base; address < base + SPAN; address += 7) {
        size_t expected = COUNT;
        while (expected && address - starts[expected - 1] >= sizes[expected - 1])
            expected--;
        const bks_range *found = bks_ranges_find(&ranges, address);
        assert_int_equal(found ? found->value : 0, expected);
    }
    bks_ranges_deinit(&ranges);
}

/* Returns how many of the addresses have a name. */
static size_t compare_scan_with_index(bks_span file, uint64_t *seed, size_t count) {
    bks_elf elf;
    bks_elf_section text;
    if (bks_elf_parse(file, &elf, NULL) != BKS_OK || !bks_elf_find_section(&elf, ".text", &text))
        return 0;
    bks_elf_names index = {0};
    bks_elf_names_add(&index, &elf);
    size_t named = 0;
    while (count--) {
        uint64_t address = text.address + random_below(seed, text.size | 1);
        bks_elf_name scanned = {0}, found = {0};
        named += bks_elf_names_scan(&elf, address, &scanned);
        (void)bks_elf_names_find(&index, address, &found);
        assert_string_equal(scanned.text ? scanned.text : "", found.text ? found.text : "");
        assert_int_equal(scanned.start, found.start);
    }
    bks_elf_names_deinit(&index);
    return named;
}

TEST(the_scan_agrees_with_the_index_even_on_damaged_tables) {
    bks_span file = {0};
    bks_elf elf;
    bks_elf_section table;
    uint64_t seed = 2;
    assert_ok(bks_os_map_file("/proc/self/exe", &file, NULL));
    assert_true(compare_scan_with_index(file, &seed, 200) > 150);
    assert_ok(bks_elf_parse(file, &elf, NULL));
    assert_true(bks_elf_find_section(&elf, ".symtab", &table));
    uint8_t *copy = memcpy(test_malloc(file.size), file.data, file.size);
    /* The symbols, their names and the section table end the file. */
    for (size_t round = 0; round < 40; round++) {
        for (size_t i = 0; i < 50; i++)
            copy[table.offset + random_below(&seed, file.size - table.offset)] ^= 0xff;
        (void)compare_scan_with_index((bks_span){copy, file.size}, &seed, 5);
    }
    test_free(copy);
    bks_os_unmap_file(file);
}

static size_t frames_seen;

static void count_frame(bks_symbol_sink *sink, const char *function, uint64_t start,
                        const char *file, uint32_t line) {
    (void)sink, (void)start, (void)line;
    assert_true((function ? strlen(function) : 0) + (file ? strlen(file) : 0) < 1000);
    frames_seen++;
}

TEST(a_damaged_record_neither_loops_nor_overruns) {
    bks_jit *jit = NULL;
    bks_region region;
    bks_module module;
    assert_ok(bks_jit_create(NULL, &jit, NULL));
    assert_ok(thunk_commit(jit, "name", &region));
    assert_ok(bks_target_find_module(bks_target_self(), bks_address(region.code.address), &module));
    bks_span record = bks_section_span(&module.sections[BKS_SECTION_REGION]);
    uint8_t *copy = test_malloc(record.size);
    for (uint64_t seed = 3, round = 0; round < 20000; round++) {
        memcpy(copy, record.data, record.size);
        copy[random_below(&seed, record.size)] = (uint8_t)random_below(&seed, round % 2 ? 4 : 256);
        bks_module damaged = {0};
        frames_seen = 0;
        if (bks_record_describe((bks_span){copy, record.size}, &damaged))
            bks_region_names_find(&(bks_symbol_sink){.add_frame = count_frame}, &damaged,
                                  damaged.start + THUNK_CALL);
        assert_true(frames_seen <= record.size / sizeof(bks_registry_inline));
    }
    test_free(copy);
    bks_jit_destroy(jit);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(symbol_tables_name_only_what_they_cover),
        cmocka_unit_test(a_region_gives_lines_and_inlined_calls_until_it_is_retired),
        cmocka_unit_test(each_allocation_may_fail),
        cmocka_unit_test(the_greatest_overlapping_range_wins),
        cmocka_unit_test(the_scan_agrees_with_the_index_even_on_damaged_tables),
        cmocka_unit_test(a_damaged_record_neither_loops_nor_overruns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
