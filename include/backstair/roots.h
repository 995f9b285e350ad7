/* The roots of a moving garbage collector, in the statepoint frames of this process's stacks.
 *
 *     static bks_status collect(void *heap, bks_cursor *cursor) {
 *         return bks_roots_move(cursor, NULL, forward, heap, NULL);
 *     }
 *     bks_cursor_capture(collect, heap);
 *
 * Where the cursor comes from:
 *   this thread          bks_cursor_capture() or a bks_hook
 *   a parked thread      the same: it hands its cursor over, and waits inside the callback
 *   a ucontext_t fiber   bks_cursor_init_context() with BKS_WALK_RETURN_ADDRESS
 *   any other fiber      bks_cursor_init_saved() */
#ifndef BACKSTAIR_ROOTS_H
#define BACKSTAIR_ROOTS_H

#include <backstair/stackmap.h>

BKS_BEGIN_DECLS

/* A derived pointer and the object that it points into. Roots may share slots, so work from the
 * values, which were all read before the visit. A slot is NULL if its value is a constant or an
 * address in the frame. Each lane of a vector is a root of its own. */
typedef struct bks_root {
    void *base, *derived;
    void **base_slot, **derived_slot;
} bks_root;

/* It lasts for one visit, and may grow. */
typedef struct bks_root_frame {
    const bks_cursor *cursor; /* for bks_location_read() of the site's deopt values */
    const bks_site *site;
    const bks_root *roots;
    size_t root_count;
    void *const *objects; /* the allocas in "gc-live", whose layout only you know */
    size_t object_count;
} bks_root_frame;

/* A visitor or a mover runs with no lock held. It may call anything that leaves the scanned frames'
 * code alone, and need not return; that leaks the memory for a frame with over 128 roots. */
typedef bks_status (*bks_root_visitor)(void *context, const bks_root_frame *frame);

/* Returns the new address of an object, which is never NULL. It is asked once for each root, so it
 * must answer alike for an object that it has already moved. */
typedef void *(*bks_mover)(void *context, void *object);

typedef struct bks_saved_register {
    int number; /* DWARF's */
    void *place;
} bks_saved_register;

/* Saves the callee-saved registers, calls `use` with a cursor at the calling function, reloads them
 * and returns what `use` did. Unlike with bks_cursor_init_here(), a root that is still in a
 * register can be changed. Any thread may use the cursor until `use` returns. `use` may do
 * anything, and need not return. Signal-safe. */
BKS_API bks_status bks_cursor_capture(bks_status (*use)(void *context, bks_cursor *cursor),
                                      void *context);

/* Starts at a suspended fiber. `pc` and `sp` are what they will be once its switch has returned,
 * and `saved` says from where the switch reloads each callee-saved register. Those places must
 * outlive the cursor. Signal-safe. */
BKS_API bks_status bks_cursor_init_saved(bks_cursor *cursor, const void *pc, const void *sp,
                                         const bks_saved_register *saved, size_t count);

/* Visits each statepoint frame from `start` outward, across any native frames. The scan ends at the
 * outermost frame or, if `limit` is not NULL, at the frame that holds that address of the same
 * stack, such as the top of a fiber's.
 *
 * It fails rather than skip a root: at a guessed frame, a walk that stops short, a root that cannot
 * be written, a function with statepoints that is not at one, and an executable or library whose
 * statepoints bks_stack_map_load() has not loaded. The frames before that have been visited; a NULL
 * `visit` only checks. To tell that last case it reads an image's file or memory when it first
 * meets it. Otherwise it allocates only for a frame with over 128 roots. Thread-safe. */
BKS_API bks_status bks_roots_scan(const bks_cursor *start, const void *limit,
                                  bks_root_visitor visit, void *context, bks_error *error);

/* Moves each root's base, unless it is NULL or has no slot, and keeps each derived pointer at its
 * distance from it. The frame's `objects` are left to you. Signal-safe. */
BKS_API void bks_roots_relocate(const bks_root_frame *frame, bks_mover move, void *context);

/* bks_roots_scan() with bks_roots_relocate() at each frame. A frame with `objects` gives
 * BKS_ERROR_UNSUPPORTED. Thread-safe. */
BKS_API bks_status bks_roots_move(const bks_cursor *start, const void *limit, bks_mover move,
                                  void *context, bks_error *error);

BKS_END_DECLS
#endif
