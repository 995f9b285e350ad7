/* Win64 function tables (pdata) and unwind info (xdata). */
#ifndef BKS_FORMAT_WIN64_WIN64_H
#define BKS_FORMAT_WIN64_WIN64_H

#include "arch/row.h"
#include "base/error.h"
#include "base/memory.h"

/* The row at `pc` as it was found; the decoder allows for a return address itself. Gives
 * BKS_ERROR_NOT_FOUND if the tables say nothing. Signal-safe if `memory` is. */
bks_status bks_win64_find_row(const bks_module *module, const bks_memory *memory, uint64_t pc,
                              bool is_return_address, bks_row *row, bks_fault *fault);

#endif
