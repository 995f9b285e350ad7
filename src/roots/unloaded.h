/* Ahead-of-time code whose statepoints nobody has loaded. Its frames look native, so a scan that
 * did not ask would pass over their roots. */
#ifndef BKS_ROOTS_UNLOADED_H
#define BKS_ROOTS_UNLOADED_H

#include "format/stackmap/section.h"

/* The last image that passed, since native frames come in runs. Start from {0}. */
typedef struct bks_cleared_image {
    uint64_t start, end;
} bks_cleared_image;

/* Fails if the image that holds `address` has statepoints, or may have, and none of the `loaded`
 * sections is that image's. Thread-safe under bks_live_pin(). */
bks_status bks_check_image_is_loaded(const bks_map_section *loaded, uint64_t address,
                                     bks_cleared_image *last, bks_error *error);

/* Whether a section of the list that begins at `loaded` describes code of `module`. */
bool bks_image_is_loaded(const bks_map_section *loaded, const bks_module *module);

#endif
