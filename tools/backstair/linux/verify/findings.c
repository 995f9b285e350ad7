#include "findings.h"

#include <stdlib.h>
#include <string.h>

#include "base/scratch.h"
#include "text.h"

static finding *finding_at(const finding_set *set, size_t index) {
    return BKS_ITEMS(*set, finding *)[index];
}

static void append(finding_set *set, finding *item) {
    *(finding **)cli_append(set, sizeof(finding *)) = item;
}

static char *copy_text(const char *text) {
    return cli_allocated(bks_copy_text(text, strlen(text)));
}

finding *findings_find(const finding_set *all, uint64_t pc, uint64_t owner) {
    for (size_t i = findings_count(all); i-- > 0;) {
        finding *item = finding_at(all, i);
        if (item->pc == pc && item->owner == owner)
            return item;
    }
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
    BKS_FOR_EACH (finding *, item, *charges)
        (*item)->charges--;
    charges->size = 0;
}

/* Whether an earlier finding that stands has the same first `length` bytes in its place. Code that
 * was compiled twice has the same place at two addresses. */
static bool was_reported(const finding_set *all, size_t index, size_t length) {
    const finding *item = finding_at(all, index);
    for (size_t i = 0; i < index; i++) {
        const finding *earlier = finding_at(all, i);
        if (earlier->charges && earlier->is_wrong == item->is_wrong &&
            !strncmp(earlier->place, item->place, length))
            return true;
    }
    return false;
}

size_t findings_report(const finding_set *all) {
    size_t wrong = 0;
    for (size_t i = 0; i < findings_count(all); i++) {
        const finding *item = finding_at(all, i);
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
    BKS_FOR_EACH (finding *, item, *all) {
        free((*item)->place);
        free((*item)->problem);
        free(*item);
    }
    bks_writer_deinit(all);
}
