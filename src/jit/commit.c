/* Committing a batch of regions: all of them, or none. */
#include <stdlib.h>

#include "base/pool.h"
#include "base/sized.h"
#include "jit/describe.h"
#include "jit/diagnostics.h"
#include "jit/jit.h"
#include "os/huge_pages.h"
#include "os/lock.h"
#include "os/self.h"
#include "registry/local.h"
#include "registry/writer.h"

/* How far one region has come, so that it can be taken back from there. */
typedef struct progress {
    bks_writer record;
    bks_entry *entry;
    bks_reservation *reservation;
    size_t published;
    uint32_t suppressed;
    bool sealed, registered;
} progress;

/* Runs without the lock: it reads nothing of the JIT that changes. */
static bks_status build_record(const bks_jit *jit, const bks_region *region,
                               const void *description, bks_writer *record, bks_error *error) {
    bks_description ours;
    BKS_TRY(BKS_IMPORT(bks_description, object, &ours, description, error));
    if (!region->code.size || region->code.size > INT32_MAX)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "a region's code is empty or over 2 GiB");
    return bks_describe(&jit->options, region, &ours, record, error);
}

static bks_status make_entry(bks_jit *jit, progress *step, bks_error *error) {
    size_t slots_size = jit->slot_count * sizeof(void *);
    size_t prefix = slots_size + offsetof(bks_entry, record);
    uint8_t *allocation = bks_pool_allocate(prefix + step->record.size, bks_os_advise_huge);
    if (!allocation)
        return bks_fail_no_memory(error);
    memset(allocation, 0, prefix);
    memcpy(allocation + prefix, step->record.data, step->record.size);
    bks_writer_deinit(&step->record);
    step->entry = (bks_entry *)(allocation + slots_size);
    step->entry->jit = jit;
    step->entry->suppressed = step->suppressed;
    return BKS_OK;
}

static bool same_block(const bks_block *a, const bks_block *b) {
    return a->address == b->address && a->size == b->size;
}

static bks_status claim(bks_jit *jit, const bks_region *region, progress *step, bks_error *error) {
    bks_reservation *found = bks_map_get(&jit->reservations, region->id);
    if (!found || found->claimed || found->region.code.address != region->code.address)
        return bks_fail(error, BKS_ERROR_NOT_FOUND,
                        "the region at %p is not reserved: was it committed or retired already?",
                        region->code.address);
    if (region->code.size > found->region.code.size ||
        !same_block(&region->rodata, &found->region.rodata) ||
        !same_block(&region->data, &found->region.data))
        return bks_fail(error, BKS_ERROR_ARGUMENT, "the region at %p differs from its reservation",
                        region->code.address);
    found->claimed = true;
    step->reservation = found;
    step->entry->adopted = found->adopted;
    return BKS_OK;
}

static bks_status advance(bks_jit *jit, const bks_region *region, progress *step,
                          bks_error *error) {
    BKS_TRY(make_entry(jit, step, error));
    const bks_registry_region *record = &step->entry->record;
    BKS_TRY(claim(jit, region, step, error));
    /* Arenas keep their own blocks apart, and the check costs a cache miss or two. */
    static bool anything_adopted;
    anything_adopted |= step->entry->adopted;
    if (anything_adopted)
        BKS_TRY(bks_registry_check_free(record->start, record->code_size, error));
    if (!step->entry->adopted) {
        BKS_TRY(jit->arena->seal(jit->arena, &step->reservation->region, record, error));
        step->sealed = true;
        step->entry->suppressed |= jit->arena->needless;
    }
    step->registered = bks_registry_add(record);
    if (!step->registered)
        return bks_fail_no_memory(error);
    if (step->entry->adopted && (bks_os_is_image_code(record->start) ||
                                 bks_os_is_image_code(record->start + record->code_size - 1)))
        bks_atomic_add(bks_registry_overlays(bks_registry_ours()), 1);
    for (; step->published < jit->publisher_count; step->published++) {
        const bks_open_publisher *publisher = &jit->publishers[step->published];
        if (!(publisher->calls->flag & step->entry->suppressed))
            BKS_TRY(publisher->calls->add(publisher->state, record,
                                          bks_entry_slot(step->entry, publisher), error));
    }
    return BKS_OK;
}

static bks_status advance_all(bks_jit *jit, const bks_region *regions, progress *steps,
                              size_t count, bks_error *error) {
    for (size_t i = 0; i < count; i++)
        BKS_TRY(advance(jit, &regions[i], &steps[i], error));
    for (size_t i = 0; i < jit->publisher_count; i++)
        if (jit->publishers[i].calls->flush)
            BKS_TRY(jit->publishers[i].calls->flush(jit->publishers[i].state, error));
    return BKS_OK;
}

static void take_back(bks_jit *jit, progress *steps, size_t count) {
    for (size_t i = count; i-- > 0;)
        bks_entry_withdraw(steps[i].entry, steps[i].published);
    bks_jit_finish_publishing(jit);
    for (progress *step = steps; step < steps + count && step->entry; step++) {
        if (step->registered)
            bks_registry_remove(&step->entry->record, bks_entry_allocation(step->entry));
        else
            bks_pool_free(bks_entry_allocation(step->entry));
        if (step->sealed)
            jit->arena->unseal(jit->arena, &step->reservation->region);
        if (step->reservation)
            step->reservation->claimed = false;
    }
}

static void finish(bks_jit *jit, progress *steps, size_t count) {
    bks_jit_finish_publishing(jit);
    for (progress *step = steps; step < steps + count; step++) {
        bks_entry *entry = step->entry;
        const bks_region *reserved = &step->reservation->region;
        if (!entry->adopted && entry->record.code_size < reserved->code.size && jit->arena->trim)
            jit->arena->trim(jit->arena, reserved, entry->record.code_size);
        bks_jit_drop_reservation(jit, entry->record.id);
        entry->next = jit->entries;
        if (jit->entries)
            jit->entries->previous = entry;
        jit->entries = entry;
    }
}

bks_status bks_jit_commit_some(bks_jit *jit, const bks_region *regions,
                               const bks_description *descriptions, const uint32_t *suppressed,
                               size_t count, bks_error *error) {
    progress only = {0};
    progress *steps = count > 1 ? calloc(count, sizeof *steps) : &only;
    if (!steps)
        return bks_fail_no_memory(error);
    bks_status status = BKS_OK;
    for (size_t i = 0; i < count && status == BKS_OK; i++) {
        steps[i].suppressed = suppressed ? suppressed[i] : 0;
        /* The array's stride is the size of the caller's struct, not of ours. */
        const char *description =
            descriptions ? (const char *)descriptions + i * descriptions->size : NULL;
        if (description && *(const size_t *)description != descriptions->size)
            status = bks_fail(error, BKS_ERROR_ARGUMENT, "the descriptions differ in their size");
        else
            status = build_record(jit, &regions[i], description, &steps[i].record, error);
    }
    for (size_t i = 0; i < count && status == BKS_OK && jit->arena->load; i++)
        status = jit->arena->load(jit->arena, &regions[i], (void *)steps[i].record.data, error);
    if (status == BKS_OK) {
        bks_os_lock_writers();
        status = advance_all(jit, regions, steps, count, error);
        (status == BKS_OK ? finish : take_back)(jit, steps, count);
        bks_registry_collect();
        bks_os_unlock_writers();
    }
    if (!bks_jit_after_unlock(jit, regions, count))
        bks_error_prefix(error, "a region's memory is lost, so retire it");
    for (size_t i = 0; i < count; i++)
        bks_writer_deinit(&steps[i].record);
    if (steps != &only)
        free(steps);
    bks_diagnostics_deliver(&jit->options);
    return status;
}

bks_status bks_jit_commit(bks_jit *jit, const bks_region *regions,
                          const bks_description *descriptions, size_t count, bks_error *error) {
    return bks_jit_commit_some(jit, regions, descriptions, NULL, count, error);
}
