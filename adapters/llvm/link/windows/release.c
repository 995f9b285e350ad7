/* A DLL that imports another release's C++ names does not load. */
#include "link.h"

bks_status bks_llvm_check_release(const bks_llvm_users *users, bks_error *error) {
    (void)users, (void)error;
    return BKS_OK;
}
