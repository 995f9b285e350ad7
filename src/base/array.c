#include "base/array.h"

#include <stdlib.h>

static int by_start(const void *a, const void *b) {
    return bks_compare(*(const uint64_t *)a, *(const uint64_t *)b);
}

void bks_sort(bks_writer *array, size_t item_size, int (*compare)(const void *, const void *)) {
    for (size_t at = item_size; at < array->size; at += item_size) {
        if (compare(array->data + at - item_size, array->data + at) > 0) {
            qsort(array->data, array->size / item_size, item_size, compare);
            return;
        }
    }
}

void bks_sort_by_start(bks_writer *array, size_t item_size) {
    bks_sort(array, item_size, by_start);
}
