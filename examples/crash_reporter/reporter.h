/* Writes a minidump that holds the JIT's registry when the process crashes. */
#ifndef EXAMPLE_REPORTER_H
#define EXAMPLE_REPORTER_H

#include <stdbool.h>

/* `type` is a MINIDUMP_TYPE. After the dump the process ends with status 3, or 4 if it could not be
 * written. Without `adds_jit`, a small dump shows what is lost. */
bool reporter_install(const char *path, unsigned type, bool adds_jit);

#endif
