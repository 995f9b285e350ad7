/* Garbage passes two tests. It waits until each count of readers has been seen at zero since it
 * was unlinked; flipping the epoch in between lets the busy one drain. Then it waits for as long as
 * a slot names it.
 *
 * Nothing tells an abandoned slot from that of a reader who is held up. So to take a slot back, the
 * writer promises never to free what it names, which is safe in either case. */
#include "registry/garbage.h"

#include "base/array.h"
#include "base/pool.h"
#include "registry/pin.h"

/* With this many slots taken the old ones are taken back, and with that many all of them. */
enum { MANY_SLOTS = 32, TOO_MANY_SLOTS = BKS_PIN_SLOTS / 2, OLD_AGE = 64 };

typedef struct generation {
    bks_garbage *lists[BKS_GARBAGE_KINDS];
} generation;

typedef struct pinned {
    uint64_t addresses[BKS_PIN_SLOTS];
    size_t count;
} pinned;

static generation fresh, aged, named;
static bks_writer promised;         /* addresses, in order */
static bks_garbage *kept_for_ever;  /* where a leak checker finds it */
static uint8_t ages[BKS_PIN_SLOTS]; /* how many looks in a row have found the slot taken */

static void push(bks_garbage **list, bks_garbage *garbage) {
    garbage->next = *list;
    *list = garbage;
}

void bks_garbage_add(bks_garbage_kind kind, void *allocation, size_t size) {
    bks_garbage *garbage = allocation;
    if (!garbage)
        return;
    garbage->size = size;
    push(&fresh.lists[kind], garbage);
}

static bool is_empty(const generation *group) {
    return !group->lists[BKS_FROM_MALLOC] && !group->lists[BKS_FROM_POOL];
}

static bool holds(const bks_garbage *garbage, uint64_t address) {
    return address - bks_address(garbage) < garbage->size;
}

static bool promise(uint64_t address) {
    size_t place = bks_count_at_or_below(&promised, sizeof address, address);
    if (place && BKS_ITEMS(promised, uint64_t)[place - 1] == address)
        return true;
    promised.failed = false;
    if (!BKS_APPEND(promised, address))
        return false;
    uint64_t *at = BKS_ITEMS(promised, uint64_t) + place;
    memmove(at + 1, at, promised.size - (place + 1) * sizeof address);
    *at = address;
    return true;
}

static bool is_promised(const bks_garbage *garbage) {
    const uint64_t *last =
        bks_last_at_or_below(&promised, sizeof *last, bks_address(garbage) + garbage->size - 1);
    return last && holds(garbage, *last);
}

static void read_slots(bks_registry_annex *annex, pinned *pins) {
    pins->count = 0;
    for (uint64_t left = bks_atomic_load(&annex->used_lines); left; left &= left - 1) {
        size_t first = (size_t)bks_lowest_bit(left) * BKS_PINS_IN_LINE;
        for (size_t i = first; i < first + BKS_PINS_IN_LINE; i++) {
            uint64_t word = bks_atomic_load(&annex->slots[i]);
            ages[i] = word ? (uint8_t)bks_min(ages[i] + 1U, OLD_AGE) : 0;
            if (word)
                pins->addresses[pins->count++] = word;
        }
    }
}

static void take_slots_back(bks_registry_annex *annex, unsigned least_age) {
    for (size_t i = 0; i < BKS_PIN_SLOTS; i++) {
        uint64_t word = bks_atomic_load(&annex->slots[i]);
        if (word && ages[i] >= least_age && promise(word & ~(uint64_t)BKS_PIN_ORPHANED))
            (void)bks_atomic_replace(&annex->slots[i], word, 0);
    }
}

static bool is_pinned(const bks_garbage *garbage, const pinned *pins) {
    for (size_t i = 0; i < pins->count; i++)
        if (holds(garbage, pins->addresses[i]))
            return true;
    return false;
}

static void release(generation group, const pinned *pins) {
    for (size_t kind = 0; kind < BKS_GARBAGE_KINDS; kind++) {
        for (bks_garbage *garbage = group.lists[kind], *next; garbage; garbage = next) {
            next = garbage->next;
            if (is_promised(garbage))
                push(&kept_for_ever, garbage);
            else if (is_pinned(garbage, pins))
                push(&named.lists[kind], garbage);
            else if (kind == BKS_FROM_POOL)
                bks_pool_free(garbage);
            else
                free(garbage);
        }
    }
}

static void release_unpinned(bks_registry_annex *annex, generation drained) {
    if (is_empty(&drained) && is_empty(&named))
        return;
    pinned pins;
    read_slots(annex, &pins);
    if (pins.count >= MANY_SLOTS)
        take_slots_back(annex, pins.count >= TOO_MANY_SLOTS ? 0 : OLD_AGE);
    generation waiting = named;
    named = (generation){0};
    release(waiting, &pins);
    release(drained, &pins);
}

void bks_garbage_collect(bks_registry_header *registry) {
    bks_registry_annex *annex = bks_annex_of(registry);
    if (is_empty(&fresh) && is_empty(&aged))
        release_unpinned(annex, aged);
    while (!(is_empty(&fresh) && is_empty(&aged)) &&
           !bks_atomic_load(&registry->readers[(registry->epoch + 1) & 1])) {
        release_unpinned(annex, aged);
        aged = fresh;
        fresh = (generation){0};
        bks_atomic_add(&registry->epoch, 1);
    }
}
