/* The binary search and the growing array, against plain loops. */
#include "base/array.h"
#include "support/faults.h"
#include "support/unit.h"

enum { MOST = 70 };

typedef struct probed {
    const uint64_t *keys;
    size_t count, *probes;
} probed;

static uint64_t checked_key(const void *items, size_t index) {
    const probed *table = items;
    assert_true(index < table->count);
    ++*table->probes;
    return table->keys[index];
}

static size_t bisect(const uint64_t *keys, size_t count, uint64_t key) {
    size_t probes = 0;
    size_t found = bks_bisect(&(probed){keys, count, &probes}, count, key, checked_key);
    assert_true(probes <= (count ? bks_highest_bit(count) + 1 : 0));
    return found;
}

static size_t count_by_loop(const uint64_t *keys, size_t count, uint64_t key) {
    size_t found = 0;
    for (size_t i = 0; i < count; i++)
        found += keys[i] <= key;
    return found;
}

/* With repeats and gaps. */
static void fill_rising(uint64_t *keys, size_t count, uint64_t first, uint64_t *seed) {
    for (size_t i = 0; i < count; i++)
        keys[i] = (i ? keys[i - 1] : first) + random_below(seed, 3);
}

TEST(a_search_counts_the_keys_at_or_below) {
    const uint64_t firsts[] = {0, INT64_MAX - MOST, UINT64_MAX - 2 * MOST};
    uint64_t seed = 1, keys[MOST];
    for (size_t count = 0; count <= MOST; count++) {
        for (size_t i = 0; i < BKS_COUNT(firsts); i++) {
            fill_rising(keys, count, firsts[i], &seed);
            for (uint64_t key = firsts[i] - 1; key != firsts[i] + 2 * MOST + 1; key++)
                assert_int_equal(bisect(keys, count, key), count_by_loop(keys, count, key));
        }
    }
}

TEST(a_search_of_unsorted_keys_stays_within_them) {
    uint64_t seed = 2, keys[MOST];
    for (int round = 0; round < 2000; round++) {
        size_t count = random_below(&seed, MOST + 1);
        for (size_t i = 0; i < count; i++)
            keys[i] = random_next(&seed);
        uint64_t key = random_next(&seed);
        size_t found = bisect(keys, count, key);
        assert_true(found <= count);
        assert_true(!found || keys[found - 1] <= key);
    }
}

static uint64_t index_as_key(const void *items, size_t index) {
    (void)items;
    return index;
}

TEST(the_middle_of_a_huge_table_does_not_overflow) {
    assert_int_equal(bks_bisect(NULL, SIZE_MAX, SIZE_MAX - 5, index_as_key), SIZE_MAX - 4);
    assert_int_equal(bks_bisect(NULL, SIZE_MAX, UINT64_MAX, index_as_key), SIZE_MAX);
}

TEST(keys_may_be_narrow_and_unaligned) {
    enum { ITEM_SIZE = 11 };
    uint64_t seed = 3, keys[MOST];
    uint8_t bytes[1 + MOST * ITEM_SIZE];
    for (size_t key_size = 1; key_size <= sizeof(uint64_t); key_size++) {
        uint64_t first = BKS_BIT(8 * key_size - 1) - MOST / 2; /* they cross the sign bit */
        fill_rising(keys, MOST, first, &seed);
        memset(bytes, 0xff, sizeof bytes);
        for (size_t i = 0; i < MOST; i++)
            memcpy(bytes + 1 + i * ITEM_SIZE, &keys[i], key_size);
        for (uint64_t key = first - 1; key < first + 3 * MOST; key++)
            assert_int_equal(bks_count_up_to(bytes + 1, MOST, ITEM_SIZE, key_size, key),
                             count_by_loop(keys, MOST, key));
    }
}

typedef struct item {
    uint64_t start, number, padding;
} item;

TEST(a_sorted_array_keeps_its_items_and_finds_the_last_at_or_below) {
    uint64_t seed = 4, starts[MOST];
    for (size_t count = 0; count <= MOST; count++) {
        bks_writer array = {0};
        for (size_t i = 0; i < count; i++) {
            starts[i] = random_below(&seed, 64) << 58;
            const item added = {starts[i], i, 0};
            assert_true(BKS_APPEND(array, added));
        }
        bks_sort_by_start(&array, sizeof(item));
        assert_int_equal(BKS_ITEM_COUNT(array, item), count);
        const item *items = BKS_ITEMS(array, item);
        bool seen[MOST] = {0};
        for (size_t i = 0; i < count; i++) {
            assert_true(!i || items[i - 1].start <= items[i].start);
            assert_int_equal(items[i].start, starts[items[i].number]);
            assert_false(seen[items[i].number]);
            seen[items[i].number] = true;
        }
        for (uint64_t step = 0; step < 128; step++) {
            uint64_t address = (step / 2 << 58) - step % 2;
            size_t below = count_by_loop(starts, count, address);
            assert_int_equal(bks_count_at_or_below(&array, sizeof(item), address), below);
            assert_ptr_equal(bks_last_at_or_below(&array, sizeof(item), address),
                             below ? items + below - 1 : NULL);
        }
        bks_writer_deinit(&array);
    }
}

TEST(a_range_holds_its_start_but_not_its_end) {
    typedef struct range {
        uint64_t start, end;
    } range;
    range ranges[] = {{10, 20}, {20, 21}, {30, 40}};
    const bks_writer array = {.data = (uint8_t *)ranges, .size = sizeof ranges};
    for (uint64_t address = 0; address < 50; address++) {
        const range *holder = NULL;
        uint64_t distance = UINT64_MAX;
        for (const range *each = ranges; each < ranges + BKS_COUNT(ranges); each++) {
            if (each->start > address)
                distance = bks_min(distance, each->start - address);
            else if (address < each->end)
                holder = each;
        }
        assert_ptr_equal(bks_item_holding(&array, sizeof(range), address), holder);
        assert_int_equal(bks_distance_to_next(&array, sizeof(range), address), distance);
    }
}

TEST(an_array_that_ran_out_of_memory_keeps_its_items_and_takes_no_more) {
    bks_writer array = {0};
    item next = {0};
    faults_arm(FAULT_MEMORY, 2, false);
    while (BKS_APPEND(array, next))
        next.number++;
    assert_true(faults_disarm());
    assert_false(BKS_APPEND(array, next));
    assert_true(next.number > 0);
    assert_int_equal(array.size, next.number * sizeof next);
    for (size_t i = 0; i < next.number; i++)
        assert_int_equal(BKS_ITEMS(array, item)[i].number, i);
    bks_writer_deinit(&array);
    assert_true(BKS_APPEND(array, next));
    bks_writer_deinit(&array);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_search_counts_the_keys_at_or_below),
        cmocka_unit_test(a_search_of_unsorted_keys_stays_within_them),
        cmocka_unit_test(the_middle_of_a_huge_table_does_not_overflow),
        cmocka_unit_test(keys_may_be_narrow_and_unaligned),
        cmocka_unit_test(a_sorted_array_keeps_its_items_and_finds_the_last_at_or_below),
        cmocka_unit_test(a_range_holds_its_start_but_not_its_end),
        cmocka_unit_test(an_array_that_ran_out_of_memory_keeps_its_items_and_takes_no_more),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
