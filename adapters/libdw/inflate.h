/* Decompression. These return NULL, or what is wrong. */
#ifndef BACKSTAIR_LIBDW_INFLATE_H
#define BACKSTAIR_LIBDW_INFLATE_H

#include "image.h"

/* `type` is an ELFCOMPRESS_* value. The result must fill `plain` exactly. */
const char *inflate_section(uint32_t type, bks_span packed, void *plain, size_t size);

/* The caller frees *plain, after a failure too. */
const char *inflate_xz(bks_span packed, uint8_t **plain, size_t *size);

#endif
