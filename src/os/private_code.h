/* Changing private pages that are not writable, while other threads run in them or read them.
 * `access` is the protection that they have and keep. Calls for one page must not overlap. */
#ifndef BKS_OS_PRIVATE_CODE_H
#define BKS_OS_PRIVATE_CODE_H

#include "os/pages.h"

/* For bytes that no thread is using. */
bks_status bks_os_fill_private(void *address, const void *bytes, size_t size, bks_access access,
                               bks_error *error);

/* Every thread sees all of the change or none. Each call may cost the process two mappings. */
bks_status bks_os_swap_private(void *address, const void *bytes, size_t size, bks_access access,
                               bks_error *error);

#endif
