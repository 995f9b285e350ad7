/* A JIT from the inside. The writers' lock guards all of it. */
#ifndef BKS_JIT_JIT_H
#define BKS_JIT_JIT_H

#include "base/map.h"
#include "jit/arena.h"
#include "jit/publisher.h"

enum { BKS_MAX_PUBLISHERS = 8 };

/* A region that is not committed. */
typedef struct bks_reservation {
    bks_region region;
    bool adopted;
    bool claimed; /* by the batch in hand, so that it cannot be named twice */
} bks_reservation;

/* A committed region is one allocation: the publishers' slots, this, and the record's items. */
typedef struct bks_entry {
    struct bks_entry *next, *previous;
    bks_jit *jit;
    bool adopted, claimed;
    bool is_held;        /* it outlives its retire; see sites_held.h */
    uint32_t suppressed; /* BKS_PUBLISH_* that do not hear of it */
    bks_registry_region record;
} bks_entry;

typedef struct bks_open_publisher {
    const bks_publisher *calls;
    void *state;
    size_t slot; /* how many words before the entry, or 0 */
} bks_open_publisher;

struct bks_jit {
    bks_jit *next, *previous;
    bks_jit_options options;
    bks_arena *arena;
    bks_open_publisher publishers[BKS_MAX_PUBLISHERS];
    size_t publisher_count, slot_count;
    bks_map reservations; /* by id */
    bks_entry *entries;
};

/* bks_registry_open(), for a copy of the library that must also follow forks and its own unloading.
 * Thread-safe. */
bks_status bks_jits_prepare(bks_error *error);

/* Makes a JIT of parts that bks_jit_create() has chosen. It owns `arena`, on failure too. */
bks_status bks_jit_assemble(const bks_jit_options *options, bks_arena *arena,
                            const bks_publisher *const *publishers, size_t count, bks_jit **jit,
                            bks_error *error);

/* bks_jit_commit(), with BKS_PUBLISH_* flags to leave out for each region, or NULL for none. */
bks_status bks_jit_commit_some(bks_jit *jit, const bks_region *regions,
                               const bks_description *descriptions, const uint32_t *suppressed,
                               size_t count, bks_error *error);

/* The region of this copy of the library that holds `address`, or NULL. */
bks_entry *bks_entry_find(uint64_t address);

static inline bks_entry *bks_entry_of(const bks_registry_region *record) {
    return (bks_entry *)((uintptr_t)record - offsetof(bks_entry, record));
}

static inline void **bks_entry_slot(bks_entry *entry, const bks_open_publisher *publisher) {
    return publisher->slot ? (void **)entry - publisher->slot : NULL;
}

static inline void *bks_entry_allocation(bks_entry *entry) {
    return (void *)((void **)entry - entry->jit->slot_count);
}

/* Tells the first `count` publishers that a region is going. */
void bks_entry_withdraw(bks_entry *entry, size_t count);

void bks_jit_finish_publishing(bks_jit *jit);

/* Lets the arena do what it cannot under the lock, which must not be held. */
static inline bool bks_jit_after_unlock(bks_jit *jit, const bks_region *regions, size_t count) {
    return !jit->arena->after_unlock || jit->arena->after_unlock(jit->arena, regions, count);
}

/* Forgets a reservation, and leaves its memory alone. */
void bks_jit_drop_reservation(bks_jit *jit, uint64_t id);

/* Retires every region and reservation. */
void bks_jit_retire_all(bks_jit *jit);

#endif
