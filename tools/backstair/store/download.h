/* One file over HTTP or HTTPS. */
#ifndef BACKSTAIR_TOOL_STORE_DOWNLOAD_H
#define BACKSTAIR_TOOL_STORE_DOWNLOAD_H

#include "cli.h"

/* Call it first. It fails if libcurl cannot be loaded. */
bks_status download_init(bks_error *error);

/* Writes the body to `stream`, and reports its progress as that of `name`. It gives
 * BKS_ERROR_NOT_FOUND or BKS_ERROR_PERMISSION if the server says so, and BKS_ERROR_UNAVAILABLE if
 * it does not answer or cannot be trusted. */
bks_status download(const char *url, const char *name, FILE *stream, bks_error *error);

#endif
