#include <backstair/base.h>

#include "base/compiler.h"

const char *bks_version(void) { return BKS_VERSION; }

const char *bks_status_name(bks_status status) {
    static const char *const names[] = {
        [BKS_OK] = "success",
        [BKS_END] = "end",
        [BKS_ERROR_ARGUMENT] = "invalid argument",
        [BKS_ERROR_NO_MEMORY] = "out of memory",
        [BKS_ERROR_NOT_FOUND] = "not found",
        [BKS_ERROR_TRUNCATED] = "truncated input",
        [BKS_ERROR_MALFORMED] = "malformed input",
        [BKS_ERROR_UNSUPPORTED] = "unsupported",
        [BKS_ERROR_LIMIT] = "limit exceeded",
        [BKS_ERROR_UNMAPPED] = "unmapped memory",
        [BKS_ERROR_NOT_IN_DUMP] = "not in the dump",
        [BKS_ERROR_PERMISSION] = "permission denied",
        [BKS_ERROR_SYSTEM] = "system error",
        [BKS_ERROR_OVERLAP] = "overlapping range",
        [BKS_ERROR_MISSING_FILE] = "missing file",
        [BKS_ERROR_MISMATCH] = "mismatched file",
        [BKS_ERROR_UNAVAILABLE] = "value unavailable",
    };
    return (size_t)status < BKS_COUNT(names) ? names[status] : "unknown status";
}
