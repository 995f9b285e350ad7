/* A JIT's index of sites, against a model. */
#include <backstair/stackmap.h>
#include <pthread.h>
#include <stdatomic.h>

#include "format/stackmap_sample.h"
#include "jit/mapped_regions.h"
#include "support/faults.h"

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

static uint64_t region_of(const bks_site *site) {
    return (site->address - bks_address(code)) / REGION_SIZE;
}

/* Under ASan, this also shows that what a held site points to stays. */
TEST(a_loop_goes_on_from_a_site_that_was_retired) {
    bks_jit *jit;
    bks_region regions[5];
    const built_record records[] = {{.id = 7}, {.id = 7, .offset = 1}};
    assert_ok(bks_jit_create(NULL, &jit, NULL));
    for (size_t i = 0; i < 5; i++)
        assert_ok(commit_records(jit, i, records, 2, &regions[i]));
    const bks_site *site = bks_jit_find_site(jit, 7, NULL);
    const bks_site *second_loop = bks_jit_find_site(jit, 7, NULL);
    assert_ok(bks_jit_retire(jit, regions, 2, NULL));
    for (int i = 0; i < 14; i++)
        assert_int_equal(region_of(bks_jit_find_site(jit, 7, NULL)), 2);
    assert_ok(bks_jit_retire(jit, &regions[2], 1, NULL));
    assert_ok(commit_records(jit, 0, &(built_record){.id = 8}, 1, &regions[0]));
    assert_int_equal(site->id, 7);
    assert_string_equal(site->function->name, "f");
    size_t count = 0;
    while ((site = bks_jit_find_site(jit, 7, site)))
        assert_int_equal(region_of(site), 3 + count++ / 2);
    assert_int_equal(count, 4);
    assert_string_equal(second_loop->function->name, "f");
    bks_jit_destroy(jit);
}

TEST(the_sites_of_one_region_or_function_are_listed) {
    bks_jit *jit, *other;
    bks_region region, neighbour;
    assert_ok(bks_jit_create(NULL, &jit, NULL));
    assert_ok(bks_jit_create(NULL, &other, NULL));
    bks_writer first = {0}, second = {0};
    build_table(&first, bks_address(code[0]), (built_record[]){{.id = 1}, {.id = 2, .offset = 4}},
                2);
    build_table(&second, bks_address(code[0] + 16), &(built_record){.id = 3}, 1);
    bks_write_bytes(&first, second.data, second.size);
    const bks_description description = {
        .size = sizeof description,
        .functions = (bks_function[]){{"f", 0, 16, NULL}, {"g", 16, 16, NULL}},
        .function_count = 2,
        .stack_map = {first.data, first.size, 0}};
    assert_ok(bks_jit_adopt(jit, code[0], REGION_SIZE, &region, NULL));
    assert_ok(bks_jit_commit(jit, &region, &description, 1, NULL));
    assert_ok(commit_records(jit, 1, &(built_record){.id = 1}, 1, &neighbour));

    const bks_site *sites[3] = {NULL};
    assert_int_equal(bks_jit_region_sites(jit, code[0] + 31, sites, 2), 3);
    assert_true(sites[0]->id == 1 && sites[1]->id == 2 && !sites[2]);
    assert_int_equal(bks_jit_function_sites(jit, code[0] + 15, NULL, 0), 2);
    assert_int_equal(bks_jit_function_sites(jit, code[0] + 16, sites, 3), 1);
    assert_int_equal(sites[0]->id, 3);
    assert_int_equal(bks_jit_region_sites(jit, code[2], sites, 3), 0);
    assert_int_equal(bks_jit_region_sites(other, code[0], sites, 3), 0);
    bks_writer_deinit(&first);
    bks_writer_deinit(&second);
    bks_jit_destroy(other);
    bks_jit_destroy(jit);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_broken_map_fails_the_commit),
        cmocka_unit_test(sites_follow_commits_and_retirements),
        cmocka_unit_test(a_reader_never_misses_while_the_table_is_rebuilt),
        cmocka_unit_test(a_loop_goes_on_from_a_site_that_was_retired),
        cmocka_unit_test(the_sites_of_one_region_or_function_are_listed),
        cmocka_unit_test(a_commit_without_memory_leaves_no_site),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
