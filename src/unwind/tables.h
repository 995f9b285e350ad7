/* From a module's tables, whatever their format, to a row. */
#ifndef BKS_UNWIND_TABLES_H
#define BKS_UNWIND_TABLES_H

#include <backstair/unwind.h>

#include "space/target.h"

/* These give BKS_ERROR_NOT_FOUND if no table covers the PC. */

/* `pc` is as it was found. */
bks_status bks_module_find_row(bks_target *target, const bks_module *module, uint64_t pc,
                               bool is_return_address, bks_row *row, bks_method *method,
                               bks_fault *fault);

/* Searches .eh_frame and then .debug_frame. */
bks_status bks_module_find_fde(bks_target *target, const bks_module *module, uint64_t pc,
                               bks_cfi *cfi, bks_fde *fde, bks_fault *fault);

/* The row at `pc`, if a table has one. Nothing stays pinned, so its expressions must not be run. */
bool bks_peek_row(bks_target *target, uint64_t pc, bks_row *row);

#endif
