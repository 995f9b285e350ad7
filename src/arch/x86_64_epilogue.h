/* Finds the frame of x86-64 code that has neither a table nor a frame pointer, as musl's has not,
 * by following its instructions to a return and keeping count of what they do to the stack. */
#ifndef BKS_ARCH_X86_64_EPILOGUE_H
#define BKS_ARCH_X86_64_EPILOGUE_H

#include "arch/cpu.h"

/* Fills in a zeroed layout, from the SP. Returns false if no return is within reach. A call that
 * never returns can lead it astray, so the result is a guess. */
bool bks_x86_follow_to_return(const bks_memory *memory, const bks_code_place *place,
                              bks_frame_layout *layout);

#endif
