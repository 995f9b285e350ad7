/* The JIT regions of another process or a dump. */
#include <stdlib.h>

#include "registry/record.h"
#include "space/remote.h"

typedef struct bks_record_copy {
    struct bks_record_copy *next;
    bks_registry_region region; /* the items follow */
} record_copy;

static bool contains(const uint64_t *list, size_t count, uint64_t value) {
    for (size_t i = 0; i < count; i++)
        if (list[i] == value)
            return true;
    return false;
}

/* An anchor and a registry begin alike: magic, version, and a link to the next registry. */
static bks_status read_link(bks_target *target, uint64_t address, uint64_t magic, uint64_t *next,
                            bks_error *error) {
    bks_registry_anchor head;
    bks_status status = bks_target_read(target, address, &head, sizeof head);
    if (status != BKS_OK)
        return bks_fail(error, status, "cannot read the JIT registry at 0x%" PRIx64 ": %s", address,
                        bks_status_name(status));
    if (head.magic != magic)
        return bks_fail(error, BKS_ERROR_MALFORMED, "there is no JIT registry at 0x%" PRIx64,
                        address);
    if (head.major != BKS_REGISTRY_MAJOR)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "the JIT registry has format %" PRIu32 ".%" PRIu32
                        ", and this release reads %d; use a newer backstair",
                        head.major, head.minor, BKS_REGISTRY_MAJOR);
    *next = head.first;
    return BKS_OK;
}

static bks_status follow_anchor(bks_remote *remote, uint64_t anchor, bks_error *error) {
    bks_remote_regions *regions = &remote->regions;
    uint64_t at;
    BKS_TRY(read_link(&remote->target, anchor, BKS_REGISTRY_ANCHOR_MAGIC, &at, error));
    for (size_t steps = 0; at; steps++) {
        uint64_t next;
        BKS_TRY(read_link(&remote->target, at, BKS_REGISTRY_MAGIC, &next, error));
        bool is_new = !contains(regions->registries, regions->registry_count, at);
        if (steps == BKS_REGISTRY_MAX_COPIES ||
            (is_new && regions->registry_count == BKS_REGISTRY_MAX_COPIES))
            return bks_fail(error, BKS_ERROR_LIMIT, "the JIT registries loop, or number over %d",
                            BKS_REGISTRY_MAX_COPIES);
        if (is_new)
            regions->registries[regions->registry_count++] = at;
        at = next;
    }
    return BKS_OK;
}

bks_status bks_target_add_registry(bks_target *target, uint64_t anchor, bks_error *error) {
    if (target->is_self)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "this process finds its own registries");
    bks_remote_regions *regions = &((bks_remote *)target)->regions;
    BKS_TRY(follow_anchor((bks_remote *)target, anchor, error));
    if (contains(regions->anchors, regions->anchor_count, anchor))
        return BKS_OK;
    if (regions->anchor_count == BKS_REGISTRY_MAX_COPIES)
        return bks_fail(error, BKS_ERROR_LIMIT, "the target holds over %d copies of the library",
                        BKS_REGISTRY_MAX_COPIES);
    regions->anchors[regions->anchor_count++] = anchor;
    return BKS_OK;
}

void bks_remote_forget_regions(bks_remote_regions *regions) {
    bks_map_deinit(&regions->by_record, NULL);
    bks_claims_deinit(&regions->copied);
    while (regions->copies) {
        record_copy *next = regions->copies->next;
        free(regions->copies);
        regions->copies = next;
    }
    regions->registry_count = 0;
}

static bks_status copy_record(bks_remote *remote, uint64_t record,
                              const bks_registry_region *region, record_copy **out) {
    if (region->record_size < sizeof *region || region->record_size > BKS_REGISTRY_MAX_RECORD)
        return BKS_ERROR_MALFORMED;
    /* A damaged size should fail before it costs memory. */
    uint8_t last;
    BKS_TRY(bks_target_read(&remote->target, record + region->record_size - 1, &last, 1));
    BKS_TRY(bks_claim(&remote->regions.copied, record, region->record_size));
    record_copy *copy = malloc(offsetof(record_copy, region) + region->record_size);
    if (!copy)
        return BKS_ERROR_NO_MEMORY;
    bks_status status =
        bks_target_read(&remote->target, record, &copy->region, region->record_size);
    if (status == BKS_OK && memcmp(&copy->region, region, sizeof *region) != 0)
        status = BKS_ERROR_MALFORMED; /* a running target reused it between our reads */
    if (status == BKS_OK && !bks_map_put(&remote->regions.by_record, record, copy))
        status = BKS_ERROR_NO_MEMORY;
    if (status != BKS_OK) {
        free(copy);
        return status;
    }
    copy->next = remote->regions.copies;
    *out = remote->regions.copies = copy;
    return BKS_OK;
}

static bks_status describe(bks_remote *remote, uint64_t record, const bks_registry_region *region,
                           bks_module *module) {
    record_copy *copy = bks_map_get(&remote->regions.by_record, record);
    if (!copy || memcmp(&copy->region, region, sizeof *region) != 0)
        BKS_TRY(copy_record(remote, record, region, &copy));
    if (!bks_record_describe(bks_record_span(&copy->region), module)) {
        *module = (bks_module){0};
        return BKS_ERROR_MALFORMED;
    }
    module->sections[BKS_SECTION_REGION].address = record;
    return BKS_OK;
}

bks_status bks_remote_find_region(bks_target *target, uint64_t pc, bks_module *module,
                                  bks_pin *pin) {
    bks_remote *remote = (bks_remote *)target;
    bks_status result = BKS_ERROR_NOT_FOUND;
    *pin = NULL;
    for (size_t i = 0; i < remote->regions.registry_count; i++) {
        uint64_t record;
        bks_registry_region region;
        bks_status status =
            bks_registry_find(&target->memory, remote->regions.registries[i], pc, &record, &region);
        if (status == BKS_OK)
            return describe(remote, record, &region, module);
        if (status != BKS_ERROR_NOT_FOUND)
            result = status;
    }
    return result;
}

typedef struct listing {
    bks_remote *remote;
    bks_module_visitor visit;
    void *context;
    bks_status verdict; /* the visitor's */
} listing;

static bks_status visit_record(void *context, uint64_t record) {
    listing *list = context;
    bks_registry_region region;
    bks_module module = {0};
    BKS_TRY(bks_target_read(&list->remote->target, record, &region, sizeof region));
    BKS_TRY(describe(list->remote, record, &region, &module));
    list->verdict = list->visit(list->context, &module);
    return list->verdict;
}

bks_status bks_remote_each_region(bks_target *target, bks_module_visitor visit, void *context,
                                  bks_error *error) {
    listing list = {(bks_remote *)target, visit, context, BKS_OK};
    for (size_t i = 0; i < list.remote->regions.registry_count; i++) {
        uint64_t registry = list.remote->regions.registries[i];
        bks_status status = bks_registry_each(&target->memory, registry, visit_record, &list);
        BKS_TRY(list.verdict);
        if (status != BKS_OK)
            return bks_fail(error, status, "cannot list the JIT registry at 0x%" PRIx64 ": %s",
                            registry, bks_status_name(status));
    }
    return BKS_OK;
}
