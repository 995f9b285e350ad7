/* Builds the .eh_frame_hdr that an image lacks, once for each load, and without allocating.
 *
 * The headers lie in a static arena, of which untouched pages cost nothing. One thread at a time
 * builds, and no other waits for it: they search the section from its start meanwhile. A slot is
 * given up only once its image is gone, so no walk can be using it. */
#include "os/linux/headerless.h"

#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/atomic.h"
#include "base/map.h"
#include "format/dwarf/cfi.h"
#include "format/dwarf/header.h"
#include "os/self.h"

enum { SLOT_COUNT = 256, ARENA_WORDS = 1 << 20 };

typedef bks_eh_header_entry pair;

typedef struct slot {
    bks_atomic_word key; /* 0 if the slot is free. Stored last */
    bks_section frames;
    size_t first_word, word_count; /* the header's place in the arena, if it has one */
    const bks_elf_segment *segments;
    bks_elf_segment witness; /* a copy of the first of those */
} slot;

static slot slots[SLOT_COUNT];
static uint32_t arena[ARENA_WORDS];
static uint64_t builder; /* the id of the process in which a thread is building, or 0 */

static void sift_down(pair *heap, size_t root, size_t count) {
    pair moving = heap[root];
    for (size_t child = 2 * root + 1; child < count; child = 2 * root + 1) {
        child += child + 1 < count && heap[child + 1].start > heap[child].start;
        if (heap[child].start <= moving.start)
            break;
        heap[root] = heap[child];
        root = child;
    }
    heap[root] = moving;
}

/* qsort() may allocate. */
static void heap_sort(pair *pairs, size_t count) {
    for (size_t root = count / 2; root--;)
        sift_down(pairs, root, count);
    while (count-- > 1) {
        pair largest = pairs[0];
        pairs[0] = pairs[count];
        pairs[count] = largest;
        sift_down(pairs, 0, count);
    }
}

/* Lists the FDEs that fit in `room` and counts them all, or gives 0 if one is out of reach. Without
 * a known end, the first terminator or broken entry is taken for it. */
static size_t list_fdes(const bks_section *frames, bool has_end, pair *pairs, size_t room) {
    const bks_cfi cfi = {.cpu = &BKS_HOST_CPU, .section = *frames};
    size_t count = 0;
    for (uint64_t offset = 0; offset < frames->size;) {
        bks_fde fde;
        bks_fault ignored;
        bks_status status = bks_cfi_next_fde(&cfi, &offset, &fde, &ignored);
        if (status == BKS_END && has_end) {
            offset += sizeof(uint32_t);
            continue;
        }
        if (status != BKS_OK)
            break;
        int64_t distance = (int64_t)(fde.start - frames->address);
        if (fde.start == fde.end)
            continue;
        if (distance != (int32_t)distance || fde.offset > INT32_MAX)
            return 0;
        if (count < room)
            pairs[count] = (pair){(int32_t)distance, (int32_t)fde.offset};
        count++;
    }
    return count;
}

static bool is_taken(const slot *place) { return atomic_load(&place->key) != 0; }

/* The longest run of the arena that no header uses. */
static size_t find_room(size_t *first_word) {
    size_t longest = 0;
    for (size_t at = 0; at < ARENA_WORDS;) {
        const slot *next = NULL;
        for (const slot *s = slots; s < slots + SLOT_COUNT; s++)
            if (is_taken(s) && s->word_count && s->first_word >= at &&
                (!next || s->first_word < next->first_word))
                next = s;
        size_t end = next ? next->first_word : ARENA_WORDS;
        if (end - at > longest) {
            longest = end - at;
            *first_word = at;
        }
        at = next ? end + next->word_count : end;
    }
    return longest;
}

static void build_header(slot *place, bool has_end) {
    enum { FIELD_WORDS = sizeof(bks_eh_header) / sizeof *arena, PAIR_WORDS = 2 };
    size_t words = find_room(&place->first_word);
    place->word_count = 0;
    if (words <= FIELD_WORDS)
        return;
    pair *pairs = (pair *)&arena[place->first_word + FIELD_WORDS];
    size_t room = (words - FIELD_WORDS) / PAIR_WORDS;
    size_t count = list_fdes(&place->frames, has_end, pairs, room);
    if (!count || count > room)
        return;
    heap_sort(pairs, count);
    /* The header's address counts as that of .eh_frame, so that all distances fit. */
    const bks_eh_header fields = bks_eh_header_of(0, count);
    memcpy(&arena[place->first_word], &fields, sizeof fields);
    place->word_count = FIELD_WORDS + PAIR_WORDS * count;
}

/* Another thread may be unloading the slot's image, so the loader's data are not to be trusted. */
static bool is_gone(const slot *place, const bks_module *newcomer) {
    bks_elf_segment now;
    uint64_t address = bks_address(place->segments);
    return (newcomer->start <= address && address < newcomer->end) ||
           bks_os_guarded_read(address, &now, sizeof now) != BKS_OK ||
           memcmp(&now, &place->witness, sizeof now) != 0;
}

static slot *find_slot(uint64_t key) {
    for (slot *place = slots; place < slots + SLOT_COUNT; place++)
        if (atomic_load_explicit(&place->key, memory_order_acquire) == key)
            return place;
    return NULL;
}

static slot *fill_slot(const bks_loaded_elf *image, const bks_module *module, uint64_t key) {
    for (slot *place = slots; place < slots + SLOT_COUNT; place++)
        if (is_taken(place) && is_gone(place, module))
            atomic_store(&place->key, 0);
    slot *place = find_slot(0);
    if (!place)
        return NULL;
    const bks_section *known = &module->sections[BKS_SECTION_EH_FRAME];
    place->frames = known->size ? *known : bks_discover_eh_frame(image);
    place->segments = image->segments;
    place->witness = image->segments[0];
    build_header(place, !known->size);
    atomic_store(&place->key, key);
    return place;
}

/* No handler may jump out of it, and a child of fork() has no thread that would finish it. */
static const slot *build(const bks_loaded_elf *image, const bks_module *module, uint64_t key) {
    const uint64_t faults = BKS_BIT(SIGSEGV - 1) | BKS_BIT(SIGBUS - 1) | BKS_BIT(SIGILL - 1) |
                            BKS_BIT(SIGTRAP - 1) | BKS_BIT(SIGSYS - 1);
    uint64_t blocked = ~faults, before;
    bool is_masked = syscall(SYS_rt_sigprocmask, SIG_BLOCK, &blocked, &before, sizeof before) == 0;
    uint64_t process = (uint64_t)syscall(SYS_getpid);
    uint64_t other = bks_atomic_load(&builder);
    const slot *place = NULL;
    if (other != process && bks_atomic_replace(&builder, other, process)) {
        place = find_slot(key);
        if (!place)
            place = fill_slot(image, module, key);
        bks_atomic_store(&builder, 0);
    }
    if (is_masked)
        (void)syscall(SYS_rt_sigprocmask, SIG_SETMASK, &before, NULL, sizeof before);
    return place;
}

static const slot *slot_of(const bks_loaded_elf *image, const bks_module *module) {
    uint64_t identity;
    if (!bks_os_image_identity(module->start, &identity))
        return NULL;
    uint64_t key = (identity ^ module->start * BKS_HASH_FACTOR) | 1;
    const slot *place = find_slot(key);
    return place ? place : build(image, module, key);
}

void bks_supply_header(const bks_loaded_elf *image, bks_module *module) {
    bks_section *frames = &module->sections[BKS_SECTION_EH_FRAME];
    const slot *place = slot_of(image, module);
    if (!frames->size)
        *frames = place ? place->frames : bks_discover_eh_frame(image);
    if (place && place->word_count)
        module->sections[BKS_SECTION_EH_FRAME_HDR] = (bks_section){
            frames->address, place->word_count * sizeof *arena, &arena[place->first_word]};
}
