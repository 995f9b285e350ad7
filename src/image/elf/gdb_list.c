#include "image/elf/gdb_list.h"

#include "base/loop.h"

enum { INTERFACE_VERSION = 1 };

typedef struct list_head {
    uint32_t version, action;
    uint64_t relevant, first;
} list_head;

typedef struct list_entry {
    uint64_t next, previous, address, size;
} list_entry;

static bool open_object(const bks_memory *memory, const list_entry *entry, bks_gdb_object *object) {
    bks_elf_header header;
    if (entry->size > BKS_MAX_GDB_OBJECT ||
        bks_memory_read(memory, entry->address, &header, sizeof header) != BKS_OK ||
        !bks_elf_is_supported(&header) || header.section_size != sizeof(bks_elf_section) ||
        !bks_fits(header.sections_offset, header.section_count * sizeof(bks_elf_section),
                  entry->size))
        return false;
    *object = (bks_gdb_object){.memory = memory,
                               .address = entry->address,
                               .size = entry->size,
                               .sections = entry->address + header.sections_offset,
                               .section_count = header.section_count,
                               .names_index = header.names_index};
    return true;
}

bks_status bks_gdb_list_each(const bks_memory *memory, uint64_t descriptor, bks_gdb_visitor *visit,
                             void *context, const char **problem) {
    list_head head;
    *problem = NULL;
    if (bks_memory_read(memory, descriptor, &head, sizeof head) != BKS_OK || !head.first)
        return BKS_OK;
    if (head.version != INTERFACE_VERSION)
        *problem = "has an unknown version";
    bks_loop_check loop = {0};
    for (list_entry entry = {.next = head.first}; entry.next && !*problem;) {
        bks_gdb_object object;
        if (bks_list_loops(&loop, entry.next) || loop.count > BKS_MAX_GDB_ENTRIES)
            *problem = "loops, or has over a million entries";
        else if (bks_memory_read(memory, entry.next, &entry, sizeof entry) != BKS_OK)
            *problem = "leads to memory that cannot be read";
        else if (open_object(memory, &entry, &object))
            BKS_TRY(visit(context, &object));
    }
    return BKS_OK;
}

bool bks_gdb_object_section(const bks_gdb_object *object, size_t index, bks_elf_section *section) {
    return index < object->section_count &&
           bks_memory_read(object->memory, object->sections + index * sizeof *section, section,
                           sizeof *section) == BKS_OK;
}

size_t bks_gdb_object_find(const bks_gdb_object *object, const char *name,
                           bks_elf_section *section) {
    char text[16];
    size_t size = strlen(name) + 1;
    if (!bks_gdb_object_section(object, object->names_index, section))
        return 0;
    const bks_section names = {object->address + section->offset, section->size, NULL};
    for (size_t i = 1; bks_gdb_object_section(object, i, section); i++)
        if (bks_section_read(&names, object->memory, section->name, text, size) == BKS_OK &&
            memcmp(text, name, size) == 0)
            return i;
    return 0;
}

bool bks_gdb_object_relocates(const bks_gdb_object *object, size_t index) {
    bks_elf_section section;
    for (size_t i = 1; bks_gdb_object_section(object, i, &section); i++)
        if (section.type == BKS_SHT_RELA && section.info == index)
            return true;
    return false;
}

void bks_gdb_object_bases(const bks_gdb_object *object, uint64_t *text, uint64_t *data) {
    bks_elf_section section;
    *text = bks_gdb_object_find(object, ".text", &section) ? section.address : 0;
    *data = bks_gdb_object_find(object, ".got", &section) ? section.address : 0;
}
