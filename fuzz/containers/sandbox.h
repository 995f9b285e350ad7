/* The only files that a fuzz target can see. A dump names paths, and the library tries them on this
 * machine too, so the linker sends each of its calls that takes a path here instead.
 *
 * An input is one file, called SANDBOX_INPUT, and then any number of these:
 *
 *   FUZZ_SEPARATOR, a name, a NUL, the file's bytes
 *
 * Every folder seems to hold them all. A mapped file is a heap block of its exact size, so that
 * ASan sees a read past its end, and a mapping that is never undone. */
#ifndef BKS_FUZZ_CONTAINERS_SANDBOX_H
#define BKS_FUZZ_CONTAINERS_SANDBOX_H

#include "base/reader.h"

#define SANDBOX_FOLDER "/sandbox"
#define SANDBOX_INPUT SANDBOX_FOLDER "/input"

/* Returns the first file. */
bks_span sandbox_enter(bks_span input);
void sandbox_leave(void);

/* Returns false if the input has no file of this name. */
bool sandbox_find(const char *path, bks_span *bytes);

#endif
