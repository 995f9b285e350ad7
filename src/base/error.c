#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

BKS_PRINTF(3, 0)
static void begin(bks_error *error, bks_status status, const char *format, va_list arguments) {
    error->status = status;
    error->os_error = 0;
    error->offset = 0;
    (void)vsnprintf(error->message, sizeof error->message, format, arguments);
}

BKS_PRINTF(2, 3) static void append(bks_error *error, const char *format, ...) {
    size_t used = strlen(error->message);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error->message + used, sizeof error->message - used, format, arguments);
    va_end(arguments);
}

void bks_error_set(bks_error *error, bks_status status, const char *format, ...) {
    if (!error)
        return;
    va_list arguments;
    va_start(arguments, format);
    begin(error, status, format, arguments);
    va_end(arguments);
}

void bks_error_set_at(bks_error *error, bks_status status, uint64_t offset, const char *format,
                      ...) {
    if (!error)
        return;
    va_list arguments;
    va_start(arguments, format);
    begin(error, status, format, arguments);
    va_end(arguments);
    error->offset = offset;
    append(error, " at offset %" PRIu64, offset);
}

static bks_status status_of_errno(int number) {
    switch (number) {
    case ENOMEM:
        return BKS_ERROR_NO_MEMORY;
    case ENOENT:
    case ENOTDIR:
    case ESRCH:
        return BKS_ERROR_NOT_FOUND;
    case EPERM:
    case EACCES:
        return BKS_ERROR_PERMISSION;
    default:
        return BKS_ERROR_SYSTEM;
    }
}

bks_status bks_fail_errno(bks_error *error, int number, const char *format, ...) {
    bks_status status = status_of_errno(number);
    if (!error)
        return status;
    va_list arguments;
    va_start(arguments, format);
    begin(error, status, format, arguments);
    va_end(arguments);
    error->os_error = number;
    append(error, ": %s", strerror(number));
    return status;
}

void bks_error_prefix(bks_error *error, const char *format, ...) {
    if (!error)
        return;
    const bks_error cause = *error;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    append(error, ": %s", cause.message);
}
