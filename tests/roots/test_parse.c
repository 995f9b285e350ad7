/* The parser on bad input, a JIT's index against a model, and records that LLVM seldom writes. */
#include <backstair/roots.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "builder.h"
#include "os/self.h"
#include "support/faults.h"
#include "support/unit.h"

enum { FIRST_RECORD = 48, FIRST_LOCATION = 64, FIRST_LIVE_OUT = 132, SAMPLE_SIZE = 160 };

static bks_writer sample(void) {
    static const bks_raw_location locations[] = {{1, 0, 8, 3, 0, 0},
                                                 {2, 0, 8, 6, 0, -16},
                                                 {3, 0, 16, 7, 0, 24},
                                                 {4, 0, 8, 0, 0, -5},
                                                 {5, 0, 8, 0, 0, 0}};
    const built_record records[] = {{42, 17, 5, 1, locations, &(bks_raw_live_out){17, 0, 16}},
                                    {42, 30, 0, 0, NULL, NULL}};
    bks_writer w = {0};
    build_table(&w, 0x1000, records, 2);
    assert_int_equal(w.size, SAMPLE_SIZE);
    return w;
}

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

enum { REGIONS = 64, REGION_SIZE = 32, IDS = 5 };
static uint8_t code[REGIONS][REGION_SIZE];

static bks_status commit(bks_jit *jit, const bks_region *region, bks_writer *w, bks_error *error) {
    const bks_description description = {
        .size = sizeof description, .name = "f", .stack_map = {w->data, w->size, 0}};
    bks_status status = bks_jit_commit(jit, region, &description, 1, error);
    bks_writer_deinit(w);
    return status;
}

TEST(a_broken_map_fails_the_commit) {
    bks_jit *jit;
    bks_region region;
    bks_error error;
    assert_ok(bks_jit_create(NULL, &jit, NULL));
    assert_ok(bks_jit_adopt(jit, code, REGION_SIZE, &region, NULL));
    bks_writer w = sample();
    assert_status(commit(jit, &region, &w, &error), BKS_ERROR_ARGUMENT);
    assert_mentions(error.message, "relocated");
    build_table(&w, bks_address(code), &(built_record){.id = 1}, 1);
    w.size--;
    assert_status(commit(jit, &region, &w, &error), BKS_ERROR_TRUNCATED);
    assert_null(bks_jit_find_site(jit, 1, NULL));
    build_table(&w, bks_address(code), &(built_record){.id = 1}, 1);
    assert_ok(commit(jit, &region, &w, &error));
    assert_string_equal(bks_jit_find_site(jit, 1, NULL)->function->name, "f");
    bks_jit_destroy(jit);
    assert_null(bks_site_at_address(NULL, bks_address(code), NULL));
}

static size_t count_at(uint64_t address) {
    size_t count = 0;
    for (const bks_site *s = NULL; (s = bks_site_at_address(NULL, address, s)); count++)
        assert_int_equal(s->address, address);
    return count;
}

/* Each region has a site at its very end, which is the address of its neighbour's first. */
TEST(sites_follow_commits_and_retirements) {
    bks_jit *jit;
    assert_ok(bks_jit_create(NULL, &jit, NULL));
    bks_region regions[REGIONS];
    int committed_at[REGIONS] = {0};
    uint64_t seed = 2;
    for (int round = 1; round < 3000; round++) {
        size_t i = random_below(&seed, REGIONS);
        if (committed_at[i]) {
            assert_ok(bks_jit_retire(jit, &regions[i], 1, NULL));
        } else {
            const built_record records[] = {{.id = i % IDS}, {.id = 99, .offset = REGION_SIZE}};
            bks_writer w = {0};
            build_table(&w, bks_address(code[i]), records, 2);
            assert_ok(bks_jit_adopt(jit, code[i], REGION_SIZE, &regions[i], NULL));
            assert_ok(commit(jit, &regions[i], &w, NULL));
        }
        committed_at[i] = committed_at[i] ? 0 : round;
        size_t expected = 0;
        for (size_t k = 0; k < REGIONS; k++) {
            assert_int_equal(count_at(bks_address(code[k])),
                             !!committed_at[k] + (k && committed_at[k - 1]));
            expected += committed_at[k] && k % IDS == i % IDS;
        }
        int last = 0;
        for (const bks_site *s = NULL; (s = bks_jit_find_site(jit, i % IDS, s)); expected--) {
            int when = committed_at[(s->address - bks_address(code)) / REGION_SIZE];
            assert_true(when > last);
            last = when;
        }
        assert_int_equal(expected, 0);
    }
    bks_jit_destroy(jit);
}

static bks_status commit_records(bks_jit *jit, size_t index, const built_record *records,
                                 uint32_t count, bks_region *region) {
    bks_writer w = {0};
    build_table(&w, bks_address(code[index]), records, count);
    assert_ok(bks_jit_adopt(jit, code[index], REGION_SIZE, region, NULL));
    return commit(jit, region, &w, NULL);
}

static _Atomic(int) lookups, misses, finished;

static void *look_up(void *unused) {
    for (; !finished; lookups++) {
        misses += !bks_site_at_address(NULL, bks_address(code[0]), NULL);
        (void)bks_site_at_address(NULL, bks_address(code[lookups % REGIONS]), NULL);
    }
    return unused;
}

TEST(a_reader_never_misses_while_the_table_is_rebuilt) {
    bks_jit *jit;
    bks_region regions[REGIONS];
    pthread_t reader;
    assert_ok(bks_jit_create(NULL, &jit, NULL));
    assert_ok(commit_records(jit, 0, &(built_record){0}, 1, regions));
    assert_int_equal(pthread_create(&reader, NULL, look_up, NULL), 0);
    for (uint32_t round = 0; round < 20000 || lookups < 1000; round++) {
        size_t i = 1 + round % (REGIONS - 1);
        assert_ok(commit_records(jit, i, &(built_record){.offset = round % 31}, 1, regions + i));
        assert_ok(bks_jit_retire(jit, regions + i, 1, NULL));
    }
    finished = 1;
    pthread_join(reader, NULL);
    assert_int_equal(misses, 0);
    bks_jit_destroy(jit);
}

TEST(a_commit_without_memory_leaves_no_site) {
    built_record records[REGION_SIZE];
    for (uint32_t i = 0; i < REGION_SIZE; i++)
        records[i] = (built_record){.id = i / 2 + i % 3 * 100, .offset = i};
    bks_status status = BKS_ERROR_NO_MEMORY;
    int attempt = 0;
    for (; status != BKS_OK; attempt++) {
        bks_jit *jit;
        bks_region region;
        bks_writer w = {0};
        build_table(&w, bks_address(code), records, REGION_SIZE);
        assert_ok(bks_jit_create(NULL, &jit, NULL));
        assert_ok(bks_jit_adopt(jit, code, REGION_SIZE, &region, NULL));
        faults_arm(FAULT_MEMORY, attempt, false);
        status = commit(jit, &region, &w, NULL);
        faults_disarm();
        assert_true(status == BKS_OK || status == BKS_ERROR_NO_MEMORY);
        assert_int_equal(bks_jit_find_site(jit, 0, NULL) != NULL, status == BKS_OK);
        assert_int_equal(count_at(bks_address(code)), status == BKS_OK);
        bks_jit_destroy(jit);
    }
    assert_true(attempt > 4);
}

enum { WORDS = 600, PAIRS = 200 };
static void *stack[WORDS];

static void *shift(void *context, void *object) {
    (void)context;
    return (char *)object + 4096;
}

static bks_status move_one_frame(void *count, const bks_root_frame *frame) {
    *(size_t *)count = frame->root_count;
    bks_roots_relocate(frame, shift, NULL);
    return BKS_END;
}

/* Scans a frame at `stack`, in which only the SP and, as a bare value, register 3 are known. */
static bks_status scan_pairs(const bks_raw_location *pairs, size_t count, size_t *roots,
                             bks_error *error) {
    bks_raw_location locations[3 + 2 * PAIRS] = {{.kind = 4}, {.kind = 4}, {.kind = 4}};
    memcpy(locations + 3, pairs, 2 * count * sizeof *pairs);
    const built_record record = {1, 8, (uint16_t)(3 + 2 * count), 0, locations, NULL};
    bks_jit *jit;
    bks_region region;
    assert_ok(bks_jit_create(NULL, &jit, NULL));
    assert_ok(commit_records(jit, 0, &record, 1, &region));
    bks_cursor cursor;
    assert_ok(bks_cursor_init_saved(&cursor, code[0] + 8, stack, NULL, 0));
    assert_ok(bks_cursor_set(&cursor, 3, 1));
    bks_status status = bks_roots_scan(&cursor, NULL, move_one_frame, roots, error);
    bks_jit_destroy(jit);
    return status;
}

static bks_raw_location spilled(size_t word, uint16_t size) {
    return (bks_raw_location){3, 0, size, BKS_HOST_CPU.sp, 0, (int32_t)(8 * word)};
}

TEST(a_frame_may_have_any_number_of_roots) {
    bks_raw_location pairs[2 * PAIRS];
    for (size_t i = 0; i < PAIRS; i++) {
        pairs[2 * i] = spilled(0, 8);
        pairs[2 * i + 1] = spilled(i, (uint16_t)(i + 1 < PAIRS ? 8 : 8 * (WORDS - i)));
    }
    for (size_t i = 0; i < WORDS; i++)
        stack[i] = bks_pointer(0x10000 + i);
    size_t roots;
    assert_status(scan_pairs(pairs, PAIRS, &roots, NULL), BKS_END);
    assert_int_equal(roots, WORDS);
    for (size_t i = 0; i < WORDS; i++)
        assert_int_equal(bks_address(stack[i]), 0x11000 + i);
}

TEST(a_root_that_cannot_be_written_is_an_error) {
    const struct {
        bks_raw_location derived;
        bks_status status;
        const char *words;
    } cases[] = {{{1, 0, 8, 3, 0, 0}, BKS_ERROR_UNAVAILABLE, "bks_cursor_capture"},
                 {{1, 0, 8, 0, 0, 0}, BKS_ERROR_UNAVAILABLE, "lost"},
                 {spilled(2, 4), BKS_ERROR_UNSUPPORTED, "64-bit"},
                 {spilled(2, 24), BKS_ERROR_MALFORMED, "lanes"}};
    for (size_t i = 0; i < BKS_COUNT(cases); i++) {
        size_t roots = 0;
        bks_error error;
        assert_status(
            scan_pairs((bks_raw_location[]){spilled(0, 16), cases[i].derived}, 1, &roots, &error),
            cases[i].status);
        assert_mentions(error.message, cases[i].words);
        assert_int_equal(roots, 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decodes_every_kind_and_tables_end_to_end),
        cmocka_unit_test(each_fault_has_its_offset),
        cmocka_unit_test(every_truncation_is_refused),
        cmocka_unit_test(whatever_is_accepted_can_be_read),
        cmocka_unit_test(a_broken_map_fails_the_commit),
        cmocka_unit_test(sites_follow_commits_and_retirements),
        cmocka_unit_test(a_reader_never_misses_while_the_table_is_rebuilt),
        cmocka_unit_test(a_commit_without_memory_leaves_no_site),
        cmocka_unit_test(a_frame_may_have_any_number_of_roots),
        cmocka_unit_test(a_root_that_cannot_be_written_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
