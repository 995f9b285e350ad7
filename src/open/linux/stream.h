/* The bytes of a file or pipe, unpacked by libarchive if they are compressed. */
#ifndef BKS_OPEN_LINUX_STREAM_H
#define BKS_OPEN_LINUX_STREAM_H

#include "base/error.h"
#include "base/reader.h"

typedef struct bks_stream bks_stream;

#define BKS_INSTALL_LIBARCHIVE                                                                     \
    "to read compressed dumps and pipes, install libarchive (libarchive.so.13)"

/* Borrows `descriptor`. A regular file is read from its start, and its position is left alone.
 * Gives BKS_ERROR_MISSING_FILE if libarchive is absent. Close *stream even after a failure. */
bks_status bks_stream_open(int descriptor, bool is_regular, bks_stream **stream, bks_error *error);
void bks_stream_close(bks_stream *stream);

bool bks_stream_is_compressed(const bks_stream *stream);

/* Lends the next bytes, until the next call. Gives BKS_END after the last, and BKS_ERROR_TRUNCATED
 * if compressed data stops before its end. */
bks_status bks_stream_read(bks_stream *stream, bks_span *block, bks_error *error);

#endif
