/* Procedure names. bks_symbolizer_find() allocates, and callers expect these in a signal handler.
 * They also expect libunwind's answer: the nearest function symbol, whatever its size. */
#include <backstair/registry_format.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "standin.h"

typedef struct bytes {
    const uint8_t *data;
    uint64_t size;
} bytes;

typedef struct symbol {
    bytes name; /* up to the end of its string table; empty if there is no symbol */
    uint64_t start;
} symbol;

static bytes rest(bytes whole, uint64_t offset) {
    return offset < whole.size ? (bytes){whole.data + offset, whole.size - offset} : (bytes){0};
}

static bytes part(bytes whole, uint64_t offset, uint64_t size) {
    bytes tail = rest(whole, offset);
    return size <= tail.size ? (bytes){tail.data, size} : (bytes){0};
}

static bool item_at(bytes array, uint64_t index, void *item, size_t size) {
    if (!array.data || index >= array.size / size)
        return false;
    memcpy(item, array.data + index * size, size);
    return true;
}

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
            search->best = (symbol){rest(names, entry.st_name), start};
    }
}

static symbol in_elf(bytes file, const bks_module *module, uint64_t ip) {
    Elf64_Ehdr header;
    if (!item_at(file, 0, &header, sizeof header) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
        header.e_ident[EI_CLASS] != ELFCLASS64)
        return (symbol){0};
    elf_search search = {.file = file,
                         .sections =
                             part(file, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr)),
                         .is_object = header.e_type == ET_REL,
                         .bias = module->base,
                         .ip = ip};
    Elf64_Shdr section;
    for (uint64_t i = 0; item_at(search.sections, i, &section, sizeof section); i++)
        if (section.sh_type == SHT_SYMTAB || section.sh_type == SHT_DYNSYM)
            search_table(&search, &section);
    return search.best.start >= module->start ? search.best : (symbol){0};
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
            return (symbol){rest(record_item(record, BKS_ITEM_STRINGS), function.name),
                            module->start + function.offset};
    bytes object = section_bytes(module, BKS_SECTION_OBJECT);
    if (functions.size || object.size)
        return in_elf(object, module, ip);
    return (symbol){record_item(record, BKS_ITEM_NAME), module->start};
}

static int report(symbol found, uint64_t ip, char *name, size_t capacity, uint64_t *offset) {
    const uint8_t *end = found.name.size ? memchr(found.name.data, 0, found.name.size) : NULL;
    if (!end || end == found.name.data)
        return -UNW_ENOINFO;
    size_t length = (size_t)(end - found.name.data);
    if (offset)
        *offset = ip - found.start;
    if (capacity) {
        size_t kept = length < capacity ? length : capacity - 1;
        memcpy(name, found.name.data, kept);
        name[kept] = 0;
    }
    return length < capacity ? 0 : -UNW_ENOMEM;
}

static bytes map_file(const char *path) {
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode))
        return (bytes){0};
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return (bytes){0};
    void *data = fstat(file, &info) == 0
                     ? mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, file, 0)
                     : MAP_FAILED;
    close(file);
    return data == MAP_FAILED ? (bytes){0} : (bytes){data, (uint64_t)info.st_size};
}

/* A library may have been replaced on disk since it was loaded. */
static bool is_same_build(bytes file, const bks_module *module) {
    return !module->build_id_size ||
           memmem(file.data, file.size, module->build_id, module->build_id_size);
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
    int result = -UNW_ENOINFO;
    bytes file = map_file(module.path);
    if (file.size) {
        if (is_same_build(file, &module))
            result = report(in_elf(file, &module, ip), ip, name, capacity, offset);
        munmap((void *)file.data, file.size);
    }
    errno = saved_errno;
    return result;
}
