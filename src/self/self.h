/* Starting walks in this process. Signal-safe. */
#ifndef BKS_SELF_SELF_H
#define BKS_SELF_SELF_H

#include "unwind/walker.h"

/* Called by bks_cursor_init_here(), which each host writes in assembly. */
bks_status bks_cursor_init_captured(bks_cursor *cursor, uint32_t flags,
                                    const bks_registers *registers);

/* For a walk that starts at a fiber's saved PC, which is no return address if it has yet to run. */
void bks_walker_notice_entry(bks_walker *walker);

#endif
