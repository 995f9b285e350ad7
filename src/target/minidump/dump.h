/* A minidump as a target. */
#ifndef BKS_TARGET_MINIDUMP_DUMP_H
#define BKS_TARGET_MINIDUMP_DUMP_H

#include <backstair/open.h>

/* bks_target_open_minidump() for a copy of `path`. Images are looked for beside the original. */
bks_status bks_open_minidump_copy(const char *copy, const char *path,
                                  const bks_open_options *options, bks_target **target,
                                  bks_error *error);

#endif
