/* What opening a dump needs of the host. `error` is never NULL. */
#ifndef BKS_OPEN_HOST_H
#define BKS_OPEN_HOST_H

#include <backstair/kernel.h>

#include "base/error.h"
#include "image/dump_kind.h"

/* A dump as a plain file that can be read in any order. */
typedef struct bks_input {
    const char *path; /* the user's own, or else `link` */
    char link[32];
    int descriptor;
    uint64_t size;
    bks_dump_kind kind;
    char warning[64];    /* or "" */
    const char *unknown; /* if it could not be told whether the file is compressed, why; or NULL */
} bks_input;

/* Unpacks the file or pipe at `path` if it must. Close the input even after a failure. */
bks_status bks_input_open(bks_input *input, const char *path, bks_error *error);
void bks_input_close(bks_input *input);

typedef bks_status bks_kernel_opener(const char *path, const bks_kernel_options *options,
                                     bks_target **target, bks_error *error);

/* Finds bks_target_open_kernel(), and loads its library if it must. */
bks_status bks_find_kernel_opener(bks_kernel_opener **opener, bks_error *error);

#endif
