/* The symbols of an ELF file, and the relocations that refer to them. Signal-safe. */
#ifndef BKS_IMAGE_ELF_SYMTAB_H
#define BKS_IMAGE_ELF_SYMTAB_H

#include "image/elf/elf.h"

typedef struct bks_symtab {
    const bks_elf *elf; /* NULL for a loaded image */
    bks_span entries, names, wide_indexes;
    size_t count;
} bks_symtab;

typedef struct bks_symtab_entry {
    const char *name;
    uint64_t address; /* in a relocatable object, counted from its section's sh_addr */
    uint64_t size;
    uint8_t type, binding;
    uint32_t section_index;  /* as the file has it, so it may be out of range */
    bks_elf_section section; /* zeros if it is undefined or absolute */
} bks_symtab_entry;

/* `type` is BKS_SHT_SYMTAB or BKS_SHT_DYNSYM. Returns false if the file has no such table. */
bool bks_symtab_open(const bks_elf *elf, uint32_t type, bks_symtab *table);

/* The dynamic symbols of an image that this process has loaded at `start`. Memory holds no section
 * headers, so each defined symbol gets one that says only whether it lies in code. */
bool bks_symtab_open_loaded(uint64_t start, uint64_t bias, bks_symtab *table);

/* Returns false past the last one. */
bool bks_symtab_at(const bks_symtab *table, size_t index, bks_symtab_entry *entry);

/* Finds a symbol that the file defines, in either table. */
bool bks_symtab_find(const bks_elf *elf, const char *name, uint64_t *address);

/* Applies the data relocations of section `index` of a relocatable object to `bytes`, a copy of
 * it that counts as lying at `address`. Other kinds are left alone. Returns false if one is out of
 * bounds. */
bool bks_symtab_relocate(const bks_elf *elf, size_t index, uint64_t address, uint8_t *bytes,
                         size_t size);

#endif
