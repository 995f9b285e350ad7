#include "registry/lookup.h"

#include "base/atomic.h"

_Static_assert(sizeof(bks_registry_anchor) == 24 && offsetof(bks_registry_anchor, first) == 16,
               "stored format");
_Static_assert(sizeof(bks_registry_header) == 144 && offsetof(bks_registry_header, next) == 16 &&
                   offsetof(bks_registry_header, root) == 24 &&
                   offsetof(bks_registry_header, readers) == 128,
               "stored format");
_Static_assert(sizeof(bks_registry_node) == 144 && offsetof(bks_registry_node, children) == 16,
               "stored format");
_Static_assert(sizeof(bks_registry_region) == 32 && offsetof(bks_registry_region, id) == 16,
               "stored format");
_Static_assert(sizeof(bks_registry_item) == 8 && sizeof(bks_registry_function) == 12 &&
                   sizeof(bks_registry_line) == 16 && sizeof(bks_registry_inline) == 16 &&
                   sizeof(bks_registry_data) == 32,
               "stored format");

enum { DIGIT_BITS = BKS_REGISTRY_DIGIT_BITS, MAX_DEPTH = 64 / DIGIT_BITS };

static bks_status read_local(void *context, uint64_t address, void *buffer, size_t length) {
    (void)context;
    size_t done = 0;
    for (; length - done >= sizeof(uint64_t); done += sizeof(uint64_t)) {
        uint64_t word = bks_atomic_load(bks_pointer(address + done));
        memcpy((uint8_t *)buffer + done, &word, sizeof word);
    }
    memcpy((uint8_t *)buffer + done, bks_pointer(address + done), length - done);
    return BKS_OK;
}

const bks_memory bks_registry_local_memory = {.read = read_local};

static inline bks_status load(const bks_memory *memory, uint64_t address, uint64_t *word) {
    if (memory == &bks_registry_local_memory) /* the same, without the indirect call */
        return read_local(NULL, address, word, sizeof *word);
    return bks_memory_read(memory, address, word, sizeof *word);
}

static bks_status enter(const bks_registry_search *search, uint64_t link) {
    bks_registry_guard *guard = search->guard;
    bool may_read = !guard || guard->enter(guard, link & ~(uint64_t)BKS_REGISTRY_LEAF);
    return may_read ? BKS_OK : BKS_ERROR_UNAVAILABLE;
}

/* A search upward is one downward among the complements of all addresses and digits. */
static uint64_t rank_of(const bks_registry_search *search, uint64_t value) {
    return search->side == BKS_AT_OR_ABOVE ? ~value : value;
}

static bks_status load_child(const bks_registry_search *search, uint64_t node, uint64_t rank,
                             uint64_t *link) {
    uint64_t digit = rank_of(search, rank) % BKS_REGISTRY_FANOUT;
    uint64_t children = node + offsetof(bks_registry_node, children);
    return load(search->memory, children + digit * sizeof *link, link);
}

/* The last child before rank `limit`, or 0. */
static bks_status last_child(const bks_registry_search *search, uint64_t node, uint64_t limit,
                             uint64_t *link) {
    BKS_TRY(enter(search, node));
    for (*link = 0; limit > 0 && !*link; limit--)
        BKS_TRY(load_child(search, node, limit - 1, link));
    return BKS_OK;
}

static bks_status last_record(const bks_registry_search *search, uint64_t link, uint64_t *record) {
    for (unsigned depth = 0; link && !(link & BKS_REGISTRY_LEAF); depth++) {
        if (depth == MAX_DEPTH)
            return BKS_ERROR_MALFORMED;
        BKS_TRY(last_child(search, link, BKS_REGISTRY_FANOUT, &link));
    }
    *record = link - BKS_REGISTRY_LEAF;
    return link ? enter(search, link) : BKS_ERROR_NOT_FOUND;
}

/* A writer may work meanwhile. That cannot hide a region that stays: a node that was unlinked is
 * never changed again, and still leads to every region that it led to. */
bks_status bks_registry_nearest(const bks_registry_search *search, uint64_t root, uint64_t address,
                                uint64_t *record) {
    const bks_memory *memory = search->memory;
    uint64_t nodes[MAX_DEPTH];
    uint8_t ranks[MAX_DEPTH];
    size_t depth = 0;
    uint64_t link;
    BKS_TRY(load(memory, root, &link));
    while (link) {
        uint64_t key; /* a region's start or a node's prefix */
        BKS_TRY(enter(search, link));
        BKS_TRY(load(memory, link & ~(uint64_t)BKS_REGISTRY_LEAF, &key));
        uint64_t shift = 0;
        if (!(link & BKS_REGISTRY_LEAF))
            BKS_TRY(load(memory, link + offsetof(bks_registry_node, shift), &shift));
        if ((link & BKS_REGISTRY_LEAF) || (shift < 64 && (address ^ key) >> shift >> DIGIT_BITS)) {
            if (rank_of(search, key) <= rank_of(search, address))
                return last_record(search, link, record);
            break;
        }
        if (depth == MAX_DEPTH || shift >= 64)
            return BKS_ERROR_MALFORMED;
        nodes[depth] = link;
        ranks[depth] = (uint8_t)(rank_of(search, address >> shift) % BKS_REGISTRY_FANOUT);
        BKS_TRY(load_child(search, link, ranks[depth++], &link));
    }
    for (link = 0; depth > 0 && !link; depth--)
        BKS_TRY(last_child(search, nodes[depth - 1], ranks[depth - 1], &link));
    return last_record(search, link, record);
}

bks_status bks_registry_find(const bks_memory *memory, uint64_t registry, uint64_t address,
                             uint64_t *record, bks_registry_region *region) {
    uint64_t root = registry + offsetof(bks_registry_header, root);
    BKS_TRY(bks_registry_floor(memory, root, address, record));
    BKS_TRY(bks_memory_read(memory, *record, region, sizeof *region));
    return address - region->start < region->code_size ? BKS_OK : BKS_ERROR_NOT_FOUND;
}

typedef struct walk {
    const bks_memory *memory;
    bks_registry_visitor *visit_record, *visit_node;
    void *context;
    uint64_t lowest_start, links_left;
} walk;

/* Shifts fall on the way down, which bounds the recursion at 16 levels. */
static bks_status walk_from(walk *w, bks_registry_place place) {
    if (!place.link)
        return BKS_OK;
    if (!w->links_left--)
        return BKS_ERROR_LIMIT;
    if (place.link & BKS_REGISTRY_LEAF) {
        uint64_t start;
        BKS_TRY(load(w->memory, place.link - BKS_REGISTRY_LEAF, &start));
        if (start < w->lowest_start || start == UINT64_MAX)
            return BKS_ERROR_MALFORMED;
        w->lowest_start = start + 1;
        return w->visit_record(w->context, place.link - BKS_REGISTRY_LEAF);
    }
    bks_registry_node node;
    BKS_TRY(bks_memory_read(w->memory, place.link, &node, sizeof node));
    if (!bks_registry_fits(place, &node))
        return BKS_ERROR_MALFORMED;
    if (w->visit_node)
        BKS_TRY(w->visit_node(w->context, place.link));
    for (size_t digit = 0; digit < BKS_REGISTRY_FANOUT; digit++)
        BKS_TRY(walk_from(w, bks_registry_child(&node, digit)));
    return BKS_OK;
}

bks_status bks_registry_walk(const bks_memory *memory, uint64_t registry,
                             bks_registry_visitor *visit_record, bks_registry_visitor *visit_node,
                             void *context) {
    walk w = {memory, visit_record, visit_node, context, 0, 2 * (uint64_t)BKS_REGISTRY_MAX_REGIONS};
    uint64_t root;
    BKS_TRY(load(memory, registry + offsetof(bks_registry_header, root), &root));
    return walk_from(&w, bks_registry_top(root));
}
