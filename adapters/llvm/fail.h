#ifndef BKS_LLVM_FAIL_H
#define BKS_LLVM_FAIL_H

#include <backstair/base.h>
#include <stdio.h>

/* Fills in `error`, which may be NULL, and returns `status`. */
static inline bks_status bks_llvm_fail(bks_error *error, bks_status status, const char *message) {
    if (error) {
        error->status = status;
        error->os_error = 0;
        error->offset = 0;
        (void)snprintf(error->message, sizeof error->message, "%s", message);
    }
    return status;
}

#endif
