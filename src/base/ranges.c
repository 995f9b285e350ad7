#include "base/ranges.h"

#include "base/array.h"
#include <stdlib.h>

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };

void bks_ranges_add(bks_ranges *ranges, uint64_t start, uint64_t size, uint64_t value) {
    bks_range range = {start, start + size, value, 0};
    if (range.end > range.start)
        bks_write_bytes(&ranges->list, &range, sizeof range);
}

static void sort_by_digit(const bks_range *from, bks_range *to, size_t count, unsigned shift) {
    size_t places[DIGITS + 1] = {0};
    for (size_t i = 0; i < count; i++)
        places[(from[i].start >> shift) % DIGITS + 1]++;
    for (size_t digit = 1; digit < DIGITS; digit++)
        places[digit] += places[digit - 1];
    for (size_t i = 0; i < count; i++)
        to[places[(from[i].start >> shift) % DIGITS]++] = from[i];
}

/* A radix sort: a module's addresses differ in only three or four bytes. */
static bool sort_by_start(bks_range *list, size_t count) {
    uint64_t varying = 0;
    for (size_t i = 1; i < count; i++)
        varying |= list[i].start ^ list[0].start;
    if (!varying)
        return true;
    bks_range *spare = malloc(count * sizeof *spare), *from = list;
    if (!spare)
        return false;
    for (unsigned shift = 0; shift < 64; shift += DIGIT_BITS) {
        if ((varying >> shift) % DIGITS) {
            bks_range *to = from == list ? spare : list;
            sort_by_digit(from, to, count, shift);
            from = to;
        }
    }
    if (from != list)
        memcpy(list, from, count * sizeof *list);
    free(spare);
    return true;
}

bool bks_ranges_sort(bks_ranges *ranges) {
    size_t count = bks_ranges_count(ranges);
    if (ranges->list.failed || (count && !sort_by_start(bks_ranges_at(ranges, 0), count))) {
        bks_ranges_deinit(ranges);
        return false;
    }
    uint64_t reach = 0;
    for (size_t i = 0; i < count; i++)
        reach = bks_ranges_at(ranges, i)->reach = bks_max(reach, bks_ranges_at(ranges, i)->end);
    return true;
}

size_t bks_ranges_rank(const bks_ranges *ranges, uint64_t address) {
    return bks_count_at_or_below(&ranges->list, sizeof(bks_range), address);
}

const bks_range *bks_ranges_find(const bks_ranges *ranges, uint64_t address) {
    const bks_range *best = NULL;
    for (size_t i = bks_ranges_rank(ranges, address); i--;) {
        const bks_range *range = bks_ranges_at(ranges, i);
        if (range->reach <= address)
            break;
        if (address < range->end && (!best || range->value > best->value))
            best = range;
    }
    return best;
}
