/* Taking in the options that say where files may be. */
#ifndef BKS_LOCATE_OPTIONS_H
#define BKS_LOCATE_OPTIONS_H

#include <backstair/open.h>

#include "base/sized.h"

/* Checks the caller's options, or NULL, and makes a shallow copy. */
static inline bks_status bks_open_options_import(bks_open_options *ours,
                                                 const bks_open_options *theirs, bks_error *error) {
    BKS_TRY(BKS_IMPORT(bks_open_options, search_count, ours, theirs, error));
    ours->size = sizeof *ours;
    BKS_TRY(bks_check_flags(ours->flags,
                            BKS_OPEN_NO_STOP | BKS_OPEN_STACKS_ONLY | BKS_OPEN_NO_DISTURB,
                            "bks_open_options.flags", error));
    return bks_check_folders(ours->search, ours->search_count, error);
}

#endif
