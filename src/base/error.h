/* Reporting failure: a bks_error where formatting is allowed, a bks_fault during a walk. */
#ifndef BKS_BASE_ERROR_H
#define BKS_BASE_ERROR_H

#include <backstair/base.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/compiler.h"

BKS_BEGIN_DECLS

/* Returns from the enclosing function unless `call` gives BKS_OK. */
#define BKS_TRY(call)                                                                              \
    do {                                                                                           \
        const bks_status tried = (call);                                                           \
        if (tried != BKS_OK)                                                                       \
            return tried;                                                                          \
    } while (0)

/* A failure that is cheap and signal-safe to record. */
typedef struct bks_fault {
    const char *what; /* static text */
    uint64_t where;   /* an offset in the table, or an address */
} bks_fault;

static inline bks_status bks_fault_set(bks_fault *fault, bks_status status, const char *what,
                                       uint64_t where) {
    fault->what = what;
    fault->where = where;
    return status;
}

void bks_error_set(bks_error *error, bks_status status, const char *format, ...) BKS_PRINTF(3, 4);
void bks_error_set_at(bks_error *error, bks_status status, uint64_t offset, const char *format, ...)
    BKS_PRINTF(4, 5);

/* These fill in `error`, which may be NULL, and yield `status`, which they evaluate twice. They
 * are macros so that static analysis sees the result. The second appends the offset. */
#define bks_fail(error, status, ...)                                                               \
    (bks_error_set(error, status, __VA_ARGS__), (bks_status)(status))
#define bks_fail_at(error, status, offset, ...)                                                    \
    (bks_error_set_at(error, status, offset, __VA_ARGS__), (bks_status)(status))
#define bks_fail_no_memory(error) bks_fail(error, BKS_ERROR_NO_MEMORY, "out of memory")

/* Chooses the status from an errno value, and appends that value's text. */
bks_status bks_fail_errno(bks_error *error, int number, const char *format, ...) BKS_PRINTF(3, 4);

/* Puts "context: " before the message of a failure that is being passed on. */
void bks_error_prefix(bks_error *error, const char *format, ...) BKS_PRINTF(2, 3);

BKS_END_DECLS
#endif
