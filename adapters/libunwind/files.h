/* The ELF files that may hold a module's symbols. Signal-safe, but they change errno. */
#ifndef STANDIN_FILES_H
#define STANDIN_FILES_H

#include <backstair/target.h>
#include <elf.h>

#include "bytes.h"

/* The section headers of a 64-bit ELF file, or nothing. */
bytes standin_sections(bytes file, Elf64_Ehdr *header);

/* Each gives a mapping for standin_unmap(), or nothing. `file` is the module's own. */
bytes standin_map_module(const bks_module *module);
bytes standin_map_debug_link(bytes file, const bks_module *module);
bytes standin_map_mini_debug_info(bytes file);

void standin_unmap(bytes mapping);

#endif
