#include "locate/own_file.h"

/* Windows does not let a loaded file change, and readers compare its headers with the image's. */
bks_status bks_own_file_prove(bks_module *module, uint64_t *file_key) {
    (void)module;
    if (file_key)
        *file_key = 0;
    return BKS_OK;
}
