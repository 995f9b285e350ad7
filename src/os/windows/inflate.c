#include "os/inflate.h"

bks_status bks_os_inflate(bks_compression kind, bks_span packed, void *plain, size_t size,
                          bks_error *error) {
    (void)kind, (void)packed, (void)plain, (void)size;
    return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                    "it is compressed; try objcopy --decompress-debug-sections");
}
