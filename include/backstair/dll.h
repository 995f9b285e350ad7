/* Extras for a JIT whose backing is BKS_BACKING_DLL.
 *
 * A commit there maps an image in place of the region's memory, so no other thread may touch the
 * region meanwhile. Commits and retires call the loader, so do not make them from DllMain. */
#ifndef BACKSTAIR_DLL_H
#define BACKSTAIR_DLL_H

#include <backstair/jit.h>

BKS_BEGIN_DECLS

/* Embeds a copy of a Natvis file in the PDB of each region that is committed from now on. It
 * replaces an earlier one of the same name, in any letter case. With another backing it gives
 * BKS_ERROR_UNSUPPORTED. Thread-safe. */
BKS_API bks_status bks_jit_add_natvis(bks_jit *jit, const char *name, const void *data, size_t size,
                                      bks_error *error);

BKS_END_DECLS
#endif
