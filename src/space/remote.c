/* The life of a target that is made from accessors. */
#include "space/remote.h"

#include <stdlib.h>

#include "base/sized.h"

typedef struct fde_index {
    bks_section of;
    bks_section header; /* empty if the section is broken, so that the search reports it */
    bks_writer bytes;
} fde_index;

static void free_index(void *value) {
    bks_writer_deinit(&((fde_index *)value)->bytes);
    free(value);
}

static const bks_section *index_of(bks_target *target, const bks_cfi *cfi) {
    enum { WORTH_INDEXING = 1024 };
    if (cfi->section.size < WORTH_INDEXING)
        return NULL;
    bks_map *indexes = &((bks_remote *)target)->indexes;
    uint64_t key = bks_hash_bytes(&cfi->section, sizeof cfi->section) ^ cfi->bias;
    fde_index *index = bks_map_get(indexes, key);
    if (index)
        return memcmp(&index->of, &cfi->section, sizeof index->of) ? NULL : &index->header;
    index = calloc(1, sizeof *index);
    if (!index || !bks_map_put(indexes, key, index)) {
        free(index);
        return NULL;
    }
    index->of = cfi->section;
    bks_fault fault;
    if (bks_cfi_build_header(cfi, &index->bytes, &fault) == BKS_OK)
        index->header = (bks_section){0, index->bytes.size, index->bytes.data};
    return &index->header;
}

static bks_status read_memory(void *context, uint64_t address, void *buffer, size_t length) {
    return bks_target_read(context, address, buffer, length);
}

static bks_status view_memory(void *context, uint64_t address, size_t length, bks_span *span) {
    bks_remote *remote = context;
    bks_writer *copy = &remote->views[remote->next_view++ % BKS_COUNT(remote->views)];
    copy->size = 0;
    copy->failed = false;
    if (!bks_write_zeros(copy, length))
        return BKS_ERROR_NO_MEMORY;
    *span = bks_writer_span(copy);
    return bks_target_read(context, address, copy->data, length);
}

bks_status bks_target_create(const bks_accessors *accessors, void *context, bks_target **target,
                             bks_error *error) {
    static const bks_target_services services = {bks_remote_find_region, bks_remote_each_region,
                                                 index_of};
    bks_accessors ours;
    BKS_TRY(BKS_IMPORT(bks_accessors, destroy, &ours, accessors, error));
    if (!ours.read || !ours.find_module)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "the accessors need read and find_module");
    const bks_cpu *cpu = bks_cpu_for(ours.arch, ours.windows);
    if (!cpu)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "unsupported CPU %d%s", (int)ours.arch,
                        ours.windows ? " on Windows" : "");
    bks_remote *remote = calloc(1, sizeof *remote);
    if (!remote)
        return bks_fail_no_memory(error);
    remote->target = (bks_target){.accessors = ours,
                                  .context = context,
                                  .cpu = cpu,
                                  .memory = {remote, read_memory, view_memory},
                                  .services = &services};
    *target = &remote->target;
    return BKS_OK;
}

static void forget(bks_remote *remote) {
    bks_map_deinit(&remote->indexes, free_index);
    bks_remote_forget_regions(&remote->regions);
}

void bks_target_warn(bks_target *target, const char *message) {
    bks_warn(&target->warnings, "%s", message);
}

void bks_target_destroy(bks_target *target) {
    if (!target || target->is_self)
        return;
    bks_remote *remote = (bks_remote *)target;
    forget(remote);
    for (size_t i = 0; i < BKS_COUNT(remote->views); i++)
        bks_writer_deinit(&remote->views[i]);
    bks_warnings_deinit(&target->warnings);
    if (target->accessors.destroy)
        target->accessors.destroy(target->context);
    free(remote);
}

static bks_status ask_to_refresh(bks_target *target, bks_error *error) {
    bks_error cause = {.status = BKS_OK};
    bks_status status = target->accessors.refresh(target->context, &cause);
    if (status != BKS_OK && cause.status != status)
        return bks_fail(error, status, "cannot refresh the target: %s", bks_status_name(status));
    if (status != BKS_OK && error)
        *error = cause;
    return status;
}

bks_status bks_target_refresh(bks_target *target, bks_error *error) {
    if (target->is_self)
        return BKS_OK;
    bks_remote *remote = (bks_remote *)target;
    forget(remote);
    target->debt = 0;
    uint64_t anchors[BKS_REGISTRY_MAX_COPIES];
    size_t count = remote->regions.anchor_count;
    memcpy(anchors, remote->regions.anchors, sizeof anchors);
    remote->regions.anchor_count = 0;
    bks_status status = target->accessors.refresh ? ask_to_refresh(target, error) : BKS_OK;
    if (status != BKS_OK) { /* the next attempt needs them */
        memcpy(remote->regions.anchors, anchors, sizeof anchors);
        remote->regions.anchor_count = count;
        return status;
    }
    /* An anchor that is refused now has been unloaded. */
    for (size_t i = 0; i < count; i++)
        (void)bks_target_add_registry(target, anchors[i], NULL);
    return BKS_OK;
}
