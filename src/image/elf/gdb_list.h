/* The list of in-memory ELF objects behind __jit_debug_descriptor. Signal-safe if the memory is. */
#ifndef BKS_IMAGE_ELF_GDB_LIST_H
#define BKS_IMAGE_ELF_GDB_LIST_H

#include "base/memory.h"
#include "image/elf/elf.h"

#define BKS_GDB_DESCRIPTOR "__jit_debug_descriptor"
#define BKS_GDB_MODULE_NAME "[gdb-jit]"

enum { BKS_MAX_GDB_ENTRIES = 1 << 20, BKS_MAX_GDB_OBJECT = 1 << 30 };

typedef struct bks_gdb_object {
    const bks_memory *memory;
    uint64_t address, size;
    uint64_t sections; /* the address of its section table */
    uint16_t section_count, names_index;
} bks_gdb_object;

/* Anything but BKS_OK ends the visits. */
typedef bks_status bks_gdb_visitor(void *context, const bks_gdb_object *object);

/* Visits the objects, newest first, and passes over any that is gone or of another format. If the
 * list is damaged, it gives BKS_OK and sets *problem to words that follow the list's name. */
bks_status bks_gdb_list_each(const bks_memory *memory, uint64_t descriptor, bks_gdb_visitor *visit,
                             void *context, const char **problem);

/* Returns false past the last one, or if it cannot be read. */
bool bks_gdb_object_section(const bks_gdb_object *object, size_t index, bks_elf_section *section);

static inline bool bks_gdb_is_code(const bks_elf_section *section) {
    return (section->flags & BKS_SHF_EXECINSTR) && section->address;
}

/* The index of the first section of this name, or 0. The name has at most 15 characters. */
size_t bks_gdb_object_find(const bks_gdb_object *object, const char *name,
                           bks_elf_section *section);

/* Whether the object holds relocations for this section, which its bytes there still lack. */
bool bks_gdb_object_relocates(const bks_gdb_object *object, size_t index);

/* What DW_EH_PE_textrel and _datarel count from: as in gdb, .text and .got. */
void bks_gdb_object_bases(const bks_gdb_object *object, uint64_t *text, uint64_t *data);

#endif
