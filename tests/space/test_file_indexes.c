#include <pthread.h>

#include "base/array.h"
#include "space/file_indexes.h"
#include "support/unit.h"

static const bks_writer *add_word(bks_file_indexes *indexes, uint64_t variant, uint64_t word) {
    bks_writer bytes = {0};
    bks_write_u64(&bytes, word);
    return bks_file_index_add(indexes, BKS_INDEX_EH_FRAME, variant, bytes);
}

static void an_index_lasts_as_long_as_any_holder_of_its_file(void **state) {
    bks_file_indexes spares[3];
    (void)state;
    bks_file_indexes *first = bks_file_indexes_hold(7, &spares[0]);
    const bks_writer *added = add_word(first, 1, 42);
    bks_file_indexes *second = bks_file_indexes_hold(7, &spares[1]);
    bks_file_indexes *other = bks_file_indexes_hold(8, &spares[2]);
    bks_file_indexes_release(first);
    assert_non_null(added);
    assert_ptr_equal(bks_file_index(second, BKS_INDEX_EH_FRAME, 1), added);
    assert_null(bks_file_index(second, BKS_INDEX_EH_FRAME, 2));
    assert_null(bks_file_index(second, BKS_INDEX_DEBUG_FRAME, 1));
    assert_null(bks_file_index(other, BKS_INDEX_EH_FRAME, 1));
    bks_file_indexes_release(second);
    bks_file_indexes_release(other);
    first = bks_file_indexes_hold(7, &spares[0]);
    assert_null(bks_file_index(first, BKS_INDEX_EH_FRAME, 1));
    bks_file_indexes_release(first);
}

static void files_past_the_limit_have_indexes_of_their_own(void **state) {
    enum { FILES = 5000 };
    static bks_file_indexes spares[FILES], *held[FILES];
    (void)state;
    for (uint64_t file = 0; file < FILES; file++) {
        held[file] = bks_file_indexes_hold(file, &spares[file]);
        assert_null(bks_file_index(held[file], BKS_INDEX_EH_FRAME, 0));
        assert_non_null(add_word(held[file], 0, file));
    }
    assert_ptr_equal(held[0], &spares[0]);
    assert_ptr_equal(held[FILES - 1], &spares[FILES - 1]);
    for (size_t i = 0; i < FILES; i++)
        bks_file_indexes_release(held[i]);
}

/* Neighbouring files compete for the same places. */
static void *come_and_go(void *mistakes) {
    for (uint64_t round = 0; round < 100000; round++) {
        uint64_t file = 1 + round % 3;
        bks_file_indexes spare, *held = bks_file_indexes_hold(file, &spare);
        const bks_writer *index = bks_file_index(held, BKS_INDEX_EH_FRAME, 0);
        if (!index)
            index = add_word(held, 0, file);
        *(size_t *)mistakes += !index || *BKS_ITEMS(*index, uint64_t) != file;
        bks_file_indexes_release(held);
    }
    return NULL;
}

static void threads_never_get_another_files_index(void **state) {
    pthread_t threads[3];
    size_t mistakes[BKS_COUNT(threads)] = {0};
    (void)state;
    for (size_t i = 0; i < BKS_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, come_and_go, &mistakes[i]), 0);
    for (size_t i = 0; i < BKS_COUNT(threads); i++) {
        assert_int_equal(pthread_join(threads[i], NULL), 0);
        assert_int_equal(mistakes[i], 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_index_lasts_as_long_as_any_holder_of_its_file),
        cmocka_unit_test(files_past_the_limit_have_indexes_of_their_own),
        cmocka_unit_test(threads_never_get_another_files_index)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
