/* A copy of the JIT registries as they were at the stop, since a region may be retired and its
 * memory reused as soon as the process resumes.
 *
 * The bulk is copied beforehand. If the counters have not moved by the stop, that copy stands.
 * Otherwise the tree is read again, a level at a time, and so are the records that are new. One
 * system call serves a whole level, where bks_registry_walk() would make one for each node. */
#include <stdlib.h>

#include "registry/lookup.h"
#include "target/process/linux/process.h"

enum { MAX_REGIONS = 1 << 22, LARGEST_COPY = 1 << 30 };
enum { HEADER_SIZE = offsetof(bks_registry_header, epoch) };

typedef struct header_copy {
    bks_extent extent;
    bks_registry_region region;
} header_copy;

static bool add_head(bks_writer *list, uint64_t address, size_t size) {
    for (size_t i = 0; i < BKS_ITEM_COUNT(*list, bks_extent); i++)
        if (BKS_ITEMS(*list, bks_extent)[i].start == address)
            return false;
    bks_write_bytes(list, &(bks_extent){address, size, NULL}, sizeof(bks_extent));
    return true;
}

/* An anchor and a registry begin alike: magic, version, and a link to the next registry. */
static bks_status read_heads(bks_process *process, bks_extents *heads) {
    for (size_t i = 0; bks_target_registry(process->space.target, i); i++) {
        bks_registry_anchor head = {.first = bks_target_registry(process->space.target, i)};
        for (size_t step = 0; head.first && step <= BKS_REGISTRY_MAX_COPIES; step++)
            if (!add_head(&heads->list, head.first, step ? HEADER_SIZE : sizeof head) ||
                bks_process_read_now(process, head.first, &head, sizeof head) != BKS_OK ||
                head.major != BKS_REGISTRY_MAJOR)
                break;
    }
    bks_sort_by_start(&heads->list, sizeof(bks_extent));
    return bks_extents_fill(process, heads);
}

static bool same_heads(const bks_extents *a, const bks_extents *b) {
    if (a->list.size != b->list.size || a->bytes.size != b->bytes.size)
        return false;
    for (size_t i = 0; i < BKS_ITEM_COUNT(a->list, bks_extent); i++)
        if (BKS_ITEMS(a->list, bks_extent)[i].start != BKS_ITEMS(b->list, bks_extent)[i].start)
            return false;
    return !a->bytes.size || !memcmp(a->bytes.data, b->bytes.data, a->bytes.size);
}

static void add_link(bks_writer *nodes, bks_writer *headers, bks_registry_place place) {
    if (place.link & BKS_REGISTRY_LEAF) {
        header_copy header = {
            .extent = {place.link - BKS_REGISTRY_LEAF, sizeof header.region, NULL}};
        (void)BKS_APPEND(*headers, header);
    } else if (place.link) {
        bks_node_copy copy = {.extent = {place.link, sizeof copy.node, NULL}, .place = place};
        (void)BKS_APPEND(*nodes, copy);
    }
}

static void add_children(bks_writer *nodes, bks_writer *headers, bks_node_copy copy) {
    if (copy.extent.size == sizeof copy.node && bks_registry_fits(copy.place, &copy.node))
        for (size_t digit = 0; digit < BKS_REGISTRY_FANOUT; digit++)
            add_link(nodes, headers, bks_registry_child(&copy.node, digit));
}

static void point_at_nodes(bks_writer *nodes, size_t first) {
    bks_node_copy *list = BKS_ITEMS(*nodes, bks_node_copy);
    for (size_t i = first; i < BKS_ITEM_COUNT(*nodes, bks_node_copy); i++)
        list[i].extent.data = (uint8_t *)&list[i].node;
}

static bks_status read_trees(bks_process *process, bks_writer *headers) {
    bks_registry_copy *copy = &process->registry;
    bks_writer *nodes = &copy->nodes;
    nodes->size = 0;
    for (size_t i = 0; i < BKS_ITEM_COUNT(copy->heads.list, bks_extent); i++) {
        const bks_extent *head = &BKS_ITEMS(copy->heads.list, bks_extent)[i];
        bks_registry_header header = {0};
        memcpy(&header, head->data, head->size);
        if (header.magic == BKS_REGISTRY_MAGIC && header.major == BKS_REGISTRY_MAJOR)
            add_link(nodes, headers, bks_registry_top(header.root));
    }
    for (size_t next = 0, end; next < (end = BKS_ITEM_COUNT(*nodes, bks_node_copy));) {
        point_at_nodes(nodes, next);
        bks_process_gather(process, BKS_ITEMS(*nodes, bks_node_copy) + next, end - next,
                           sizeof(bks_node_copy));
        for (; next < end; next++) {
            if (BKS_ITEM_COUNT(*nodes, bks_node_copy) + BKS_ITEM_COUNT(*headers, header_copy) >
                MAX_REGIONS)
                return BKS_ERROR_LIMIT;
            add_children(nodes, headers, BKS_ITEMS(*nodes, bks_node_copy)[next]);
        }
    }
    bks_sort_by_start(nodes, sizeof(bks_node_copy));
    point_at_nodes(nodes, 0);
    return nodes->failed || headers->failed ? BKS_ERROR_NO_MEMORY : BKS_OK;
}

static void read_headers(bks_process *process, bks_writer *headers) {
    bks_sort_by_start(headers, sizeof(header_copy));
    header_copy *list = BKS_ITEMS(*headers, header_copy);
    size_t count = BKS_ITEM_COUNT(*headers, header_copy);
    for (size_t i = 0; i < count; i++)
        list[i].extent.data = (uint8_t *)&list[i].region;
    bks_process_gather(process, list, count, sizeof *list);
}

static void free_records(bks_writer *records) {
    for (size_t i = 0; i < BKS_ITEM_COUNT(*records, bks_record_extent); i++)
        free(BKS_ITEMS(*records, bks_record_extent)[i].extent.data);
    bks_writer_deinit(records);
}

/* Both lists rise, so `*next` only moves forward. A header holds an ID that is never reused. */
static bks_record_extent *earlier_copy(const bks_writer *earlier, size_t *next,
                                       const header_copy *header) {
    bks_record_extent *list = BKS_ITEMS(*earlier, bks_record_extent);
    size_t count = BKS_ITEM_COUNT(*earlier, bks_record_extent);
    while (*next < count && list[*next].extent.start < header->extent.start)
        ++*next;
    bks_extent *found = *next < count ? &list[*next].extent : NULL;
    return found && found->start == header->extent.start && found->data &&
                   !memcmp(found->data, &header->region, sizeof header->region)
               ? &list[*next]
               : NULL;
}

/* A stale link can lead to a record that is still being written. One that a later pass reaches
 * again was finished by then, and is read once more. */
static bks_status plan_records(bks_registry_copy *copy, const bks_writer *headers,
                               const bks_writer *earlier, bks_writer *reads) {
    uint64_t total = 0;
    size_t next = 0;
    for (size_t i = 0; i < BKS_ITEM_COUNT(*headers, header_copy); i++) {
        const header_copy *header = &BKS_ITEMS(*headers, header_copy)[i];
        size_t size = header->region.record_size;
        if (header->extent.size != sizeof header->region || size < sizeof header->region)
            continue;
        total += size;
        if (total > LARGEST_COPY)
            return BKS_ERROR_LIMIT;
        bks_record_extent *record = bks_write_zeros(&copy->records, sizeof *record);
        if (!record)
            return BKS_ERROR_NO_MEMORY;
        bks_record_extent *known = earlier_copy(earlier, &next, header);
        uint8_t *data = known ? known->extent.data : calloc(1, size);
        if (!data)
            return BKS_ERROR_NO_MEMORY;
        *record = (bks_record_extent){{header->extent.start, size, data}, known != NULL};
        if (!known || !known->is_final)
            bks_write_bytes(reads, &record->extent, sizeof record->extent);
        if (known)
            known->extent.data = NULL;
    }
    return reads->failed ? BKS_ERROR_NO_MEMORY : BKS_OK;
}

static bks_status copy_regions(bks_process *process) {
    bks_registry_copy *copy = &process->registry;
    bks_writer headers = {0};
    bks_writer reads = {0};
    bks_writer earlier = copy->records;
    copy->records = (bks_writer){0};
    bks_status status = read_trees(process, &headers);
    if (status == BKS_OK) {
        read_headers(process, &headers);
        status = plan_records(copy, &headers, &earlier, &reads);
    }
    if (status == BKS_OK)
        bks_process_gather(process, reads.data, BKS_ITEM_COUNT(reads, bks_extent),
                           sizeof(bks_extent));
    free_records(&earlier);
    bks_writer_deinit(&headers);
    bks_writer_deinit(&reads);
    return status;
}

/* A walk costs about as much as checking this many regions. */
static bool walking_is_cheaper(const bks_process *process) {
    enum { REGIONS_PER_WALK = 64, REGIONS_PER_STOP = 256 };
    return BKS_ITEM_COUNT(process->registry.records, bks_record_extent) >
           REGIONS_PER_STOP + REGIONS_PER_WALK * bks_proc_count_threads(process);
}

static bks_status update(bks_process *process) {
    bks_registry_copy *copy = &process->registry;
    bks_extents heads = {0};
    BKS_TRY(read_heads(process, &heads));
    bool is_unchanged = copy->is_whole && same_heads(&heads, &copy->heads);
    bks_extents_deinit(&copy->heads);
    copy->heads = heads;
    copy->is_whole = true;
    copy->has_changed = !is_unchanged;
    if (is_unchanged)
        return BKS_OK;
    copy->is_abandoned = process->wants_stacks_only && walking_is_cheaper(process);
    return copy->is_abandoned ? BKS_OK : copy_regions(process);
}

bks_status bks_process_copy_registry(bks_process *process) {
    bks_registry_copy *copy = &process->registry;
    bks_status status = copy->is_abandoned ? BKS_OK : update(process);
    /* Freeing a large copy can wait until the process runs. */
    if (status == BKS_OK && (!copy->is_abandoned || process->is_stopped))
        return BKS_OK;
    bks_registry_copy_deinit(copy);
    /* A running process can show sizes that it never held. */
    if (status == BKS_ERROR_LIMIT && process->is_stopped) {
        copy->is_abandoned = true;
        bks_userspace_warn(&process->space,
                           "the JIT registry is damaged or too large to copy, so a "
                           "list of its regions is made while the process runs");
    }
    return status == BKS_ERROR_LIMIT ? BKS_OK : status;
}

void bks_registry_copy_deinit(bks_registry_copy *copy) {
    bks_extents_deinit(&copy->heads);
    bks_writer_deinit(&copy->nodes);
    free_records(&copy->records);
    copy->is_whole = false;
}
