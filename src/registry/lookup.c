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

enum { DIGIT_BITS = 4, MAX_DEPTH = 64 / DIGIT_BITS };

static bks_status read_local(void *context, uint64_t address, void *buffer, size_t length) {
    (void)context;
    if (length == sizeof(uint64_t)) {
        uint64_t word = bks_atomic_load(bks_pointer(address));
        memcpy(buffer, &word, sizeof word);
    } else {
        memcpy(buffer, bks_pointer(address), length);
    }
    return BKS_OK;
}

const bks_memory bks_registry_local_memory = {.read = read_local};

static inline bks_status load(const bks_memory *memory, uint64_t address, uint64_t *word) {
    if (memory == &bks_registry_local_memory) /* the same, without the indirect call */
        return read_local(NULL, address, word, sizeof *word);
    return bks_memory_read(memory, address, word, sizeof *word);
}

static uint64_t child_slot(uint64_t node, uint64_t digit) {
    return node + offsetof(bks_registry_node, children) + digit * sizeof(uint64_t);
}

/* The last child before digit `limit`, or 0. */
static bks_status last_child(const bks_memory *memory, uint64_t node, uint64_t limit,
                             uint64_t *link) {
    for (*link = 0; limit > 0 && !*link; limit--)
        BKS_TRY(load(memory, child_slot(node, limit - 1), link));
    return BKS_OK;
}

static bks_status greatest(const bks_memory *memory, uint64_t link, uint64_t *record) {
    for (unsigned depth = 0; link && !(link & BKS_REGISTRY_LEAF); depth++) {
        if (depth == MAX_DEPTH)
            return BKS_ERROR_MALFORMED;
        BKS_TRY(last_child(memory, link, BKS_REGISTRY_FANOUT, &link));
    }
    *record = link - BKS_REGISTRY_LEAF;
    return link ? BKS_OK : BKS_ERROR_NOT_FOUND;
}

/* A writer may work meanwhile. That cannot hide a region that stays: a node that was unlinked is
 * never changed again, and still leads to every region that it led to. */
bks_status bks_registry_floor(const bks_memory *memory, uint64_t root, uint64_t address,
                              uint64_t *record) {
    uint64_t nodes[MAX_DEPTH];
    uint8_t digits[MAX_DEPTH];
    size_t depth = 0;
    uint64_t link;
    BKS_TRY(load(memory, root, &link));
    while (link) {
        uint64_t key; /* a region's start or a node's prefix */
        BKS_TRY(load(memory, link & ~(uint64_t)BKS_REGISTRY_LEAF, &key));
        uint64_t shift = 0;
        if (!(link & BKS_REGISTRY_LEAF))
            BKS_TRY(load(memory, link + offsetof(bks_registry_node, shift), &shift));
        if ((link & BKS_REGISTRY_LEAF) || (shift < 64 && (address ^ key) >> shift >> DIGIT_BITS)) {
            if (key <= address)
                return greatest(memory, link, record);
            break;
        }
        if (depth == MAX_DEPTH || shift >= 64)
            return BKS_ERROR_MALFORMED;
        nodes[depth] = link;
        digits[depth] = (uint8_t)((address >> shift) % BKS_REGISTRY_FANOUT);
        BKS_TRY(load(memory, child_slot(link, digits[depth++]), &link));
    }
    for (link = 0; depth > 0 && !link; depth--)
        BKS_TRY(last_child(memory, nodes[depth - 1], digits[depth - 1], &link));
    return greatest(memory, link, record);
}

bks_status bks_registry_find(const bks_memory *memory, uint64_t registry, uint64_t address,
                             uint64_t *record, bks_registry_region *region) {
    uint64_t root = registry + offsetof(bks_registry_header, root);
    BKS_TRY(bks_registry_floor(memory, root, address, record));
    BKS_TRY(bks_memory_read(memory, *record, region, sizeof *region));
    return address - region->start < region->code_size ? BKS_OK : BKS_ERROR_NOT_FOUND;
}

bks_status bks_registry_each(const bks_memory *memory, uint64_t registry,
                             bks_status (*visit)(void *context, uint64_t record), void *context) {
    uint64_t next[MAX_DEPTH + 1] = {registry + offsetof(bks_registry_header, root)};
    uint64_t end[MAX_DEPTH + 1] = {next[0] + sizeof(uint64_t)};
    uint64_t lowest = 0;
    uint64_t regions = 0;
    /* Starts must rise and every node must soon lead to a region, so a cycle fails quickly. */
    unsigned nodes_since_region = 0;
    for (size_t depth = 0; depth > 0 || next[0] < end[0];) {
        if (next[depth] == end[depth]) {
            depth--;
            continue;
        }
        uint64_t link;
        BKS_TRY(load(memory, next[depth], &link));
        next[depth] += sizeof link;
        if (link & BKS_REGISTRY_LEAF) {
            uint64_t start;
            BKS_TRY(load(memory, link - BKS_REGISTRY_LEAF, &start));
            if (start < lowest || start == UINT64_MAX)
                return BKS_ERROR_MALFORMED;
            if (++regions > BKS_REGISTRY_MAX_REGIONS)
                return BKS_ERROR_LIMIT;
            lowest = start + 1;
            nodes_since_region = 0;
            BKS_TRY(visit(context, link - BKS_REGISTRY_LEAF));
        } else if (link) {
            if (depth == MAX_DEPTH || ++nodes_since_region > MAX_DEPTH * BKS_REGISTRY_FANOUT)
                return BKS_ERROR_MALFORMED;
            next[++depth] = child_slot(link, 0);
            end[depth] = child_slot(link, BKS_REGISTRY_FANOUT);
        }
    }
    return BKS_OK;
}
