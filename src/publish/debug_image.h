/* One ELF file that tells a debugger of several regions. */
#ifndef BKS_PUBLISH_DEBUG_IMAGE_H
#define BKS_PUBLISH_DEBUG_IMAGE_H

#include <backstair/registry_format.h>

#include "base/writer.h"

/* `records` are in rising order of address. Check the result's `failed`, and free it. */
bks_writer bks_debug_image(const bks_registry_region *const *records, size_t count);

#endif
