/* Finding a loaded image's stack map in its memory, where no section table leads to it. */
#ifndef BKS_ROOTS_DISCOVER_H
#define BKS_ROOTS_DISCOVER_H

#include "format/stackmap/section.h"

/* Gives BKS_END if the image has none, and BKS_ERROR_UNAVAILABLE if it is no ELF image. Unless
 * `is_thorough`, it passes over the segments that the loader does not relocate. The functions have
 * their run-time addresses, and no names. Thread-safe. */
bks_status bks_discover_stack_map(const bks_module *module, bool is_thorough,
                                  bks_map_section **section, bks_error *error);

#endif
