/* The row at one PC, from one path through the code. It needs no bounds, reads code through
 * `memory`, and takes a bounded time and about 3 KB of stack. Signal-safe if the memory is.
 *
 * A search over the flow of control alone finds the path, and a machine then runs along it. Nothing
 * here looks at a stack, so a caller that guesses should check what the row leads to. */
#ifndef BKS_DERIVE_PATH_H
#define BKS_DERIVE_PATH_H

#include "arch/row.h"

enum { BKS_EFFORT_OF_INSTRUCTION = 8 };

typedef struct bks_code_place {
    const bks_cpu *cpu;
    const bks_memory *memory;
    uint64_t pc;
    bool is_return_address;
    /* Optional: that the frame pointer, in `fp_slot`, lies so many bytes above the SP there. It
     * lets a register be followed that is yet to be pushed, and is then loaded through that
     * pointer. */
    bool has_fp_distance;
    uint8_t fp_slot;
    bool needs_indirect_jump; /* to get there, so a search from an entry ends at the first */
    int32_t fp_distance;
    uint64_t *effort; /* optional: gains BKS_EFFORT_OF_INSTRUCTION for each that is decoded */
} bks_code_place;

/* From BKS_PATH_TO_JUMP on there is a row. It holds at the PC alone. */
typedef enum bks_path {
    BKS_PATH_NONE,       /* the search found nothing, but did not see all */
    BKS_PATH_CLOSED,     /* it saw all, and there is no path */
    BKS_PATH_TO_JUMP,    /* the path ends at an indirect jump, which may or may not lead on */
    BKS_PATH_PAST_CALLS, /* it holds if the calls on the path return */
    BKS_PATH_SURE
} bks_path;

static inline bool bks_may_share_function(uint64_t address, uint64_t pc) {
    const uint64_t reach = 32 << 10;
    return address && address - pc + reach < 2 * reach;
}

/* Follows the code from the PC to a return, or to where it links a frame record. A path
 * BKS_PATH_TO_JUMP takes its jump for a tail call. */
bks_path bks_derive_forward(const bks_code_place *place, bks_row *row);

/* The same in code that is known to keep a frame pointer, at an interrupted PC. Returns true if the
 * row is sure, as it is in any prologue and in an epilogue that returns. Otherwise the frame
 * pointer is the function's own, or else the code is about to make an indirect tail call. */
bool bks_derive_frame_edge(const bks_code_place *place, bks_row *row);

/* Follows the code from `entry` to the PC, across tail calls. A path BKS_PATH_TO_JUMP has the frame
 * at the jump, as the cases of a switch do, and the row's `start` says where that is. In a function
 * that is too large to search it may be a call near the PC instead. The CFA counts from a linked
 * frame pointer. */
bks_path bks_derive_from_entry(const bks_code_place *place, uint64_t entry, bks_row *row);

/* Whether code runs from `entry` to the PC with no branch or call between, and clears the frame
 * pointer on the way, as the first function of a process does. That of a dynamic loader may make
 * calls and clear it later, if it runs straight on to its jump to the program. */
bool bks_derive_is_start(const bks_code_place *place, uint64_t entry);

#endif
