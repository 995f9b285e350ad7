/* Finds the frame of x86-64 code that has neither a table nor a frame pointer, as musl's has not,
 * by following its instructions to a return and keeping count of what they do to the stack. */
#ifndef BKS_ARCH_X86_64_EPILOGUE_H
#define BKS_ARCH_X86_64_EPILOGUE_H

#include "base/memory.h"

typedef struct bks_x86_place {
    uint64_t pc, sp;
    uint64_t fp; /* or 0 if it is not known */
    bool is_return_address;
} bks_x86_place;

/* Fills in a zeroed layout, from the SP. Returns false if no return is within reach. A call that
 * never returns can lead it astray, so the result is a guess. */
bool bks_x86_follow_to_return(const bks_memory *memory, const bks_x86_place *place,
                              bks_frame_layout *layout);

#endif
