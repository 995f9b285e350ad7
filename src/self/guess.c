/* bks_backtrace_guess(): a cursor's walk, with what it knows of each frame. */
#include "self/self.h"

static uint8_t flags_of(const bks_walker *walker) {
    return (walker->guessed ? BKS_BACKTRACE_GUESSED : 0) |
           (walker->at_return_address ? 0 : BKS_BACKTRACE_INTERRUPTED);
}

BKS_NOINLINE int bks_backtrace_guess(const void *context, void **frames, uint8_t *flags,
                                     int capacity, bks_stop *stop) {
    bks_cursor cursor;
    bks_walker *walker = bks_walker_of(&cursor);
    bks_status status;
    if (context) {
        status = bks_cursor_init_context(&cursor, context, BKS_WALK_GUESS);
    } else {
        (void)bks_cursor_init_here(&cursor, BKS_WALK_GUESS);
        status = bks_cursor_step(&cursor);
    }
    walker->wants_only_pcs = true;
    int count = 0;
    for (; status == BKS_OK && count < capacity; count++) {
        uint8_t own = flags_of(walker);
        frames[count] = bks_pointer(walker->frame.pc);
        status = bks_cursor_step(&cursor);
        if (flags)
            flags[count] = own | (walker->left_jit ? BKS_BACKTRACE_JIT : 0);
    }
    if (stop)
        *stop = status == BKS_OK ? BKS_STOP_FRAME_LIMIT : (bks_stop)walker->stop;
    return count;
}
