/* DWARF 4 for a region's functions, lines and inlined calls. Start from {0}. */
#ifndef BKS_PUBLISH_DEBUG_INFO_H
#define BKS_PUBLISH_DEBUG_INFO_H

#include "publish/contents.h"

typedef struct bks_debug_info {
    bks_writer abbrev, info, line;
} bks_debug_info;

/* Appends a compilation unit, if the region has lines. Check each section's `failed`. */
void bks_debug_info_add(bks_debug_info *sections, const bks_contents *contents);

#endif
