/* A frame from the inside: checked steps, each with the state that it leaves behind. Every table
 * format is written from this list. */
#ifndef BKS_JIT_FRAME_H
#define BKS_JIT_FRAME_H

#include <backstair/frame.h>

#include "arch/cpu.h"
#include "format/dwarf/emit.h"

/* The CFA is the stack pointer before the call. Distances count downward from it. */
typedef struct bks_frame_state {
    int32_t depth;         /* of the stack pointer */
    int32_t pointer_depth; /* of where the frame pointer points */
    int32_t pointer;       /* the frame pointer's DWARF number, or BKS_NO_FRAME_POINTER */
    bool is_signed;
} bks_frame_state;

enum { BKS_NO_FRAME_POINTER = -1 };
enum { BKS_SAVED_AT_CFA = 1 }; /* stands for a depth of 0, and rounds down to it */

typedef struct bks_frame_op {
    bks_frame_step step; /* with `reg` as a DWARF number; inherited steps are at offset 0 */
    bks_frame_state after;
    /* PUSH, SAVE and MOVE_RETURN: the depth at which the caller's value of `reg` now lies. POP and
     * RESTORE: where it lay. 0 if only scratch data moves, so that a PUSH is an 8-byte ALLOCATE. */
    int32_t saved_depth;
} bks_frame_op;

struct bks_frame {
    const bks_cpu *cpu;
    uint64_t personality, language_data;
    size_t count;
    size_t prologue_count; /* the leading steps that only build the frame up */
    size_t body_count;     /* the steps before the first EPILOGUE */
    bks_frame_op ops[];
};

/* bks_frame_create() for any CPU. */
bks_status bks_frame_create_for(const bks_cpu *cpu, const bks_frame_options *options,
                                bks_frame **frame, bks_error *error);

static inline bks_frame_state bks_frame_entry_state(const bks_cpu *cpu) {
    return (bks_frame_state){cpu->call_push, 0, BKS_NO_FRAME_POINTER, false};
}

/* Refuses a function that is too short for the frame's steps. */
bks_status bks_frame_check_size(const bks_frame *frame, const bks_function *function,
                                bks_error *error);

/* Where a step lies in a function whose size has been checked. */
static inline uint32_t bks_frame_offset(const bks_frame_op *op, uint32_t function_size) {
    return (op->step.offset < 0 ? function_size : 0) + (uint32_t)op->step.offset;
}

/* Appends the FDE of a function at `start` whose size has been checked. */
void bks_frame_write_fde(const bks_frame *frame, uint64_t start, uint32_t size,
                         bks_eh_writer *writer);

#endif
