#include "format/win64/win64.h"

bks_status bks_win64_find_row(const bks_module *module, const bks_memory *memory, uint64_t pc,
                              bool is_return_address, bks_row *row, bks_fault *fault) {
    (void)module, (void)memory, (void)is_return_address, (void)row;
    return bks_fault_set(fault, BKS_ERROR_UNSUPPORTED, "Win64 tables are not supported", pc);
}
