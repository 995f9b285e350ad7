/* Procedure names. bks_symbolizer_find() allocates, and callers expect these in a signal handler.
 * They also expect libunwind's answer: the nearest function symbol, whatever its size. */
#include <errno.h>

#include "files.h"
#include "image/elf/symtab.h"
#include "os/file.h"
#include "registry/record.h"
#include "standin.h"

typedef struct symbol {
    const char *name; /* NULL if there is no symbol */
    uint64_t start;
} symbol;

static void search_table(const bks_symtab *table, const bks_module *module, uint64_t ip,
                         symbol *best) {
    bks_symtab_entry entry;
    for (size_t i = 0; bks_symtab_at(table, i, &entry); i++) {
        uint64_t start = module->base + entry.address;
        if (entry.type == BKS_STT_FUNC && entry.section.type && start >= module->start &&
            start <= ip && start > best->start)
            *best = (symbol){entry.name, start};
    }
}

/* Returns whether the file has a full symbol table, so that no other can do better. */
static bool search_elf(const bks_elf *elf, const bks_module *module, uint64_t ip, symbol *best) {
    bks_symtab table;
    if (bks_symtab_open(elf, BKS_SHT_DYNSYM, &table))
        search_table(&table, module, ip, best);
    if (!bks_symtab_open(elf, BKS_SHT_SYMTAB, &table))
        return false;
    search_table(&table, module, ip, best);
    return true;
}

static symbol in_memory(const bks_module *module, uint64_t ip) {
    bks_span record = bks_section_span(&module->sections[BKS_SECTION_REGION]);
    bks_span functions = bks_record_item(record, BKS_ITEM_FUNCTIONS);
    bks_registry_function function;
    if (bks_record_find_function(functions, ip - module->start, &function))
        return (symbol){bks_span_string(bks_record_item(record, BKS_ITEM_STRINGS), function.name),
                        module->start + function.offset};
    bks_span object = bks_section_span(&module->sections[BKS_SECTION_OBJECT]);
    if (!functions.size && !object.size)
        return (symbol){bks_span_string(bks_record_item(record, BKS_ITEM_NAME), 0), module->start};
    symbol best = {0};
    bks_elf elf;
    if (bks_elf_parse(object, &elf, NULL) == BKS_OK)
        (void)search_elf(&elf, module, ip, &best);
    return best;
}

static int report(symbol found, uint64_t ip, char *name, size_t capacity, uint64_t *offset) {
    size_t length = found.name ? strlen(found.name) : 0;
    if (!length)
        return -UNW_ENOINFO;
    if (offset)
        *offset = ip - found.start;
    if (capacity) {
        size_t kept = length < capacity ? length : capacity - 1;
        memcpy(name, found.name, kept);
        name[kept] = 0;
    }
    return length < capacity ? 0 : -UNW_ENOMEM;
}

static int name_from_files(const bks_module *module, bool is_own, uint64_t ip, char *name,
                           size_t capacity, uint64_t *offset) {
    symbol best = {0};
    bks_elf own = standin_map_module(module), extra = {0};
    bks_symtab loaded;
    if (!own.file.size && is_own && bks_symtab_open_loaded(module->start, module->base, &loaded)) {
        search_table(&loaded, module, ip, &best);
    } else if (!search_elf(&own, module, ip, &best)) {
        extra = standin_map_debug_file(&own, module);
        if (!extra.file.size)
            extra = standin_map_mini_debug_info(&own);
        /* MiniDebugInfo leaves out what .dynsym has, so both count. */
        (void)search_elf(&extra, module, ip, &best);
    }
    int result = report(best, ip, name, capacity, offset);
    bks_os_unmap_file(extra.file);
    bks_os_unmap_file(own.file);
    return result;
}

int standin_name(bks_target *target, uint64_t ip, char *name, size_t capacity, uint64_t *offset) {
    bks_module module;
    if (capacity)
        name[0] = 0;
    if (bks_target_find_module(target, ip, &module) != BKS_OK)
        return -UNW_ENOINFO;
    bool is_own = target == bks_target_self() && !(module.flags & BKS_MODULE_JIT);
    if (!module.path && !is_own)
        return report(in_memory(&module, ip), ip, name, capacity, offset);
    int saved_errno = errno;
    int result = name_from_files(&module, is_own, ip, name, capacity, offset);
    errno = saved_errno;
    return result;
}

static uint64_t offset_in_file(bks_target *target, const bks_module *module, uint64_t ip) {
    bks_elf_header header;
    bks_elf_segment segment;
    uint64_t address = ip - module->base;
    if (bks_target_read(target, module->start, &header, sizeof header) != BKS_OK)
        return address;
    uint64_t at = module->start + header.segments_offset;
    for (size_t i = 0; i < header.segment_count; i++, at += sizeof segment)
        if (bks_target_read(target, at, &segment, sizeof segment) == BKS_OK &&
            segment.type == BKS_PT_LOAD && address - segment.address < segment.memory_size)
            return address - segment.address + segment.offset;
    return address;
}

int standin_file_name(bks_target *target, uint64_t ip, char *name, size_t capacity,
                      uint64_t *offset) {
    bks_module module;
    if (bks_target_find_module(target, ip, &module) != BKS_OK)
        return -UNW_EUNSPEC;
    if (module.flags & BKS_MODULE_JIT)
        return -UNW_ENOINFO;
    const symbol file = {module.name, ip - offset_in_file(target, &module, ip)};
    return report(file, ip, name, capacity, offset);
}
