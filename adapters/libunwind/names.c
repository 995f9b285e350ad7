/* Procedure names. bks_symbolizer_find() allocates, and callers expect these in a signal handler.
 * They also expect libunwind's answer: the nearest function symbol, whatever its size. */
#include <backstair/registry_format.h>
#include <errno.h>

#include "files.h"
#include "standin.h"

typedef struct symbol {
    bytes name; /* up to the end of its string table; empty if there is no symbol */
    uint64_t start;
    bool is_final; /* the file has a full symbol table, so no other can do better */
} symbol;

static bytes section_bytes(const bks_module *module, bks_section_kind kind) {
    const bks_section *section = &module->sections[kind];
    return (bytes){section->data, section->data ? section->size : 0};
}

typedef struct elf_search {
    bytes file, sections;
    bool is_object;
    uint64_t bias, ip;
    symbol best;
} elf_search;

static void search_table(elf_search *search, const Elf64_Shdr *table) {
    Elf64_Shdr strings;
    if (!item_at(search->sections, table->sh_link, &strings, sizeof strings))
        return;
    bytes names = part(search->file, strings.sh_offset, strings.sh_size);
    bytes symbols = part(search->file, table->sh_offset, table->sh_size);
    Elf64_Sym entry;
    for (uint64_t i = 0; item_at(symbols, i, &entry, sizeof entry); i++) {
        Elf64_Shdr home = {0};
        if (ELF64_ST_TYPE(entry.st_info) != STT_FUNC || entry.st_shndx == SHN_UNDEF ||
            (search->is_object && !item_at(search->sections, entry.st_shndx, &home, sizeof home)))
            continue;
        uint64_t start = search->bias + home.sh_addr + entry.st_value;
        if (start <= search->ip && start > search->best.start)
            search->best = (symbol){.name = rest(names, entry.st_name), .start = start};
    }
}

static symbol in_elf(bytes file, const bks_module *module, uint64_t ip) {
    Elf64_Ehdr header = {0};
    bytes sections = standin_sections(file, &header);
    elf_search search = {.file = file,
                         .sections = sections,
                         .is_object = header.e_type == ET_REL,
                         .bias = module->base,
                         .ip = ip};
    bool has_full_table = false;
    Elf64_Shdr section;
    for (uint64_t i = 0; item_at(sections, i, &section, sizeof section); i++) {
        has_full_table |= section.sh_type == SHT_SYMTAB;
        if (section.sh_type == SHT_SYMTAB || section.sh_type == SHT_DYNSYM)
            search_table(&search, &section);
    }
    symbol found = search.best.start >= module->start ? search.best : (symbol){0};
    found.is_final = has_full_table;
    return found;
}

static bytes record_item(bytes record, uint32_t kind) {
    bks_registry_item item;
    for (bytes left = rest(record, sizeof(bks_registry_region));
         item_at(left, 0, &item, sizeof item);
         left = rest(left, sizeof item + ((uint64_t)item.size + 7) / 8 * 8))
        if (item.kind == kind)
            return part(left, sizeof item, item.size);
    return (bytes){0};
}

static symbol in_memory(const bks_module *module, uint64_t ip) {
    bytes record = section_bytes(module, BKS_SECTION_REGION);
    bytes functions = record_item(record, BKS_ITEM_FUNCTIONS);
    bks_registry_function function;
    for (uint64_t i = 0; item_at(functions, i, &function, sizeof function); i++)
        if (ip - module->start - function.offset < function.size)
            return (symbol){.name = rest(record_item(record, BKS_ITEM_STRINGS), function.name),
                            .start = module->start + function.offset};
    bytes object = section_bytes(module, BKS_SECTION_OBJECT);
    if (functions.size || object.size)
        return in_elf(object, module, ip);
    return (symbol){.name = record_item(record, BKS_ITEM_NAME), .start = module->start};
}

static int report(symbol found, uint64_t ip, char *name, size_t capacity, uint64_t *offset) {
    size_t length = strlen(string_in(found.name));
    if (!length)
        return -UNW_ENOINFO;
    if (offset)
        *offset = ip - found.start;
    if (capacity) {
        size_t kept = length < capacity ? length : capacity - 1;
        memcpy(name, found.name.data, kept);
        name[kept] = 0;
    }
    return length < capacity ? 0 : -UNW_ENOMEM;
}

static int name_from_files(const bks_module *module, uint64_t ip, char *name, size_t capacity,
                           uint64_t *offset) {
    bytes file = standin_map_module(module);
    symbol best = in_elf(file, module, ip);
    bytes extra = best.is_final ? (bytes){0} : standin_map_debug_link(file, module);
    if (!best.is_final && !extra.size)
        extra = standin_map_mini_debug_info(file);
    /* MiniDebugInfo leaves out what .dynsym has, so both count. */
    symbol other = in_elf(extra, module, ip);
    int result = report(other.start > best.start ? other : best, ip, name, capacity, offset);
    standin_unmap(extra);
    standin_unmap(file);
    return result;
}

int standin_name(bks_target *target, uint64_t ip, char *name, size_t capacity, uint64_t *offset) {
    bks_module module;
    if (capacity)
        name[0] = 0;
    if (bks_target_find_module(target, ip, &module) != BKS_OK)
        return -UNW_ENOINFO;
    if (!module.path)
        return report(in_memory(&module, ip), ip, name, capacity, offset);
    int saved_errno = errno;
    int result = name_from_files(&module, ip, name, capacity, offset);
    errno = saved_errno;
    return result;
}
