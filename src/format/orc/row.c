#include "format/orc/orc.h"

bks_status bks_orc_find_row(const bks_module *module, const bks_memory *memory, uint64_t pc,
                            bks_row *row, bks_fault *fault) {
    (void)module, (void)memory, (void)row;
    return bks_fault_set(fault, BKS_ERROR_UNSUPPORTED, "ORC tables are not supported", pc);
}
