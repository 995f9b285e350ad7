#include "base/array.h"

static int by_start(const void *a, const void *b) {
    return bks_compare(*(const uint64_t *)a, *(const uint64_t *)b);
}

void bks_sort_by_start(bks_writer *array, size_t item_size) {
    bks_sort(array, item_size, by_start);
}
