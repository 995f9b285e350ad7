/* Starting walks in this process. Signal-safe. */
#ifndef BKS_TARGET_SELF_SELF_H
#define BKS_TARGET_SELF_SELF_H

#include "unwind/walker.h"

/* Like bks_walker_init(), and lets the walker load directly from the caller's stack. */
void bks_walker_init_self(bks_walker *walker, uint32_t flags);

/* Called by bks_cursor_init_here(), which each host writes in assembly. */
bks_status bks_cursor_init_captured(bks_cursor *cursor, uint32_t flags,
                                    const bks_registers *registers);

#endif
