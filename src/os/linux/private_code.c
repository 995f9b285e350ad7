#include "os/private_code.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "os/linux/views.h"

bks_status bks_os_fill_private(void *address, const void *bytes, size_t size, bks_access access,
                               bks_error *error) {
    if (bks_write_through_kernel(address, bytes, size))
        return BKS_OK;
    return bks_os_swap_private(address, bytes, size, access, error);
}

/* A changed copy takes the pages' place. A thread that touches them meanwhile waits in the kernel.
 */
bks_status bks_os_swap_private(void *address, const void *bytes, size_t size, bks_access access,
                               bks_error *error) {
    uint64_t first = bks_align_down(bks_address(address), bks_os_page_size());
    size_t length = bks_align_up(bks_address(address) + size, bks_os_page_size()) - first;
    uint8_t *changed = malloc(length);
    if (!changed)
        return bks_fail_no_memory(error);
    memcpy(changed, bks_pointer(first), length);
    memcpy(changed + (bks_address(address) - first), bytes, size);
    bks_status status = BKS_OK;
    if (!bks_replace_with_copy(bks_pointer(first), changed, length, bks_protection_for(access)))
        status = bks_fail_errno(error, errno, "cannot replace the page at %p", address);
    free(changed);
    return status;
}
