/* bks_backtrace_guess(): a cursor's walk, with what it knows of each frame. */
#include "self/self.h"

static uint8_t flags_of(const bks_walker *walker) {
    return (walker->guessed ? BKS_BACKTRACE_GUESSED : 0) |
           (walker->at_return_address ? 0 : BKS_BACKTRACE_INTERRUPTED);
}

typedef struct listing {
    void **frames;
    uint8_t *flags;
    int capacity, count;
} listing;

static bks_stop list_frames(bks_cursor *cursor, bks_status status, listing *list) {
    const bks_walker *walker = bks_walker_of(cursor);
    for (list->count = 0; status == BKS_OK && list->count < list->capacity; list->count++) {
        uint8_t own = flags_of(walker);
        list->frames[list->count] = bks_pointer(walker->frame.pc);
        status = bks_cursor_step(cursor);
        if (list->flags)
            list->flags[list->count] = own | (walker->left_jit ? BKS_BACKTRACE_JIT : 0);
    }
    return status == BKS_OK ? BKS_STOP_FRAME_LIMIT : (bks_stop)walker->stop;
}

BKS_NOINLINE int bks_backtrace_guess(const void *context, void **frames, uint8_t *flags,
                                     int capacity, bks_stop *stop) {
    listing list = {frames, flags, capacity, 0};
    bks_stop reason = BKS_STOP_UNKNOWN_REGISTER;
    /* The first try may have lost a register that the second keeps. */
    for (int tries = 0; tries < 2 && reason == BKS_STOP_UNKNOWN_REGISTER; tries++) {
        bks_cursor cursor;
        bks_status status;
        if (context) {
            status = bks_cursor_init_context(&cursor, context, BKS_WALK_GUESS);
        } else {
            (void)bks_cursor_init_here(&cursor, BKS_WALK_GUESS);
            status = bks_cursor_step(&cursor);
        }
        bks_walker_of(&cursor)->wants_only_pcs = tries == 0;
        reason = list_frames(&cursor, status, &list);
    }
    if (stop)
        *stop = reason;
    return list.count;
}
