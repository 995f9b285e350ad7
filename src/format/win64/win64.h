/* Rows from Win64 function tables (pdata) and unwind info (xdata). Signal-safe if `memory` is. */
#ifndef BKS_FORMAT_WIN64_WIN64_H
#define BKS_FORMAT_WIN64_WIN64_H

#include "arch/row.h"
#include "format/win64/info.h"

/* The row at `pc` as it was found; the decoder allows for a return address itself. Gives
 * BKS_ERROR_NOT_FOUND if the tables say nothing. */
bks_status bks_win64_find_row(const bks_module *module, const bks_memory *memory, uint64_t pc,
                              bool is_return_address, bks_row *row, bks_fault *fault);

/* The row at `pc`, which `entry` covers, from the tables alone. The next one begins at row->end.
 * It does not hold within the epilogs of version 1, which only the code shows. */
bks_status bks_win64_table_row(const bks_win64_tables *tables, bks_win64_entry entry, uint64_t pc,
                               bks_row *row, bks_fault *fault);

#endif
