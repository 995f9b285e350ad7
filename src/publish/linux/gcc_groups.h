/* Registration that scales on libgcc up to 12. Hold the writers' lock.
 *
 * That libgcc walks a list of objects on every lookup and deregistration, and bisects within one.
 * So the regions that start in one window of addresses share an object. It searches only the
 * nearest object below the PC, so a window must hold no code that somebody else registers. */
#ifndef BKS_PUBLISH_LINUX_GCC_GROUPS_H
#define BKS_PUBLISH_LINUX_GCC_GROUPS_H

#include <stdbool.h>
#include <stdint.h>

/* `window` is the first address of at most BKS_ARENA_GRAIN bytes. Returns the region's place in its
 * group, or 0 if memory runs out. */
uint32_t bks_gcc_groups_add(uint64_t window, const void *frames);
void bks_gcc_groups_remove(uint64_t window, uint32_t place);

/* Tells libgcc of the changes so far. Never fails. */
void bks_gcc_groups_publish(void);

/* Frees all memory if no table is left, since this copy of the library may be unloaded next. */
void bks_gcc_groups_trim(void);

#endif
