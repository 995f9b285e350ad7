/* A module's DWARF tables, for those who want more of them than a row. */
#ifndef BKS_UNWIND_ROWS_TABLES_H
#define BKS_UNWIND_ROWS_TABLES_H

#include "space/target.h"

/* Searches .eh_frame and then .debug_frame. Gives BKS_ERROR_NOT_FOUND if no FDE covers the PC. */
bks_status bks_module_find_fde(bks_target *target, const bks_module *module, uint64_t pc,
                               bks_cfi *cfi, bks_fde *fde, bks_fault *fault);

#endif
