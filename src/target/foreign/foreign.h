/* The code of JITs that do not use this library, as they describe it to gdb or perf. Nothing is
 * read until a PC lies outside every image and region. */
#ifndef BKS_TARGET_FOREIGN_FOREIGN_H
#define BKS_TARGET_FOREIGN_FOREIGN_H

#include "target/elf/userspace.h"

/* Gives BKS_ERROR_NOT_FOUND or BKS_ERROR_NO_MEMORY on failure. Damage becomes a warning. */
bks_status bks_foreign_find_module(bks_userspace *space, uint64_t pc, bks_module *module);

/* For a process that has run on. */
void bks_foreign_forget(bks_userspace *space);

void bks_foreign_destroy(bks_userspace *space);

#endif
