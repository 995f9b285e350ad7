#include "profile/queue.h"

static bool is_before(const queued *a, const queued *b) {
    return a->time != b->time ? a->time < b->time : a->serial < b->serial;
}

static size_t size_of(const event *e) {
    return sizeof *e + e->chain.size + e->stack.size + e->mapping.build_id_size +
           strlen(e->mapping.path) + 1;
}

static const void *append(uint8_t **end, const void *data, size_t size) {
    const void *start = size ? memcpy(*end, data, size) : NULL;
    *end += size;
    return start;
}

static event *copy_of(const event *e, bool is_borrowed) {
    event *copy = cli_allocated(malloc(size_of(e) - (is_borrowed ? e->stack.size : 0)));
    uint8_t *end = (uint8_t *)(copy + 1);
    *copy = *e;
    copy->chain.data = append(&end, e->chain.data, e->chain.size);
    if (!is_borrowed)
        copy->stack.data = append(&end, e->stack.data, e->stack.size);
    copy->mapping.build_id = append(&end, e->mapping.build_id, e->mapping.build_id_size);
    copy->mapping.path = append(&end, e->mapping.path, strlen(e->mapping.path) + 1);
    return copy;
}

void queue_add(queue *q, const event *e) {
    bool is_borrowed = bks_address(e->stack.data) - bks_address(q->lender.data) < q->lender.size;
    const queued added = {e->time, q->serial++, copy_of(e, is_borrowed), is_borrowed};
    size_t at = BKS_ITEM_COUNT(q->heap, queued);
    (void)cli_append(&q->heap, sizeof added);
    queued *heap = BKS_ITEMS(q->heap, queued);
    for (; at && is_before(&added, &heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = added;
    q->bytes += size_of(e);
}

void queue_stop_borrowing(queue *q) {
    BKS_FOR_EACH (queued, item, q->heap) {
        if (!item->is_borrowed)
            continue;
        event *borrower = item->copy;
        item->copy = copy_of(borrower, false);
        item->is_borrowed = false;
        free(borrower);
    }
}

event *queue_take(queue *q, uint64_t latest) {
    queued *heap = BKS_ITEMS(q->heap, queued);
    if (!q->heap.size || heap[0].time > latest)
        return NULL;
    event *first = heap[0].copy;
    q->heap.size -= sizeof *heap;
    size_t count = BKS_ITEM_COUNT(q->heap, queued), at = 0;
    for (size_t child = 1; child < count; child = 2 * at + 1) {
        child += child + 1 < count && is_before(&heap[child + 1], &heap[child]);
        if (!is_before(&heap[child], &heap[count]))
            break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = heap[count];
    q->bytes -= size_of(first);
    return first;
}

void queue_deinit(queue *q) {
    BKS_FOR_EACH (queued, item, q->heap)
        free(item->copy);
    bks_writer_deinit(&q->heap);
}
