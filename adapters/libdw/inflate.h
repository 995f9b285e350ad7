/* Decompression. These return NULL, or what is wrong. */
#ifndef BACKSTAIR_LIBDW_INFLATE_H
#define BACKSTAIR_LIBDW_INFLATE_H

#include "base/writer.h"

/* `type` is an ELFCOMPRESS_* value. The result must fill `plain` exactly. */
const char *inflate_section(uint32_t type, bks_span packed, void *plain, size_t size);

/* `plain` starts empty, and the caller frees it after a failure too. */
const char *inflate_xz(bks_span packed, bks_writer *plain);

#endif
