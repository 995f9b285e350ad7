/* The Linux kernel's ORC tables. */
#ifndef BKS_FORMAT_ORC_ORC_H
#define BKS_FORMAT_ORC_ORC_H

#include "arch/row.h"
#include "base/error.h"
#include "base/memory.h"

/* The row at `pc`, from which the caller has taken one if it is a return address. Gives
 * BKS_ERROR_NOT_FOUND if the tables say nothing. Signal-safe if `memory` is. */
bks_status bks_orc_find_row(const bks_module *module, const bks_memory *memory, uint64_t pc,
                            bks_row *row, bks_fault *fault);

#endif
