/* The stack map parser on good and bad input. */
#include <backstair/stackmap.h>
#include <stdlib.h>

#include "format/stackmap_sample.h"

/* From a block of exactly that size, so that ASan sees an overrun. */
static bks_status parse(bks_writer *w, size_t size, bks_stack_map **map, bks_error *error) {
    uint8_t *exact = realloc(w->data, size + !size);
    assert_non_null(exact);
    *w = (bks_writer){exact, size, size, false};
    return bks_stack_map_parse(exact, size, BKS_ARCH_X86_64, map, error);
}

TEST(decodes_every_kind_and_tables_end_to_end) {
    bks_writer w = sample();
    (void)bks_write_zeros(&w, 16);
    build_table(&w, 0x2000, &(built_record){.id = 42, .offset = 1}, 1);
    (void)bks_write_zeros(&w, 3);
    bks_stack_map *map;
    assert_ok(parse(&w, w.size, &map, NULL));
    const bks_site *site = NULL;
    for (size_t i = 0; i < 3; i++) {
        site = bks_stack_map_find_site(map, 42, site);
        assert_int_equal(site->address, ((uint64_t[]){0x1011, 0x101e, 0x2001})[i]);
        assert_ptr_equal(site, bks_stack_map_site(map, i));
        assert_ptr_equal(site, bks_site_at_address(map, site->address, NULL));
    }
    assert_null(bks_stack_map_find_site(map, 42, site));
    assert_null(bks_stack_map_site(map, 3));
    assert_null(bks_site_at_address(map, 0x1012, NULL));

    static const bks_location expected[] = {{BKS_LOCATION_REGISTER, 8, 3, 0, 0, 0},
                                            {BKS_LOCATION_DIRECT, 8, 6, -16, 0, 0},
                                            {BKS_LOCATION_INDIRECT, 16, 7, 24, 0, 0},
                                            {BKS_LOCATION_CONSTANT, 8, 0, 0, 0, -5},
                                            {BKS_LOCATION_CONSTANT, 8, 0, 0, 1, BUILT_CONSTANT}};
    bks_location location;
    site = bks_stack_map_site(map, 0);
    for (size_t i = 0; i < 5; i++) {
        assert_ok(bks_site_location(site, i, &location));
        assert_memory_equal(&location, &expected[i], sizeof location);
    }
    assert_status(bks_site_location(site, 5, &location), BKS_END);
    assert_ok(bks_site_live_out(site, 0, &location));
    assert_true(location.number == 17 && location.size == 16 && !site->is_statepoint);
    bks_stack_map_destroy(map);
    bks_writer_deinit(&w);
}

TEST(each_fault_has_its_offset) {
    static const struct {
        size_t at;
        uint8_t value;
        bks_status status;
        uint64_t offset;
        const char *words;
    } faults[] = {
        {0, 2, BKS_ERROR_UNSUPPORTED, 0, "version 2"},
        {7, 0x7f, BKS_ERROR_TRUNCATED, 16, "its functions"},
        {11, 0x7f, BKS_ERROR_TRUNCATED, 40, "its constants"},
        {12, 3, BKS_ERROR_MALFORMED, 12, "no function claims"},
        {39, 0xff, BKS_ERROR_MALFORMED, 32, "more than its 2 records"},
        {FIRST_RECORD + 15, 0xff, BKS_ERROR_TRUNCATED, FIRST_LOCATION, "locations"},
        {FIRST_LOCATION, 6, BKS_ERROR_MALFORMED, FIRST_LOCATION, "kind 6"},
        {FIRST_LOCATION + 4, 99, BKS_ERROR_MALFORMED, FIRST_LOCATION + 4, "register 99"},
        {FIRST_LOCATION + 56, 1, BKS_ERROR_MALFORMED, FIRST_LOCATION + 56, "constant index 1"},
        {FIRST_LIVE_OUT - 1, 1, BKS_ERROR_TRUNCATED, FIRST_LIVE_OUT, "live-outs"},
        {FIRST_LIVE_OUT + 1, 1, BKS_ERROR_MALFORMED, FIRST_LIVE_OUT, "register 273"},
    };
    for (size_t i = 0; i < BKS_COUNT(faults); i++) {
        bks_writer w = sample();
        w.data[faults[i].at] = faults[i].value;
        bks_stack_map *map;
        bks_error error;
        assert_status(parse(&w, w.size, &map, &error), faults[i].status);
        assert_int_equal(error.offset, faults[i].offset);
        assert_mentions(error.message, faults[i].words);
        bks_writer_deinit(&w);
    }
}

TEST(every_truncation_is_refused) {
    for (size_t size = 0; size < SAMPLE_SIZE; size++) {
        bks_writer w = sample();
        bks_stack_map *map;
        bks_error error;
        assert_status(parse(&w, size, &map, &error), BKS_ERROR_TRUNCATED);
        assert_true(error.offset <= size);
        bks_writer_deinit(&w);
    }
}

TEST(whatever_is_accepted_can_be_read) {
    uint64_t seed = 1;
    int accepted = 0;
    for (int round = 0; round < 20000; round++) {
        bks_writer w = sample();
        for (uint64_t left = 1 + random_below(&seed, 3); left; left--)
            w.data[random_below(&seed, w.size)] = (uint8_t)(random_next(&seed) >> round % 64);
        bks_stack_map *map = NULL;
        accepted += parse(&w, w.size, &map, NULL) == BKS_OK;
        const bks_site *site;
        for (size_t i = 0; map && (site = bks_stack_map_site(map, i)); i++) {
            bks_location location;
            for (size_t k = 0; k < site->location_count; k++)
                assert_ok(bks_site_location(site, k, &location));
            for (size_t k = 0; k < site->live_out_count; k++)
                assert_ok(bks_site_live_out(site, k, &location));
            assert_non_null(bks_site_at_address(map, site->address, NULL));
        }
        bks_stack_map_destroy(map);
        bks_writer_deinit(&w);
    }
    assert_in_range(accepted, 1000, 19000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decodes_every_kind_and_tables_end_to_end),
        cmocka_unit_test(each_fault_has_its_offset),
        cmocka_unit_test(every_truncation_is_refused),
        cmocka_unit_test(whatever_is_accepted_can_be_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
