#include "registry/pin.h"

#include "base/hash.h"
#include "os/self.h"

enum { MOST_ATTEMPTS = 64 };

/* Threads start in different lines, since their stacks lie apart. */
static uint64_t *claim_slot(bks_registry_annex *annex, uint64_t address) {
    enum { STACK_BITS = 16, LINE_BITS = 6 };
    size_t first_line =
        (bks_os_stack_pointer() >> STACK_BITS) * BKS_HASH_FACTOR >> (64 - LINE_BITS);
    for (size_t i = 0; i < BKS_PIN_SLOTS; i++) {
        size_t index = (first_line * BKS_PINS_IN_LINE + i) % BKS_PIN_SLOTS;
        uint64_t line = BKS_BIT(index / BKS_PINS_IN_LINE);
        if (bks_atomic_load(&annex->slots[index]))
            continue;
        if (!(bks_atomic_load(&annex->used_lines) & line))
            atomic_fetch_or((bks_atomic_word *)&annex->used_lines, line);
        if (bks_atomic_replace(&annex->slots[index], 0, address))
            return &annex->slots[index];
    }
    return NULL;
}

/* Frees the slots that name what a later one names too, which then stays for good. It must be the
 * later one, or the writer could pass both by. */
BKS_NOINLINE static void merge_slots(bks_registry_annex *annex) {
    for (size_t later = BKS_PIN_SLOTS; later-- > 0;) {
        uint64_t *kept = &annex->slots[later];
        uint64_t address = bks_atomic_load(kept) & ~(uint64_t)BKS_PIN_ORPHANED;
        for (size_t i = 0; address && i < later; i++) {
            if (bks_atomic_load(&annex->slots[i]) != address)
                continue;
            (void)bks_atomic_replace(kept, address, address | BKS_PIN_ORPHANED);
            if (bks_atomic_load(kept) == (address | BKS_PIN_ORPHANED))
                (void)bks_atomic_replace(&annex->slots[i], address, 0);
        }
    }
}

static bool move_pin(bks_lookup *lookup, uint64_t address) {
    bks_pin *pin = &lookup->pin;
    bks_registry_annex *annex = bks_annex_of(lookup->registry);
    if (!pin->word || !bks_atomic_replace(pin->word, pin->address, address)) {
        pin->word = claim_slot(annex, address);
        if (!pin->word) {
            merge_slots(annex);
            pin->word = claim_slot(annex, address);
        }
    }
    pin->address = pin->word ? address : 0;
    return pin->word != NULL;
}

bool bks_lookup_enter(bks_lookup *lookup, uint64_t address) {
    if (lookup->is_stale)
        return false;
    if (lookup->pin.word && !lookup->pin.address)
        return true;
    address = bks_align_down(address, sizeof address);
    if (address != lookup->pin.address && !move_pin(lookup, address))
        lookup->attempts = MOST_ATTEMPTS;
    lookup->is_stale =
        !lookup->pin.word || bks_atomic_load(&lookup->registry->epoch) != lookup->epoch;
    return !lookup->is_stale;
}

/* Moving the pin waits for memory, so a node, or the start of a record, had better be on its way.
 */
static bool enter(bks_registry_guard *guard, uint64_t address) {
    enum { LINE_SIZE = 64, LINES = 4 };
    for (size_t line = 0; line < LINES; line++)
        BKS_PREFETCH(bks_pointer(address + line * LINE_SIZE));
    return bks_lookup_enter((bks_lookup *)guard, address);
}

bks_lookup bks_lookup_begin(bks_registry_header *registry) {
    bks_lookup lookup = {.guard = {enter}, .registry = registry};
    lookup.epoch = bks_atomic_load(&registry->epoch);
    if (!bks_annex_of(registry))
        lookup.pin = bks_registry_pin(registry);
    return lookup;
}

bool bks_lookup_again(bks_lookup *lookup) {
    if (!lookup->is_stale) {
        lookup->attempts = 0;
        return false;
    }
    lookup->is_stale = false;
    bks_registry_unpin(lookup->pin);
    lookup->pin = (bks_pin){0};
    lookup->epoch = bks_atomic_load(&lookup->registry->epoch);
    if (++lookup->attempts > MOST_ATTEMPTS)
        lookup->pin = bks_registry_pin(lookup->registry);
    return true;
}
