/* A reader counts itself under the epoch's parity. Garbage is freed after each count has been seen
 * at zero since it was unlinked; flipping the epoch in between lets the busy one drain. */
#include "registry/writer.h"

#include <stdlib.h>

#include "base/pool.h"
#include "registry/local.h"

/* On the heap and never freed: other copies link to it, and may outlive this one. */
static uint64_t ours_address;
static struct garbage {
    bks_garbage *blocks, *pooled;
} fresh, aged;

bks_registry_header *bks_registry_ours(void) { return bks_pointer(bks_atomic_load(&ours_address)); }

/* Whoever claims the first anchor heads the list that all anchors then share. */
static void claim(void *context, bks_registry_anchor *anchor) {
    uint64_t *head = context;
    uint64_t found =
        bks_atomic_claim(&anchor->first, *head ? *head : bks_address(bks_registry_ours()));
    if (!*head)
        *head = found;
}

static void find_head(void *context, bks_registry_anchor *anchor) {
    uint64_t *head = context;
    if (!*head)
        *head = bks_atomic_load(&anchor->first);
}

/* Threads may run this at once: each step is a claim that all of them make alike. */
static void join(void) {
    uint64_t head = 0;
    bks_os_each_anchor(find_head, &head);
    bks_os_each_anchor(claim, &head);
    for (bks_registry_header *at = bks_pointer(head); at && at != bks_registry_ours();)
        at = bks_pointer(bks_atomic_claim(&at->next, bks_address(bks_registry_ours())));
}

bks_status bks_registry_open(bks_error *error) {
    static uint64_t joined;
    if (bks_atomic_load(&joined))
        return BKS_OK;
    bks_registry_header *registry = calloc(1, sizeof *registry);
    if (!registry)
        return bks_fail_no_memory(error);
    registry->magic = BKS_REGISTRY_MAGIC;
    registry->major = BKS_REGISTRY_MAJOR;
    registry->minor = BKS_REGISTRY_MINOR;
    if (bks_atomic_claim(&ours_address, bks_address(registry)) != bks_address(registry))
        free(registry);
    join();
    bks_atomic_store(&joined, 1);
    return BKS_OK;
}

const bks_registry_region *bks_registry_holder(uint64_t address) {
    return bks_registry_ours() ? bks_tree_overlap(&bks_registry_ours()->root, address, 1) : NULL;
}

bks_status bks_registry_check_free(uint64_t start, uint64_t size, bks_error *error) {
    const bks_registry_region *other = bks_tree_overlap(&bks_registry_ours()->root, start, size);
    if (!other)
        return BKS_OK;
    return bks_fail(error, BKS_ERROR_OVERLAP,
                    "0x%" PRIx64 "-0x%" PRIx64 " overlaps the region at 0x%" PRIx64 "-0x%" PRIx64,
                    start, start + size, other->start, other->start + other->code_size);
}

bool bks_registry_add(const bks_registry_region *region) {
    if (!bks_tree_insert(&bks_registry_ours()->root, region))
        return false;
    bks_atomic_add(&bks_registry_ours()->commits, 1);
    return true;
}

static void push(bks_garbage **list, bks_garbage *garbage) {
    if (!garbage)
        return;
    garbage->next = *list;
    *list = garbage;
}

void bks_registry_defer(void *allocation) { push(&fresh.blocks, allocation); }

void bks_registry_remove(const bks_registry_region *region, void *allocation) {
    bks_registry_defer(bks_tree_remove(&bks_registry_ours()->root, region));
    bks_atomic_add(&bks_registry_ours()->retirements, 1);
    push(&fresh.pooled, allocation);
}

static void release_all(bks_garbage *list, void (*release)(void *)) {
    while (list) {
        bks_garbage *next = list->next;
        release(list);
        list = next;
    }
}

void bks_registry_collect(void) {
    bks_registry_header *registry = bks_registry_ours();
    while ((fresh.blocks || fresh.pooled || aged.blocks || aged.pooled) &&
           !bks_atomic_load(&registry->readers[(registry->epoch + 1) & 1])) {
        release_all(aged.blocks, free);
        release_all(aged.pooled, bks_pool_free);
        aged = fresh;
        fresh = (struct garbage){0};
        bks_atomic_add(&registry->epoch, 1);
    }
}

void bks_registry_forget_readers(void) {
    if (bks_registry_ours())
        bks_registry_ours()->readers[0] = bks_registry_ours()->readers[1] = 0;
}
