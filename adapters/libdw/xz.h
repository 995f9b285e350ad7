/* The xz stream in which MiniDebugInfo is kept. */
#ifndef BACKSTAIR_LIBDW_XZ_H
#define BACKSTAIR_LIBDW_XZ_H

#include "base/writer.h"

/* Returns NULL, or what is wrong. `plain` starts empty, and the caller frees it after a failure
 * too. */
const char *unpack_xz(bks_span packed, bks_writer *plain);

#endif
