/* The kernel's doubly linked lists, which may be damaged, or changing under a running guest. */
#include <search.h>

#include "state.h"

enum { MAX_LIST_LENGTH = 1 << 22, NEXT = 0, PREVIOUS = 1 };

typedef struct walk {
    kernel *self;
    uint64_t head;
    field link;
    list_visitor visit;
    void *context;
    void *seen; /* a tree of addresses */
    size_t length;
    const char *problem;
    uint64_t place;
} walk;

static int compare_addresses(const void *a, const void *b) {
    return compare((uintptr_t)a, (uintptr_t)b);
}

static void keep(void *address) { (void)address; }

static const char *inspect(walk *list, uint64_t node, uint64_t from, int direction,
                           uint64_t links[2]) {
    memory *space = &list->self->memory;
    if (tfind((void *)(uintptr_t)node, &list->seen, compare_addresses))
        return "loops";
    if (list->length++ >= MAX_LIST_LENGTH)
        return "is too long";
    bks_status status = memory_read(space, node, links, 2 * sizeof *links);
    if (status != BKS_OK)
        return status == BKS_ERROR_NOT_IN_DUMP ? "leaves the dump" : "leads to unmapped memory";
    /* A wild pointer must not become an item, so one neighbour has to agree. */
    bool is_linked =
        links[!direction] == from ||
        memory_peek(space, links[direction] + (direction == NEXT ? WORD : 0), WORD) == node;
    return is_linked ? NULL : "is broken";
}

static bks_status follow(walk *list, int direction) {
    uint64_t links[2];
    list->place = list->head;
    list->problem = "cannot be read";
    if (memory_read(&list->self->memory, list->head, links, sizeof links) != BKS_OK)
        return BKS_OK;
    list->problem = NULL;
    for (uint64_t from = list->head; links[direction] != list->head; from = list->place) {
        list->place = links[direction];
        list->problem = inspect(list, list->place, from, direction, links);
        if (list->problem)
            return BKS_OK;
        if (!tsearch((void *)(uintptr_t)list->place, &list->seen, compare_addresses))
            return BKS_ERROR_NO_MEMORY;
        TRY(list->visit(list->self, list->place - list->link.offset, list->context));
    }
    return BKS_OK;
}

bks_status list_each(kernel *self, uint64_t head, field link, const char *what, list_visitor visit,
                     void *context) {
    if (!head || !link.size)
        return BKS_OK;
    walk list = {.self = self, .head = head, .link = link, .visit = visit, .context = context};
    bks_status status = follow(&list, NEXT);
    if (status == BKS_OK && list.problem) {
        self->broken_lists++;
        kernel_warn(self, "the list of %s %s at 0x%" PRIx64 "; some may be missing", what,
                    list.problem, list.place);
        status = follow(&list, PREVIOUS);
    }
    tdestroy(list.seen, keep);
    return status;
}
