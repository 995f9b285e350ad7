#include "symbols/functions.h"

void landmarks_offer(landmarks *marks, const char *name, size_t length, uint64_t address) {
    /* This sees every symbol of the kernel. With constant lengths it becomes a few comparisons. */
#define OFFER(landmark)                                                                            \
    if (length == sizeof #landmark - 1 && !memcmp(name, #landmark, sizeof #landmark - 1) &&        \
        !marks->landmark)                                                                          \
        marks->landmark = address;
    EACH_LANDMARK(OFFER)
#undef OFFER
}

bool functions_add(function_table *table, const char *name, size_t length, uint64_t start) {
    if (!length || name[0] == '$' || name[0] == '.')
        return true;
    function added = {start, table->names.size};
    bks_write_bytes(&table->names, name, length + 1);
    return !table->names.failed && BKS_APPEND(table->functions, added);
}

static int compare_functions(const void *first, const void *second) {
    const function *a = first;
    const function *b = second;
    return a->start != b->start ? bks_compare(a->start, b->start) : bks_compare(a->name, b->name);
}

void functions_sort(function_table *table) {
    bks_sort(&table->functions, sizeof(function), compare_functions);
}

void functions_deinit(function_table *table) {
    bks_writer_deinit(&table->functions);
    bks_writer_deinit(&table->names);
}

const char *functions_find(const function_table *table, uint64_t address, uint64_t *start) {
    const function *last = bks_last_at_or_below(&table->functions, sizeof *last, address);
    if (!last)
        return NULL;
    *start = last->start;
    size_t first = *start ? bks_count_at_or_below(&table->functions, sizeof *last, *start - 1) : 0;
    return BKS_ITEMS(table->names, char) + BKS_ITEMS(table->functions, function)[first].name;
}

uint64_t functions_address_of(const function_table *table, const char *name) {
    uint64_t address = 0;
    BKS_FOR_EACH (function, each, table->functions) {
        if (strcmp(BKS_ITEMS(table->names, char) + each->name, name) != 0)
            continue;
        if (address)
            return 0;
        address = each->start;
    }
    return address;
}
