/* A kernel as a target. */
#ifndef BKS_KERNEL_ACCESSORS_H
#define BKS_KERNEL_ACCESSORS_H

#include "state.h"

/* On success the target owns the kernel and its dump. */
bks_status kernel_make_target(kernel *self, bks_target **target, bks_error *error);

#endif
