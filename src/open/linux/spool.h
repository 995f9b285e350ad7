/* A stream cannot be read out of order, so it is copied to a sparse file that has no name and goes
 * away with its last user. */
#ifndef BKS_OPEN_LINUX_SPOOL_H
#define BKS_OPEN_LINUX_SPOOL_H

#include "open/linux/stream.h"

/* *file becomes the copy's descriptor, or -1, and is the caller's to close even after a failure.
 * After BKS_ERROR_TRUNCATED it holds all that came before the cut. */
bks_status bks_spool(bks_stream *stream, int *file, bks_error *error);

#endif
