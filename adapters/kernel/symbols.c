#include "symbols.h"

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
    function added = {start, table->names.count};
    if (!RESERVE(table->names, length + 1) || !APPEND(table->functions, added))
        return false;
    memcpy(table->names.items + added.name, name, length);
    table->names.items[added.name + length] = 0;
    table->names.count += length + 1;
    return true;
}

static int compare_functions(const void *first, const void *second) {
    const function *a = first;
    const function *b = second;
    return a->start != b->start ? compare(a->start, b->start) : compare(a->name, b->name);
}

void functions_sort(function_table *table) {
    const function *items = table->functions.items;
    /* kallsyms arrives sorted. */
    for (size_t i = 1; i < table->functions.count; i++)
        if (items[i].start < items[i - 1].start) {
            SORT(table->functions, compare_functions);
            return;
        }
}

void functions_deinit(function_table *table) {
    free(table->functions.items);
    free(table->names.items);
    *table = (function_table){0};
}

const char *functions_find(const function_table *table, uint64_t address, uint64_t *start) {
    size_t count = COUNT_UP_TO(table->functions, address);
    if (!count)
        return NULL;
    *start = table->functions.items[count - 1].start;
    const function *found =
        &table->functions.items[*start ? COUNT_UP_TO(table->functions, *start - 1) : 0];
    return table->names.items + found->name;
}

uint64_t functions_address_of(const function_table *table, const char *name) {
    uint64_t address = 0;
    for (size_t i = 0; i < table->functions.count; i++) {
        const function *each = &table->functions.items[i];
        if (strcmp(table->names.items + each->name, name) != 0)
            continue;
        if (address)
            return 0;
        address = each->start;
    }
    return address;
}
