/* The witnesses that cached rules for foreign code rest on.
 *
 * They lie in a ring, and a stamp holds its witness's serial number. When the ring comes round, the
 * rules that rest on the oldest are learnt anew. A reader checks the number between reading an
 * address from the ring and loading from it, so it never follows half of another witness. */
#include "unwind/rule_cache.h"

enum { RING_SIZE = 1 << 14, SIZE_BITS = 16 };

#define BEING_WRITTEN UINT64_MAX

typedef struct kept_fact {
    bks_atomic_word place; /* the address above the size; 0 after the last */
    bks_atomic_word digest;
} kept_fact;

typedef struct kept_witness {
    _Alignas(16) bks_atomic_word stamp;
    bks_atomic_word image_stamp, image, limit_address, limit;
    kept_fact facts[BKS_MAX_FACTS + 1];
} kept_witness;

static kept_witness ring[RING_SIZE];
static bks_atomic_word serials;
static const uint64_t no_limit = 0;

static inline uint64_t get(const bks_atomic_word *word) {
    return atomic_load_explicit(word, memory_order_acquire);
}

static inline void set(bks_atomic_word *word, uint64_t value) {
    atomic_store_explicit(word, value, memory_order_release);
}

static kept_witness *place_of(uint64_t stamp) { return &ring[(stamp >> BKS_TAG_BITS) % RING_SIZE]; }

static bool fits(const bks_witness *witness) {
    for (size_t i = 0; i < witness->count; i++)
        if (witness->facts[i].address >> (64 - SIZE_BITS))
            return false;
    return true;
}

static uint64_t place_of_fact(const bks_fact *fact) {
    return fact->address << SIZE_BITS | fact->size;
}

/* The functions in one leaf of libgcc's tree then cost a walk one check. */
static bool is_kept_as(const bks_witness *witness, uint64_t stamp) {
    const kept_witness *kept = place_of(stamp);
    for (size_t i = 0; i < witness->count; i++)
        if (get(&kept->facts[i].place) != place_of_fact(&witness->facts[i]) ||
            get(&kept->facts[i].digest) != witness->facts[i].digest)
            return false;
    return !get(&kept->facts[witness->count].place) && get(&kept->stamp) == stamp;
}

bool bks_stamp_of_witness(bks_stamps *stamps, const bks_witness *witness, uint64_t *stamp) {
    uint64_t image_stamp = stamps->of[BKS_OWNER_PERMANENT];
    if (!witness || !fits(witness) ||
        (witness->image && !bks_stamp_of_image(stamps, witness->image, &image_stamp)))
        return false;
    *stamp = stamps->of[BKS_OWNER_FOREIGN];
    if (is_kept_as(witness, *stamp))
        return true;
    *stamp = bks_make_stamp(BKS_OWNER_FOREIGN, atomic_fetch_add(&serials, 1));
    kept_witness *kept = place_of(*stamp);
    if (atomic_exchange(&kept->stamp, BEING_WRITTEN) == BEING_WRITTEN)
        return false;
    set(&kept->image_stamp, image_stamp);
    set(&kept->image, witness->image);
    set(&kept->limit_address,
        witness->limit_address ? witness->limit_address : bks_address(&no_limit));
    set(&kept->limit, witness->limit_address ? witness->limit : no_limit);
    for (size_t i = 0; i < witness->count; i++) {
        const bks_fact *fact = &witness->facts[i];
        set(&kept->facts[i].place, place_of_fact(fact));
        set(&kept->facts[i].digest, fact->digest);
    }
    set(&kept->facts[witness->count].place, 0);
    set(&kept->stamp, *stamp);
    stamps->of[BKS_OWNER_FOREIGN] = *stamp;
    return true;
}

BKS_UNSANITIZED static BKS_ALWAYS_INLINE bool confirm_facts(bks_stamps *stamps, uint64_t stamp,
                                                            const kept_witness *kept) {
    uint64_t limit_address = get(&kept->limit_address);
    if (get(&kept->stamp) != stamp || bks_word_at(bks_pointer(limit_address)) < get(&kept->limit))
        return false;
    for (const kept_fact *fact = kept->facts;; fact++) {
        uint64_t place = get(&fact->place);
        if (get(&kept->stamp) != stamp)
            return false;
        if (!place)
            break;
        if (bks_digest(bks_pointer(place >> SIZE_BITS), (uint16_t)place) != get(&fact->digest))
            return false;
    }
    stamps->of[BKS_OWNER_FOREIGN] = stamp;
    return true;
}

/* An unwinder's own image is confirmed once in a walk, like any other. */
BKS_UNSANITIZED BKS_NOINLINE static bool confirm_image_first(bks_stamps *stamps, uint64_t stamp,
                                                             const kept_witness *kept) {
    uint64_t image_stamp = get(&kept->image_stamp);
    uint64_t key = bks_cache_key(get(&kept->image), false);
    return get(&kept->stamp) == stamp && bks_stamp_confirm(stamps, image_stamp, key) &&
           confirm_facts(stamps, stamp, kept);
}

BKS_UNSANITIZED bool bks_witness_confirm(bks_stamps *stamps, uint64_t stamp) {
    const kept_witness *kept = place_of(stamp);
    BKS_OPAQUE(kept); /* or each field's address is computed anew */
    if (get(&kept->stamp) != stamp)
        return false;
    if (BKS_UNLIKELY(!bks_stamp_holds(stamps, get(&kept->image_stamp))))
        return confirm_image_first(stamps, stamp, kept);
    return confirm_facts(stamps, stamp, kept);
}
