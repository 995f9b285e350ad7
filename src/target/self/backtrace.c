#include <backstair/unwind.h>

#include "base/arithmetic.h"
#include "base/compiler.h"

static int collect(bks_cursor *cursor, void **frames, int capacity, bks_stop *stop) {
    int count = 0;
    bks_stop reason = bks_cursor_stop(cursor, NULL, NULL);
    for (; reason == BKS_STOP_NONE && count < capacity; count++) {
        frames[count] = bks_pointer(bks_cursor_pc(cursor));
        (void)bks_cursor_step(cursor);
        reason = bks_cursor_stop(cursor, NULL, NULL);
    }
    if (stop)
        *stop = reason == BKS_STOP_NONE ? BKS_STOP_FRAME_LIMIT : reason;
    return count;
}

BKS_NOINLINE int bks_backtrace_from(const void *context, void **frames, int capacity,
                                    bks_stop *stop) {
    bks_cursor cursor;
    if (context) {
        bks_cursor_init_context(&cursor, context, 0);
    } else {
        bks_cursor_init_here(&cursor, 0);
        (void)bks_cursor_step(&cursor);
    }
    return collect(&cursor, frames, capacity, stop);
}

BKS_NOINLINE int bks_backtrace(void **frames, int capacity) {
    bks_cursor cursor;
    bks_cursor_init_here(&cursor, 0);
    (void)bks_cursor_step(&cursor);
    return collect(&cursor, frames, capacity, NULL);
}
