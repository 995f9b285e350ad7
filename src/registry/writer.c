#include "registry/writer.h"

#include <stdlib.h>

#include "registry/garbage.h"
#include "registry/local.h"

/* On the heap and never freed: other copies link to it, and may outlive this one. */
static uint64_t ours_address;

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

/* One that an unloaded copy has left, or NULL. */
static bks_registry_header *take_over(void) {
    uint64_t head = 0;
    bks_os_each_anchor(find_head, &head);
    for (bks_registry_header *r = bks_pointer(head); r; r = bks_registry_next(r))
        if (bks_annex_of(r) && bks_atomic_replace(&bks_annex_of(r)->is_owned, 0, 1))
            return r;
    return NULL;
}

static bks_registry_header *create(void) {
    struct {
        bks_registry_header header;
        bks_registry_annex annex;
    } *made = calloc(1, sizeof *made);
    if (!made)
        return NULL;
    made->header.magic = BKS_REGISTRY_MAGIC;
    made->header.major = BKS_REGISTRY_MAJOR;
    made->header.minor = BKS_REGISTRY_MINOR;
    made->header.reserved[1] = bks_address(&made->annex);
    made->annex.is_owned = 1;
    return &made->header;
}

bks_status bks_registry_open(bks_error *error) {
    static uint64_t joined;
    if (bks_atomic_load(&joined))
        return BKS_OK;
    bks_registry_header *inherited = take_over();
    bks_registry_header *registry = inherited ? inherited : create();
    if (!registry)
        return bks_fail_no_memory(error);
    bool is_surplus = !bks_atomic_replace(&ours_address, 0, bks_address(registry));
    if (is_surplus && inherited)
        bks_atomic_store(&bks_annex_of(inherited)->is_owned, 0);
    else if (is_surplus)
        free(registry);
    join();
    bks_atomic_store(&joined, 1);
    return BKS_OK;
}

void bks_registry_close(void) {
    bks_registry_header *registry = bks_registry_ours();
    if (!registry)
        return;
    bks_registry_collect();
    bks_atomic_store(&bks_annex_of(registry)->is_owned, 0);
}

uint64_t bks_registry_new_id(void) { return ++bks_annex_of(bks_registry_ours())->last_id; }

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

void bks_registry_defer(void *allocation, size_t size) {
    bks_garbage_add(BKS_FROM_MALLOC, allocation, size);
}

void bks_registry_remove(const bks_registry_region *region, void *allocation) {
    bks_registry_defer(bks_tree_remove(&bks_registry_ours()->root, region), BKS_NODE_ALLOCATION);
    bks_atomic_add(&bks_registry_ours()->retirements, 1);
    bks_registry_discard(region, allocation);
}

void bks_registry_discard(const bks_registry_region *region, void *allocation) {
    bks_garbage_add(BKS_FROM_POOL, allocation,
                    bks_address(region) + region->record_size - bks_address(allocation));
}

void bks_registry_collect(void) { bks_garbage_collect(bks_registry_ours()); }

void bks_registry_forget_readers(void) {
    if (bks_registry_ours())
        bks_registry_ours()->readers[0] = bks_registry_ours()->readers[1] = 0;
}
