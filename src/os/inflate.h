/* Unpacks a compressed ELF section with the system's libraries. Each is loaded when it is first
 * needed, since the core needs libc alone. Thread-safe. */
#ifndef BKS_OS_INFLATE_H
#define BKS_OS_INFLATE_H

#include "base/error.h"
#include "base/reader.h"

/* The values are those of ELFCOMPRESS_*. */
typedef enum bks_compression { BKS_ZLIB = 1, BKS_ZSTD = 2 } bks_compression;

/* The result must fill `plain` exactly. Gives BKS_ERROR_MISSING_FILE if the library is absent. */
bks_status bks_os_inflate(bks_compression kind, bks_span packed, void *plain, size_t size,
                          bks_error *error);

#endif
