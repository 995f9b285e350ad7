/* Windows debuggers can set breakpoints in shared views, so no arena is private for their sake. */
#include "os/private_code.h"

bks_status bks_os_fill_private(void *address, const void *bytes, size_t size, bks_access access,
                               bks_error *error) {
    return bks_os_swap_private(address, bytes, size, access, error);
}

bks_status bks_os_swap_private(void *address, const void *bytes, size_t size, bks_access access,
                               bks_error *error) {
    (void)address, (void)bytes, (void)size, (void)access;
    return bks_fail(error, BKS_ERROR_UNSUPPORTED, "private code cannot change while it runs");
}
