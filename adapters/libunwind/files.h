/* The ELF files that may hold a module's symbols. Signal-safe, but they change errno. */
#ifndef STANDIN_FILES_H
#define STANDIN_FILES_H

#include <backstair/target.h>

#include "image/elf/elf.h"

/* Each gives a mapped file for bks_os_unmap_file(), or zeros. `own` is the module's own file. */
bks_elf standin_map_module(const bks_module *module);
bks_elf standin_map_debug_file(const bks_elf *own, const bks_module *module);
bks_elf standin_map_mini_debug_info(const bks_elf *own);

#endif
