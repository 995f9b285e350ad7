/* A region reads back as it was described. */
#include <backstair/region.h>
#include <backstair/registry_format.h>
#include <stdlib.h>

#include "registry/record.h"
#include "support/unit.h"

static const bks_function functions[] = {{"first", 0, 16, NULL}, {"second", 32, 8, NULL}};
static const bks_line lines[] = {{0, "a.c", 3, 0}, {4, "b.h", 7, 2}, {32, "a.c", 20, 0}};
static const bks_inline inlines[] = {{"outer", "a.c", 4, 0}, {"inner", "c.h", 9, 1}};
static bks_jit *jit;
static bks_region region;
static bks_module module;

static int commit(void **state) {
    (void)state;
    const bks_description description = {.size = sizeof description,
                                         .functions = functions,
                                         .function_count = 2,
                                         .lines = lines,
                                         .line_count = 3,
                                         .inlines = inlines,
                                         .inline_count = 2};
    return bks_jit_create(NULL, &jit, NULL) ||
           bks_jit_reserve(jit, &(bks_layout){.code_size = 64}, &region, NULL) ||
           bks_jit_commit(jit, &region, &description, 1, NULL) ||
           bks_target_find_module(bks_target_self(), (uintptr_t)region.code.address, &module);
}

static int retire(void **state) {
    (void)state;
    bks_jit_destroy(jit);
    return 0;
}

TEST(everything_comes_back) {
    bks_function f[2];
    bks_line l[3];
    bks_inline c[2];
    assert_int_equal(bks_region_id(&module), region.id);
    assert_int_equal(bks_region_functions(&module, f, 2), 2);
    assert_int_equal(bks_region_lines(&module, l, 3), 3);
    assert_int_equal(bks_region_inlines(&module, c, 2), 2);
    for (size_t i = 0; i < 2; i++) {
        assert_string_equal(f[i].name, functions[i].name);
        assert_true(f[i].offset == functions[i].offset && f[i].size == functions[i].size);
        assert_string_equal(c[i].name, inlines[i].name);
        assert_string_equal(c[i].call_file, inlines[i].call_file);
        assert_true(c[i].call_line == inlines[i].call_line && c[i].parent == inlines[i].parent);
    }
    for (size_t i = 0; i < 3; i++) {
        assert_string_equal(l[i].file, lines[i].file);
        assert_true(l[i].offset == lines[i].offset && l[i].line == lines[i].line);
        assert_int_equal(l[i].inlined, lines[i].inlined);
    }
}

TEST(a_short_array_is_not_overrun) {
    bks_line l[2] = {[1].line = 99};
    assert_int_equal(bks_region_lines(&module, NULL, 0), 3);
    assert_int_equal(bks_region_lines(&module, l, 1), 3);
    assert_true(l[0].line == 3 && l[1].line == 99);
}

TEST(an_image_has_none) {
    bks_module image;
    assert_ok(bks_target_find_module(bks_target_self(), (uintptr_t)commit, &image));
    assert_int_equal(bks_region_id(&image), 0);
    assert_int_equal(bks_region_functions(&image, NULL, 0), 0);
}

TEST(damage_leads_nowhere) {
    bks_span record = bks_section_span(&module.sections[BKS_SECTION_REGION]);
    uint8_t *copy = malloc(record.size);
    bks_module damaged = module;
    damaged.sections[BKS_SECTION_REGION].data = copy;
    uint64_t seed = 1;
    for (int round = 0; round < 20000; round++) {
        memcpy(copy, record.data, record.size);
        copy[random_below(&seed, record.size)] = (uint8_t)random_below(&seed, 256);
        bks_line l[3] = {0};
        bks_inline c[2] = {0};
        size_t inline_count = bks_region_inlines(&damaged, c, 2);
        (void)bks_region_lines(&damaged, l, 3);
        assert_true(c[0].parent == 0 && c[1].parent <= 1);
        for (size_t i = 0; i < 3; i++) {
            assert_true(l[i].inlined <= inline_count);
            assert_true(!l[i].file || l[i].file + strlen(l[i].file) < (char *)copy + record.size);
        }
    }
    free(copy);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(everything_comes_back), cmocka_unit_test(a_short_array_is_not_overrun),
        cmocka_unit_test(an_image_has_none), cmocka_unit_test(damage_leads_nowhere)};
    return cmocka_run_group_tests(tests, commit, retire);
}
