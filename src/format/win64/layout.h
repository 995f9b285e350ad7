/* The structures and numbers of Win64 function tables (pdata) and unwind info (xdata). */
#ifndef BKS_FORMAT_WIN64_LAYOUT_H
#define BKS_FORMAT_WIN64_LAYOUT_H

#include "arch/x86_64_decode.h"

/* RUNTIME_FUNCTION. Each field is an RVA. */
typedef struct bks_win64_entry {
    uint32_t begin, end, info;
} bks_win64_entry;

enum { BKS_WIN64_INDIRECT = 1 }; /* in `info`, which is then the RVA of another entry */

/* UNWIND_INFO. Two-byte slots follow it, padded to an even number, and then a chained entry or a
 * handler's RVA and data. */
typedef struct bks_win64_header {
    uint8_t version_and_flags; /* flags << 3 | version */
    uint8_t prolog_size;
    uint8_t slot_count;
    uint8_t frame; /* offset / 16 << 4 | register */
} bks_win64_header;

enum {
    BKS_WIN64_FLAGS_SHIFT = 3,
    BKS_WIN64_EXCEPTION_HANDLER = 1,
    BKS_WIN64_UNWIND_HANDLER = 2,
    BKS_WIN64_HANDLERS = 3,
    BKS_WIN64_CHAINED = 4,
    /* Ours, and only in a region's record: no jump in this code ends an epilog, so one that leaves
     * the region keeps the frame. bks_win64_move() clears it. */
    BKS_WIN64_NO_TAIL_JUMPS = 16
};

/* Ours too. Where a handler may lie out of reach, it has this RVA and the struct as data. */
#define BKS_WIN64_FAR_HANDLER UINT32_MAX
typedef struct bks_win64_far_handler {
    uint64_t language_data, handler;
} bks_win64_far_handler;

enum {
    BKS_UWOP_PUSH_NONVOL = 0,
    BKS_UWOP_ALLOC_LARGE = 1,
    BKS_UWOP_ALLOC_SMALL = 2,
    BKS_UWOP_SET_FPREG = 3,
    BKS_UWOP_SAVE_NONVOL = 4,
    BKS_UWOP_SAVE_NONVOL_FAR = 5,
    BKS_UWOP_EPILOG = 6, /* version 2 */
    BKS_UWOP_SAVE_XMM128 = 8,
    BKS_UWOP_SAVE_XMM128_FAR = 9,
    BKS_UWOP_PUSH_MACHFRAME = 10
};

enum {
    BKS_WIN64_SLOT_SIZE = 2,
    BKS_WIN64_MAX_SLOTS = 255,
    BKS_WIN64_MAX_PROLOG = 255,
    BKS_WIN64_FRAME_UNIT = 16,
    BKS_WIN64_MAX_FRAME_OFFSET = 240,
    BKS_WIN64_MAX_CHAIN = 32
};

#endif
