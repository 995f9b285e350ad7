/* Joining a walk to the stack maps of its frames. */
#include <backstair/roots.h>
#include <stdlib.h>

#include "base/bisect.h"
#include "jit/sites.h"
#include "roots/unloaded.h"
#include "roots/values.h"

enum { INLINE_ROOTS = 128, POINTER = sizeof(void *) };

typedef struct scan {
    bks_cursor cursor;
    bks_error *error;
    /* The index as it was at the start, which has every site on this stack, or NULL. It is all
     * that a visitor that never returns leaves pinned. */
    const bks_address_table *sites;
    bks_root *roots; /* a frame's roots, and then its objects */
    size_t capacity;
    bks_cleared_image cleared;
    bks_root inline_roots[INLINE_ROOTS];
} scan;

/* One half of a pair. It is at `slots`, or else is `value` in every lane. */
typedef struct half {
    void **slots;
    uint64_t value;
    size_t lanes;
} half;

BKS_NOINLINE static bks_status fail_location(const scan *s, const bks_record *record, size_t index,
                                             bks_status status, const char *why) {
    const char *name = record->view.function->name;
    return bks_fail(s->error, status, "location %zu of the statepoint at 0x%" PRIx64 " in %s %s",
                    index, record->view.address, name ? name : "a function without a name", why);
}

static bks_status find_in_register(const scan *s, const bks_record *record, size_t index,
                                   half *found) {
    const bks_walker *walker = bks_const_walker_of(&s->cursor);
    const bks_cpu *cpu = walker->target->cpu;
    unsigned slot = bks_cpu_slot(cpu, bks_record_location(record, index).number);
    size_t saved_lanes = slot >= cpu->general_count ? cpu->slotted_size / POINTER : 1;
    if (slot == BKS_NO_SLOT || !(walker->frame.known & BKS_BIT(slot)) || found->lanes > saved_lanes)
        return fail_location(s, record, index, BKS_ERROR_UNAVAILABLE,
                             "is in a register that is lost");
    if (!(walker->frame.saved & BKS_BIT(slot)))
        return fail_location(s, record, index, BKS_ERROR_UNAVAILABLE,
                             "is in a register that is not saved in memory; start the walk with "
                             "bks_cursor_capture()");
    found->slots = bks_pointer(walker->frame.words[slot]);
    return BKS_OK;
}

static bks_status find_half(const scan *s, const bks_record *record, size_t index, half *found) {
    bks_location location;
    (void)bks_site_location(&record->view, index, &location);
    *found = (half){NULL, (uint64_t)location.value, 1};
    if (location.kind == BKS_LOCATION_CONSTANT)
        return BKS_OK;
    found->lanes = location.size / POINTER;
    if (!found->lanes || location.size % POINTER)
        return fail_location(s, record, index, BKS_ERROR_UNSUPPORTED,
                             "is not made of 64-bit pointers");
    if (location.kind == BKS_LOCATION_REGISTER)
        return find_in_register(s, record, index, found);
    if (bks_base_register(bks_const_walker_of(&s->cursor), location.number, &found->value) !=
        BKS_OK)
        return fail_location(s, record, index, BKS_ERROR_UNAVAILABLE,
                             "counts from a register that is lost");
    found->value += (uint64_t)location.offset;
    if (location.kind == BKS_LOCATION_INDIRECT)
        found->slots = bks_pointer(found->value);
    return BKS_OK;
}

static bks_status make_room(scan *s, size_t used, size_t needed) {
    if (BKS_LIKELY(needed <= s->capacity))
        return BKS_OK;
    bks_root *roots = malloc(2 * needed * sizeof *roots);
    if (!roots)
        return bks_fail_no_memory(s->error);
    memcpy(roots, s->roots, used * sizeof *roots);
    if (s->roots != s->inline_roots)
        free(s->roots);
    s->roots = roots;
    s->capacity = 2 * needed;
    return BKS_OK;
}

static void take_lane(const half *from, size_t lane, void **value, void ***slot) {
    *slot = from->slots ? from->slots + (from->lanes > 1 ? lane : 0) : NULL;
    *value = *slot ? **slot : bks_pointer(from->value);
}

/* Any kind of pair. It keeps room for the locations that follow. */
static bks_status add_pair(scan *s, const bks_record *record, size_t index, size_t *count) {
    half base;
    half derived;
    BKS_TRY(find_half(s, record, index, &base));
    BKS_TRY(find_half(s, record, index + 1, &derived));
    size_t lanes = bks_max(base.lanes, derived.lanes);
    if ((base.lanes != lanes && base.lanes != 1) || (derived.lanes != lanes && derived.slots))
        return fail_location(s, record, index, BKS_ERROR_MALFORMED,
                             "has another number of lanes than its derived pointer");
    BKS_TRY(make_room(s, *count, *count + lanes + (record->view.location_count - index) / 2));
    for (size_t lane = 0; lane < lanes; lane++) {
        bks_root *root = &s->roots[(*count)++];
        take_lane(&base, lane, &root->base, &root->base_slot);
        take_lane(&derived, lane, &root->derived, &root->derived_slot);
    }
    return BKS_OK;
}

/* An alloca that is relocated too is listed three times, and must be visited once. */
static bks_status add_objects(scan *s, const bks_record *record, size_t index,
                              bks_root_frame *frame) {
    void **objects = (void **)(s->roots + frame->root_count);
    for (; index < record->view.location_count; index++) {
        half object;
        BKS_TRY(find_half(s, record, index, &object));
        size_t known = 0;
        while (known < frame->object_count && objects[known] != bks_pointer(object.value))
            known++;
        objects[known] = bks_pointer(object.value);
        frame->object_count += known == frame->object_count;
    }
    frame->objects = objects;
    return BKS_OK;
}

/* The first 8 bytes of a pointer's location, so that one comparison checks them all. */
static inline uint64_t head_of(bks_location_kind kind, uint64_t number) {
    return kind | (uint64_t)POINTER << 8 * offsetof(bks_raw_location, size) |
           number << 8 * offsetof(bks_raw_location, number);
}

/* The slot of one pointer that is spilled or in a saved register, as nearly all are; or NULL. */
static BKS_ALWAYS_INLINE void **find_plain(const bks_walker *walker, const uint8_t *location) {
    const bks_frame_state *frame = &walker->frame;
    uint64_t head;
    int32_t offset;
    memcpy(&head, location, sizeof head);
    memcpy(&offset, location + offsetof(bks_raw_location, offset), sizeof offset);
    if (BKS_LIKELY(head == head_of(BKS_LOCATION_INDIRECT, BKS_HOST_SP)))
        return bks_pointer(frame->sp + (uint64_t)offset);
    uint64_t number = head >> 8 * offsetof(bks_raw_location, number);
    if (number >= BKS_HOST_PC || !(frame->known & frame->saved & BKS_BIT(number)))
        return NULL;
    uint64_t place = frame->words[number];
    if (head == head_of(BKS_LOCATION_REGISTER, number))
        return bks_pointer(place);
    if (head == head_of(BKS_LOCATION_INDIRECT, number) && bks_window_holds(walker->window, place))
        return bks_pointer(bks_window_load(place) + (uint64_t)offset);
    return NULL;
}

/* Takes pairs for as long as they are plain, and returns how many. */
BKS_NOINLINE static size_t gather_plain(const bks_walker *walker, const uint8_t *location,
                                        bks_root *restrict roots, size_t most) {
    size_t count = 0;
    for (; count < most; count++, location += 2 * sizeof(bks_raw_location)) {
        void **base = find_plain(walker, location);
        const uint8_t *second = location + sizeof(bks_raw_location);
        bool is_same = memcmp(location, second, sizeof(bks_raw_location)) == 0;
        void **derived = is_same ? base : find_plain(walker, second);
        if (BKS_UNLIKELY(!base || !derived))
            break;
        roots[count] = (bks_root){*base, *derived, base, derived};
    }
    return count;
}

/* See bks_record.simple_needs. */
static BKS_ALWAYS_INLINE void gather_simple(const bks_frame_state *frame, const uint8_t *location,
                                            bks_root *root, size_t count) {
    const uint64_t sp = frame->sp;
    for (; count; count--, root++, location += 2 * sizeof(bks_raw_location)) {
        uint16_t number;
        int32_t offset;
        memcpy(&number, location + offsetof(bks_raw_location, number), sizeof number);
        memcpy(&offset, location + offsetof(bks_raw_location, offset), sizeof offset);
        void **slot =
            bks_pointer(number == BKS_HOST_SP ? sp + (uint64_t)offset : frame->words[number]);
        *root = (bks_root){*slot, *slot, slot, slot};
    }
}

/* Fills in the frame from location `index` on, whatever those are. */
BKS_NOINLINE static bks_status gather_rest(scan *s, const bks_record *record, size_t index,
                                           bks_root_frame *frame) {
    size_t end = bks_record_pairs_end(record);
    BKS_TRY(make_room(s, frame->root_count,
                      frame->root_count + (record->view.location_count - index + 1) / 2));
    for (; index < end; index += 2)
        BKS_TRY(add_pair(s, record, index, &frame->root_count));
    frame->roots = s->roots;
    return end == record->view.location_count ? BKS_OK : add_objects(s, record, end, frame);
}

static BKS_ALWAYS_INLINE bks_status gather(scan *s, const bks_record *record,
                                           bks_root_frame *frame) {
    size_t first = (size_t)BKS_STATEPOINT_FIRST_DEOPT + record->view.deopt_count;
    size_t left = record->view.location_count - first;
    const bks_walker *walker = bks_walker_of(&s->cursor);
    const uint8_t *pairs = record->locations + first * sizeof(bks_raw_location);
    size_t count = bks_min(left / 2, INLINE_ROOTS);
    if (BKS_LIKELY(!(record->simple_needs & ~(walker->frame.known & walker->frame.saved))))
        gather_simple(&walker->frame, pairs, s->roots, count);
    else
        count = gather_plain(walker, pairs, s->roots, count);
    *frame = (bks_root_frame){&s->cursor, &record->view, s->roots, count, NULL, 0};
    return BKS_LIKELY(2 * count == left) ? BKS_OK
                                         : gather_rest(s, record, first + 2 * count, frame);
}

static uint64_t managed_start(const void *section, size_t index) {
    return ((const bks_map_section *)section)->managed[index]->view.address;
}

static const bks_mapped_function *managed_at(const bks_map_section *section, uint64_t address) {
    size_t count = bks_bisect(section, section->managed_count, address, managed_start);
    return count && address < section->managed[count - 1]->end ? section->managed[count - 1] : NULL;
}

static bool is_unstarted_fiber(const bks_walker *walker) {
    return walker->method == BKS_METHOD_CONTEXT && (walker->flags & BKS_WALK_RETURN_ADDRESS) &&
           !walker->at_return_address;
}

/* A frame with no statepoint is harmless only if its function has none at all. */
static bks_status check_function(scan *s, bks_map_section *loaded) {
    const bks_walker *walker = bks_const_walker_of(&s->cursor);
    uint64_t address = bks_walker_address(walker);
    const bks_mapped_function *function = NULL;
    bks_map_section *section = loaded;
    for (; section && !function; section = bks_pointer(bks_atomic_load(&section->next)))
        function = managed_at(section, address);
    bks_pin pin;
    const bks_registry_region *region = bks_registry_find_local(address, &pin);
    bks_status status = region ? bks_live_section_of(region, &section) : BKS_END;
    bks_registry_unpin(pin);
    if (status == BKS_ERROR_NOT_FOUND)
        return bks_fail(s->error, BKS_ERROR_UNAVAILABLE,
                        "the stack map for 0x%" PRIx64 " is in another copy of the library",
                        walker->frame.pc);
    if (status == BKS_OK)
        function = managed_at(section, address);
    if (!function)
        return region ? BKS_OK : bks_check_image_is_loaded(loaded, address, &s->cleared, s->error);
    if (is_unstarted_fiber(walker))
        return BKS_OK;
    return bks_fail(s->error, BKS_ERROR_UNAVAILABLE,
                    "%s has statepoints, but its frame at 0x%" PRIx64 " is not at one",
                    function->view.name ? function->view.name : "a function", walker->frame.pc);
}

BKS_NOINLINE static bks_status check_has_no_roots(scan *s) {
    bks_pin pin = bks_live_pin();
    uint64_t loaded = pin.word ? bks_atomic_load(&bks_live.modules) : 0;
    bks_status status = check_function(s, bks_pointer(loaded));
    bks_registry_unpin(pin);
    return status;
}

static bks_status visit_frame(scan *s, bks_root_visitor visit, void *context) {
    const bks_walker *walker = bks_walker_of(&s->cursor);
    if (BKS_UNLIKELY(walker->guessed))
        return bks_fail(s->error, BKS_ERROR_UNAVAILABLE,
                        "the frame at 0x%" PRIx64 " was guessed, so its roots cannot be trusted",
                        walker->frame.pc);
    const bks_record *record = bks_address_table_get(s->sites, walker->frame.pc);
    while (record && !record->view.is_statepoint)
        record = bks_record_next_here(record);
    if (!record || !walker->at_return_address)
        return check_has_no_roots(s);
    bks_root_frame frame;
    BKS_TRY(gather(s, record, &frame));
    bks_status status = visit ? visit(context, &frame) : BKS_OK;
    return BKS_LIKELY(status == BKS_OK)
               ? BKS_OK
               : bks_fail(s->error, status, "the visitor ended the scan at 0x%" PRIx64,
                          walker->frame.pc);
}

static bks_status judge_stop(const scan *s, bks_status status, uint64_t limit) {
    /* What a fiber's first frame may leave above its null return address. */
    enum { FIBER_HEADROOM = 256 };
    const char *detail;
    uint64_t where;
    bks_stop stop = bks_cursor_stop(&s->cursor, &detail, &where);
    if (status == BKS_END || (stop == BKS_STOP_NULL_RETURN && where + FIBER_HEADROOM > limit))
        return BKS_OK;
    return bks_fail(s->error, status, "the walk stops at 0x%" PRIx64 ", so roots may be missed: %s",
                    bks_cursor_pc(&s->cursor), detail);
}

static bks_status visit_all(scan *s, uint64_t limit, bks_root_visitor visit, void *context) {
    bks_walker *walker = bks_walker_of(&s->cursor);
    while (walker->frame.sp <= limit) {
        BKS_TRY(visit_frame(s, visit, context));
        if (BKS_LIKELY(bks_walker_step_cached(walker)))
            continue;
        bks_status status = bks_cursor_step(&s->cursor);
        if (BKS_UNLIKELY(status != BKS_OK))
            return judge_stop(s, status, limit);
    }
    return BKS_OK;
}

bks_status bks_roots_scan(const bks_cursor *start, const void *limit, bks_root_visitor visit,
                          void *context, bks_error *error) {
    scan s;
    s.cursor = *start;
    s.error = error;
    s.roots = s.inline_roots;
    s.capacity = INLINE_ROOTS;
    s.cleared = (bks_cleared_image){0};
    bks_walker *walker = bks_walker_of(&s.cursor);
    if (!walker->target->is_self)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "roots are scanned in this process only");
    if (limit && walker->frame.sp > bks_address(limit))
        return bks_fail(error, BKS_ERROR_ARGUMENT, "the limit lies below the first frame");
    /* The caller vouches for this stack, which spares a fiber's walk a system call for each word.
     */
    if (limit && !bks_is_direct(walker, bks_address(limit), 0))
        walker->window = (bks_window){.low = walker->frame.sp, .high = bks_address(limit)};
    bks_lookup lookup;
    s.sites = NULL;
    if (bks_live_lookup_begin(&lookup)) {
        do
            s.sites = bks_live_table(&lookup);
        while (bks_lookup_again(&lookup));
    }
    bks_status status = visit_all(&s, limit ? bks_address(limit) : UINT64_MAX, visit, context);
    bks_registry_unpin(lookup.pin);
    if (s.roots != s.inline_roots)
        free(s.roots);
    return status;
}
