#include "findings.h"

#include <stdlib.h>
#include <string.h>

#include "text.h"

static void append(finding_set *set, finding *item) {
    set->items = (finding **)cli_resize((void *)set->items, set->count + 1, sizeof *set->items);
    set->items[set->count++] = item;
}

static char *copy_text(const char *text) {
    size_t size = strlen(text) + 1;
    return memcpy(cli_resize(NULL, size, 1), text, size);
}

finding *findings_find(const finding_set *all, uint64_t pc, uint64_t owner) {
    for (size_t i = all->count; i-- > 0;)
        if (all->items[i]->pc == pc && all->items[i]->owner == owner)
            return all->items[i];
    return NULL;
}

static char *name_place(uint64_t pc, const bks_symbol *symbol) {
    char text[1024];
    while (symbol && symbol->outer)
        symbol = symbol->outer;
    if (symbol && symbol->function && symbol->start)
        (void)snprintf(text, sizeof text, "%.900s+%" PRIu64, symbol->function, pc - symbol->start);
    else if (symbol && symbol->module && !symbol->jit)
        (void)snprintf(text, sizeof text, "%.900s+0x%" PRIx64, symbol->module,
                       pc - symbol->module_base);
    else
        (void)snprintf(text, sizeof text, "0x%" PRIx64, pc);
    return copy_text(text);
}

finding *findings_add(finding_set *all, uint64_t pc, uint64_t owner, const bks_symbol *symbol,
                      const char *problem, bool is_wrong) {
    finding *item = cli_resize(NULL, 1, sizeof *item);
    *item = (finding){pc, owner, name_place(pc, symbol), copy_text(problem), is_wrong, 0};
    append(all, item);
    return item;
}

void findings_charge(finding_set *charges, finding *item) {
    if (findings_find(charges, item->pc, item->owner))
        return;
    append(charges, item);
    item->charges++;
}

void findings_excuse(finding_set *charges) {
    for (; charges->count; charges->count--)
        charges->items[charges->count - 1]->charges--;
}

/* Whether an earlier finding that stands has the same first `length` bytes in its place. Code that
 * was compiled twice has the same place at two addresses. */
static bool was_reported(const finding_set *all, size_t index, size_t length) {
    const finding *item = all->items[index];
    for (size_t i = 0; i < index; i++)
        if (all->items[i]->charges && all->items[i]->is_wrong == item->is_wrong &&
            !strncmp(all->items[i]->place, item->place, length))
            return true;
    return false;
}

size_t findings_report(const finding_set *all) {
    size_t wrong = 0;
    for (size_t i = 0; i < all->count; i++) {
        const finding *item = all->items[i];
        /* A missing table is noted once for each function. */
        const char *plus = item->is_wrong ? NULL : strrchr(item->place, '+');
        size_t length = (plus ? (size_t)(plus - item->place) : strlen(item->place)) + 1;
        if (!item->charges || was_reported(all, i, length))
            continue;
        wrong += item->is_wrong;
        (void)fputs(item->is_wrong ? "wrong: " : "note: ", stdout);
        text_print(stdout, item->place);
        (void)printf(": %s\n", item->problem);
    }
    return wrong;
}

void findings_deinit(finding_set *all) {
    for (size_t i = 0; i < all->count; i++) {
        free(all->items[i]->place);
        free(all->items[i]->problem);
        free(all->items[i]);
    }
    free((void *)all->items);
}
