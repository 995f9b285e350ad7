/* When the writer frees what it has unlinked. The linker sends its calls through the wrappers. */
#include <pthread.h>
#include <stdlib.h>

#include "base/pool.h"
#include "registry/local.h"
#include "registry/writer.h"
#include "support/unit.h"

enum { SLOTS = 64, CODE = 0x100000, CODE_SIZE = 0x100 };

/* Allocations that are watched. A slot is cleared when its allocation is freed. */
static void *watched[SLOTS];

static void forget(const void *allocation) {
    for (size_t i = 0; i < SLOTS; i++)
        if (watched[i] == allocation)
            watched[i] = NULL;
}

void __real_free(void *allocation);
void __real_bks_pool_free(void *allocation);

void __wrap_free(void *allocation) {
    forget(allocation);
    __real_free(allocation);
}

typedef struct record {
    bks_garbage garbage;
    bks_registry_region region;
} record;

void __wrap_bks_pool_free(void *allocation) {
    forget(allocation);
    ((record *)allocation)->region.id = 0; /* for a reader that still holds it to see */
    __real_bks_pool_free(allocation);
}

static void no_advice(void *slab, size_t size) { (void)slab, (void)size; }

static record *add_region(uint64_t start) {
    record *added = bks_pool_allocate(sizeof *added, no_advice);
    assert_non_null(added);
    added->region = (bks_registry_region){
        .start = start, .code_size = CODE_SIZE, .record_size = sizeof added->region, .id = start};
    assert_true(bks_registry_add(&added->region));
    return added;
}

/* Garbage of both kinds, by turns. */
static void discard(size_t slot) {
    if (slot % 2) {
        record *added = add_region(CODE);
        watched[slot] = added;
        bks_registry_remove(&added->region, added);
    } else {
        watched[slot] = malloc(sizeof(bks_garbage));
        assert_non_null(watched[slot]);
        bks_registry_defer(watched[slot], sizeof(bks_garbage));
    }
}

static size_t unfreed(void) {
    size_t count = 0;
    for (size_t i = 0; i < SLOTS; i++)
        count += watched[i] != NULL;
    return count;
}

static size_t unfreed_after_collecting(void) {
    bks_registry_collect();
    return unfreed();
}

static bks_pin pin(void) { return bks_registry_pin(bks_registry_ours()); }

TEST(without_readers_one_collection_frees_everything) {
    discard(0);
    discard(1);
    assert_int_equal(unfreed(), 2);
    assert_int_equal(unfreed_after_collecting(), 0);
    uint64_t epoch = bks_registry_ours()->epoch;
    bks_registry_defer(NULL, 0);
    bks_registry_collect();
    assert_int_equal(bks_registry_ours()->epoch, epoch);
}

TEST(nothing_is_freed_until_the_last_pin_goes) {
    for (int parity = 0; parity < 2; parity++) {
        bks_registry_ours()->epoch = (uint64_t)parity;
        bks_pin first = pin(), second = pin();
        for (size_t i = 0; i < SLOTS; i++) {
            discard(i);
            assert_int_equal(unfreed_after_collecting(), i + 1);
        }
        bks_registry_unpin(first);
        assert_int_equal(unfreed_after_collecting(), SLOTS);
        bks_registry_unpin(second);
        assert_int_equal(unfreed_after_collecting(), 0);
    }
}

/* A reader can be held up between reading the epoch and counting itself, for any time. */
TEST(a_reader_that_counts_itself_under_an_old_epoch_is_safe) {
    for (size_t parity = 0; parity < 2; parity++) {
        bks_pin late = {&bks_registry_ours()->readers[parity], 0};
        bks_atomic_add(late.word, 1);
        discard(0);
        discard(1);
        assert_int_equal(unfreed_after_collecting(), 2);
        assert_int_equal(unfreed_after_collecting(), 2);
        bks_registry_unpin(late);
        assert_int_equal(unfreed_after_collecting(), 0);
    }
}

TEST(readers_that_always_overlap_do_not_hold_garbage_for_ever) {
    bks_pin held = pin();
    for (size_t i = 0; i < SLOTS; i++) {
        discard(i);
        assert_in_range(unfreed_after_collecting(), 1, 2);
        bks_pin next = pin();
        bks_registry_unpin(held);
        held = next;
    }
    bks_registry_unpin(held);
    assert_int_equal(unfreed_after_collecting(), 0);
}

TEST(a_lookup_pins_what_it_finds_and_nothing_if_it_misses) {
    record *found = add_region(CODE);
    watched[0] = found;
    bks_pin held, none;
    assert_ptr_equal(bks_registry_find_local(CODE + CODE_SIZE - 1, &held), &found->region);
    assert_null(bks_registry_find_local(CODE + CODE_SIZE, &none));
    assert_null(none.word);
    uint64_t retirements = bks_registry_count_changes().retirements;
    bks_registry_remove(&found->region, found);
    assert_int_equal(bks_registry_count_changes().retirements, retirements + 1);
    assert_null(bks_registry_find_local(CODE, &none));
    assert_int_equal(unfreed_after_collecting(), 1);
    assert_int_equal(found->region.id, CODE);
    bks_registry_unpin(held);
    assert_int_equal(unfreed_after_collecting(), 0);
}

TEST(a_node_that_falls_out_of_the_tree_waits_for_readers_too) {
    record *low = add_region(CODE), *high = add_region(CODE + CODE_SIZE);
    watched[0] = bks_pointer(bks_registry_ours()->root - sizeof(bks_garbage));
    bks_pin held = pin();
    bks_registry_remove(&low->region, low);
    bks_registry_remove(&high->region, high);
    assert_int_equal(unfreed_after_collecting(), 1);
    bks_registry_unpin(held);
    assert_int_equal(unfreed_after_collecting(), 0);
}

TEST(a_forked_child_forgets_the_pins_of_both_epochs) {
    bks_pin first = pin();
    discard(0);
    bks_registry_collect();
    assert_ptr_not_equal(pin().word, first.word);
    discard(1);
    assert_int_equal(unfreed_after_collecting(), 2);
    bks_registry_forget_readers();
    assert_int_equal(unfreed_after_collecting(), 0);
}

/* Each reader may hold whatever was unlinked after it took its pin. */
TEST(in_any_order_of_events_a_pin_protects_all_later_garbage) {
    enum { READERS = 3 };
    bks_pin pins[READERS] = {0};
    uint64_t may_hold[READERS] = {0}, seed = 1;
    size_t drains = 0;
    for (int round = 0; round < 50000; round++) {
        size_t reader = random_below(&seed, 2 * READERS), slot = random_below(&seed, SLOTS);
        if (reader < READERS) {
            bks_registry_unpin(pins[reader]);
            pins[reader] = pins[reader].word ? (bks_pin){0} : pin();
            may_hold[reader] = 0;
        } else if (reader > READERS && !watched[slot]) {
            discard(slot);
            for (size_t r = 0; r < READERS; r++)
                may_hold[r] |= pins[r].word ? BKS_BIT(slot) : 0;
        } else {
            bks_registry_collect();
            for (uint64_t held = may_hold[0] | may_hold[1] | may_hold[2]; held; held &= held - 1)
                assert_non_null(watched[bks_lowest_bit(held)]);
            if (!pins[0].word && !pins[1].word && !pins[2].word) {
                assert_int_equal(unfreed(), 0);
                drains++;
            }
        }
    }
    assert_true(drains > 100);
    for (size_t r = 0; r < READERS; r++)
        bks_registry_unpin(pins[r]);
    assert_int_equal(unfreed_after_collecting(), 0);
}

TEST(the_nearest_region_above_is_found) {
    enum { COUNT = 200 };
    record *records[COUNT];
    uint64_t seed = 2, start = CODE;
    for (size_t i = 0; i < COUNT; i++) {
        start += CODE_SIZE + random_below(&seed, BKS_BIT(random_below(&seed, 40)));
        records[i] = add_region(start);
    }
    for (size_t i = 0; i <= COUNT; i++) {
        uint64_t after = i ? records[i - 1]->region.start + 1 : 0;
        uint64_t last = i < COUNT ? records[i]->region.start : UINT64_MAX - 1;
        const uint64_t addresses[] = {after, after + random_below(&seed, last - after), last};
        for (size_t k = 0; k < BKS_COUNT(addresses); k++) {
            bks_pin held;
            assert_ptr_equal(bks_registry_first_from(bks_registry_ours(), addresses[k], &held),
                             i < COUNT ? &records[i]->region : NULL);
            bks_registry_unpin(held);
        }
    }
    for (size_t i = 0; i < COUNT; i++)
        bks_registry_remove(&records[i]->region, records[i]);
    bks_registry_collect();
}

static record *abandon_a_pin(void) {
    record *found = add_region(CODE);
    bks_pin held;
    assert_ptr_equal(bks_registry_find_local(CODE, &held), &found->region);
    return found;
}

static void assert_garbage_is_freed(void) {
    discard(0);
    discard(1);
    assert_int_equal(unfreed_after_collecting(), 0);
}

/* Its reader may only be held up, so its record must stay, even once the slot is taken back. */
TEST(an_abandoned_pin_costs_its_own_record_alone) {
    record *records[4 * BKS_PIN_SLOTS];
    for (size_t i = 0; i < BKS_COUNT(records); i++) {
        records[i] = abandon_a_pin();
        bks_registry_remove(&records[i]->region, records[i]);
        assert_garbage_is_freed();
    }
    for (size_t i = 0; i < BKS_COUNT(records); i++)
        assert_int_equal(records[i]->region.id, CODE);
}

TEST(pins_may_be_abandoned_while_no_writer_looks) {
    record *found = abandon_a_pin();
    for (size_t i = 0; i < 4 * (size_t)BKS_PIN_SLOTS; i++) {
        bks_pin held;
        assert_non_null(bks_registry_find_local(CODE, &held));
    }
    bks_registry_remove(&found->region, found);
    assert_garbage_is_freed();
    assert_int_equal(found->region.id, CODE);
}

static _Atomic(int) hits, spoiled, finished;

static void *read_regions(void *unused) {
    while (!finished) {
        bks_pin held;
        const volatile bks_registry_region *region = bks_registry_find_local(CODE, &held);
        for (int i = 0; region && i < 100; i++)
            spoiled += region->id != CODE;
        hits += region != NULL;
        bks_registry_unpin(held);
    }
    return unused;
}

TEST(a_thread_never_sees_a_freed_region) {
    pthread_t reader;
    assert_int_equal(pthread_create(&reader, NULL, read_regions, NULL), 0);
    for (int round = 0; round < 20000 || hits < 100; round++) {
        record *added = add_region(CODE);
        bks_registry_collect();
        bks_registry_remove(&added->region, added);
        bks_registry_collect();
    }
    finished = 1;
    pthread_join(reader, NULL);
    bks_registry_collect();
    assert_int_equal(spoiled, 0);
}

int main(void) {
    if (bks_registry_open(NULL) != BKS_OK)
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_readers_one_collection_frees_everything),
        cmocka_unit_test(nothing_is_freed_until_the_last_pin_goes),
        cmocka_unit_test(a_reader_that_counts_itself_under_an_old_epoch_is_safe),
        cmocka_unit_test(readers_that_always_overlap_do_not_hold_garbage_for_ever),
        cmocka_unit_test(a_lookup_pins_what_it_finds_and_nothing_if_it_misses),
        cmocka_unit_test(a_node_that_falls_out_of_the_tree_waits_for_readers_too),
        cmocka_unit_test(a_forked_child_forgets_the_pins_of_both_epochs),
        cmocka_unit_test(in_any_order_of_events_a_pin_protects_all_later_garbage),
        cmocka_unit_test(a_thread_never_sees_a_freed_region),
        cmocka_unit_test(the_nearest_region_above_is_found),
        cmocka_unit_test(an_abandoned_pin_costs_its_own_record_alone),
        cmocka_unit_test(pins_may_be_abandoned_while_no_writer_looks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
