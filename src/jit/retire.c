/* Retiring regions. Nothing here allocates, so nothing here can fail halfway. */
#include "base/pool.h"
#include "jit/diagnostics.h"
#include "jit/jit.h"
#include "os/lock.h"
#include "registry/record.h"
#include "registry/writer.h"

bks_entry *bks_entry_find(uint64_t address) {
    const bks_registry_region *record = bks_registry_holder(address);
    return record ? bks_entry_of(record) : NULL;
}

void bks_entry_withdraw(bks_entry *entry, size_t count) {
    while (count-- > 0) {
        const bks_open_publisher *publisher = &entry->jit->publishers[count];
        if (publisher->calls->remove && !(publisher->calls->flag & entry->suppressed))
            publisher->calls->remove(publisher->state, &entry->record,
                                     bks_entry_slot(entry, publisher));
    }
}

void bks_jit_finish_publishing(bks_jit *jit) {
    for (size_t i = 0; i < jit->publisher_count; i++)
        if (jit->publishers[i].calls->finish)
            jit->publishers[i].calls->finish(jit->publishers[i].state);
}

static bks_region region_of(const bks_registry_region *record) {
    bks_registry_data data = {0};
    (void)bks_span_copy(bks_record_item(bks_record_span(record), BKS_ITEM_DATA), 0, &data,
                        sizeof data);
    return (bks_region){{bks_pointer(record->start), NULL, record->code_size},
                        {bks_pointer(data.rodata), NULL, data.rodata_size},
                        {bks_pointer(data.data), NULL, data.data_size},
                        record->id};
}

/* `doomed` is a list through `next` that the JIT no longer holds. */
static void retire_entries(bks_jit *jit, bks_entry *doomed) {
    for (bks_entry *entry = doomed; entry; entry = entry->next)
        bks_entry_withdraw(entry, jit->publisher_count);
    bks_jit_finish_publishing(jit);
    while (doomed) {
        bks_entry *entry = doomed;
        doomed = entry->next;
        bks_region region = region_of(&entry->record);
        bks_registry_remove(&entry->record, entry->is_held ? NULL : bks_entry_allocation(entry));
        if (!entry->adopted)
            jit->arena->release(jit->arena, &region);
    }
    bks_registry_collect();
}

static void release_reservation(bks_jit *jit, const bks_reservation *reservation) {
    if (reservation && !reservation->adopted)
        jit->arena->release(jit->arena, &reservation->region);
}

void bks_jit_retire_all(bks_jit *jit) {
    retire_entries(jit, jit->entries);
    jit->entries = NULL;
    for (size_t i = 0; i < jit->reservations.capacity; i++)
        release_reservation(jit, jit->reservations.entries[i].value);
    bks_map_deinit(&jit->reservations, bks_pool_free);
}

/* The `claimed` flag of a live region of `jit`, or NULL. */
static bool *find_claim(bks_jit *jit, const bks_region *region) {
    bks_reservation *reservation = bks_map_get(&jit->reservations, region->id);
    if (reservation)
        return reservation->region.code.address == region->code.address ? &reservation->claimed
                                                                        : NULL;
    bks_entry *entry = bks_entry_find(bks_address(region->code.address));
    return entry && entry->jit == jit && entry->record.id == region->id ? &entry->claimed : NULL;
}

static bks_status claim_all(bks_jit *jit, const bks_region *regions, size_t count,
                            bks_error *error) {
    for (size_t i = 0; i < count; i++) {
        bool *claimed = find_claim(jit, &regions[i]);
        if (claimed && !*claimed) {
            *claimed = true;
            continue;
        }
        for (size_t earlier = 0; earlier < i; earlier++)
            *find_claim(jit, &regions[earlier]) = false;
        return bks_fail(error, BKS_ERROR_NOT_FOUND,
                        "the region at %p is not live in this JIT: was it retired already?",
                        regions[i].code.address);
    }
    return BKS_OK;
}

static void retire_claimed(bks_jit *jit, const bks_region *regions, size_t count) {
    bks_entry *doomed = NULL;
    for (size_t i = 0; i < count; i++) {
        const bks_region *region = &regions[i];
        const bks_reservation *reservation = bks_map_get(&jit->reservations, region->id);
        if (reservation) {
            release_reservation(jit, reservation);
            bks_jit_drop_reservation(jit, region->id);
            continue;
        }
        bks_entry *entry = bks_entry_find(bks_address(region->code.address));
        *(entry->previous ? &entry->previous->next : &jit->entries) = entry->next;
        if (entry->next)
            entry->next->previous = entry->previous;
        entry->next = doomed;
        doomed = entry;
    }
    retire_entries(jit, doomed);
}

bks_status bks_jit_retire(bks_jit *jit, const bks_region *regions, size_t count, bks_error *error) {
    bks_os_lock_writers();
    bks_status status = claim_all(jit, regions, count, error);
    if (status == BKS_OK)
        retire_claimed(jit, regions, count);
    bks_os_unlock_writers();
    (void)bks_jit_after_unlock(jit, NULL, 0);
    bks_diagnostics_deliver(&jit->options);
    return status;
}
