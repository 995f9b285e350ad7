/* Function names from ELF symbol tables. Addresses are the file's own, without the load bias. */
#ifndef BKS_SYMBOL_ELF_NAMES_H
#define BKS_SYMBOL_ELF_NAMES_H

#include "base/map.h"
#include "base/ranges.h"
#include "image/elf/symtab.h"

typedef struct bks_elf_name {
    const char *text;
    size_t length; /* leaves out a version, as in "memcpy@GLIBC_2.14" */
    uint64_t start;
} bks_elf_name;

/* An index over any number of files, which must outlive it. Start from {0}. */
typedef struct bks_elf_names {
    bks_writer symbols;
    bks_ranges ranges;
    bks_map stems; /* made on demand: from a name before its first dot, to its one symbol */
    bool is_sorted;
} bks_elf_names;

void bks_elf_names_add(bks_elf_names *names, const bks_elf *elf);

/* Gives BKS_ERROR_NOT_FOUND or BKS_ERROR_NO_MEMORY on failure. */
bks_status bks_elf_names_find(bks_elf_names *names, uint64_t address, bks_elf_name *name);

/* Whether a name that was found has a suffix, as "parse.isra.0" has, and no other function is
 * "parse" or a clone of it. False if memory runs out. */
bool bks_elf_names_is_sole_clone(bks_elf_names *names, const bks_elf_name *name);

void bks_elf_names_deinit(bks_elf_names *names);

/* The same answer for one file, without an index. Signal-safe. */
bool bks_elf_names_scan(const bks_elf *elf, uint64_t address, bks_elf_name *name);

/* The same from the dynamic symbols in memory, for a module of this process. Signal-safe. */
bool bks_elf_names_scan_loaded(const bks_module *module, uint64_t address, bks_elf_name *name);

#endif
