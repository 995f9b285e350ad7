/* Frames that no table covers, where a Linux process's mappings and code tell more than the frame
 * pointer would. */
#ifndef BKS_TARGET_ELF_UNTABLED_H
#define BKS_TARGET_ELF_UNTABLED_H

#include <backstair/unwind.h>

/* The describe_frame accessor, whose context is a bks_userspace. */
bks_status bks_describe_untabled(void *context, uint64_t thread, const bks_cursor *cursor,
                                 bks_frame_layout *layout);

#endif
