/* Describing a relocatable ELF object. */
#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "link/draft.h"

/* Our own copy of the object. */
typedef struct elf {
    uint8_t *data;
    size_t size;
    Elf64_Shdr *sections;
    size_t section_count, names_index;
    const bks_llvm_piece **pieces;
} elf;

void bks_llvm_prepare(void *object, size_t size) { (void)object, (void)size; }

static void *array_at(const elf *file, uint64_t offset, uint64_t count, size_t item_size,
                      size_t alignment) {
    bool fits = count <= file->size && bks_llvm_fits(offset, count * item_size, file->size);
    return fits && offset % alignment == 0 ? file->data + offset : NULL;
}

#define ARRAY_AT(file, offset, count, type)                                                        \
    ((type *)array_at(file, offset, count, sizeof(type), _Alignof(type)))

/* The copy ends in a zero byte, so every string in it ends. */
static const char *string_at(const elf *file, size_t table, uint64_t offset) {
    if (table >= file->section_count ||
        !bks_llvm_fits(file->sections[table].sh_offset, offset, file->size))
        return "";
    return (const char *)file->data + file->sections[table].sh_offset + offset;
}

static bool find_sections(elf *file) {
    const Elf64_Ehdr *header = ARRAY_AT(file, 0, 1, Elf64_Ehdr);
    if (!header || memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 ||
        header->e_ident[EI_CLASS] != ELFCLASS64)
        return false;
    /* Numbers that are too large for the file's header are kept in the first section's. */
    const Elf64_Shdr *first = ARRAY_AT(file, header->e_shoff, 1, Elf64_Shdr);
    if (!first)
        return false;
    file->section_count = header->e_shnum ? header->e_shnum : first->sh_size;
    file->names_index = header->e_shstrndx == SHN_XINDEX ? first->sh_link : header->e_shstrndx;
    file->sections = ARRAY_AT(file, header->e_shoff, file->section_count, Elf64_Shdr);
    return file->sections != NULL;
}

static const Elf64_Shdr *section_of_type(const elf *file, uint32_t type) {
    for (size_t i = 0; i < file->section_count; i++)
        if (file->sections[i].sh_type == type)
            return &file->sections[i];
    return NULL;
}

static bool has_dwarf(const elf *file) {
    for (size_t i = 0; i < file->section_count; i++)
        if (!strcmp(string_at(file, file->names_index, file->sections[i].sh_name), ".debug_line"))
            return true;
    return false;
}

static void add_symbols(bks_llvm_draft *draft, const elf *file) {
    const Elf64_Shdr *table = section_of_type(file, SHT_SYMTAB);
    const Elf64_Shdr *extension = section_of_type(file, SHT_SYMTAB_SHNDX);
    size_t count = table ? table->sh_size / sizeof(Elf64_Sym) : 0;
    const Elf64_Sym *symbols = table ? ARRAY_AT(file, table->sh_offset, count, Elf64_Sym) : NULL;
    const uint32_t *indexes =
        extension ? ARRAY_AT(file, extension->sh_offset, count, uint32_t) : NULL;
    for (size_t i = 0; symbols && i < count; i++) {
        const Elf64_Sym *symbol = &symbols[i];
        const char *name = string_at(file, table->sh_link, symbol->st_name);
        if (ELF64_ST_TYPE(symbol->st_info) == STT_FILE && !draft->description.name)
            draft->description.name = name;
        size_t index = symbol->st_shndx < SHN_LORESERVE ? symbol->st_shndx : SHN_UNDEF;
        if (symbol->st_shndx == SHN_XINDEX && indexes)
            index = indexes[i];
        const bks_llvm_piece *piece = index < file->section_count ? file->pieces[index] : NULL;
        if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_size && piece &&
            piece->role == BKS_ROLE_CODE &&
            bks_llvm_fits(symbol->st_value, symbol->st_size, piece->used))
            bks_llvm_add_function(draft, name, piece->address + symbol->st_value, symbol->st_size,
                                  NULL);
    }
}

/* A linker's stub only jumps, so it has a leaf's frame throughout. RuntimeDyld leaves room for
 * stubs after each section whether it needs them or not, and JITLink makes a piece of each. */
static bks_status add_stubs(bks_llvm_draft *draft, bks_error *error) {
    static const bks_frame_options leaf = {.size = sizeof leaf};
    const bks_llvm_piece *end = draft->link->pieces + draft->link->piece_count;
    for (const bks_llvm_piece *piece = draft->link->pieces; piece < end; piece++) {
        size_t first = piece->used;
        while (piece->role == BKS_ROLE_CODE && first < piece->size && !piece->write[first])
            first++;
        if (piece->role != BKS_ROLE_CODE || first >= piece->size)
            continue;
        uint64_t start = piece->address + piece->used;
        while (piece + 1 < end && piece[1].role == BKS_ROLE_CODE && !piece[1].used)
            piece++;
        bks_status status = draft->leaf ? BKS_OK : bks_frame_create(&leaf, &draft->leaf, error);
        if (status != BKS_OK)
            return status;
        bks_llvm_add_function(draft, "llvm.stubs", start, piece->address + piece->size - start,
                              draft->leaf);
    }
    return BKS_OK;
}

/* An alias, or a second entry point in assembly, lies within another function. */
static void drop_nested_functions(bks_llvm_draft *draft) {
    bks_llvm_list *list = &draft->functions;
    bks_function *all = list->items;
    if (list->count < 2)
        return;
    bks_llvm_sort_functions(draft);
    size_t kept = 1;
    for (size_t i = 1; i < list->count; i++)
        if (all[i].offset >= all[kept - 1].offset + all[kept - 1].size)
            all[kept++] = all[i];
    list->count = kept;
}

static void add_line(void *context, uint64_t address, const char *file, uint32_t line) {
    bks_llvm_draft *draft = context;
    const bks_block *code = &draft->link->region.code;
    if (address - (uintptr_t)code->address >= code->size)
        return;
    bks_line entry = {bks_llvm_code_offset(draft, address), NULL, line, 0};
    bks_line *last =
        draft->lines.count ? (bks_line *)draft->lines.items + draft->lines.count - 1 : NULL;
    bool same_file = last && last->file && !strcmp(last->file, file);
    if (same_file && last->line == line && line)
        return;
    entry.file = same_file ? last->file : bks_llvm_keep(draft, file, strlen(file));
    bks_line *slot = last && last->offset == entry.offset && line
                         ? last
                         : bks_llvm_append(draft, &draft->lines, sizeof entry);
    if (slot)
        *slot = entry;
}

/* Where one run ends and another begins, the later entry holds. */
static int by_offset(const void *a, const void *b) {
    const bks_line *left = a;
    const bks_line *right = b;
    int order = bks_llvm_compare(left->offset, right->offset);
    return order ? order : bks_llvm_compare(left->line, right->line);
}

/* Without DWARF the object would tell a debugger nothing more, and it is most of a small
 * region's memory. */
static void add_debug_information(bks_llvm_draft *draft, const elf *file) {
    if (!has_dwarf(file))
        return;
    for (size_t i = 0; i < file->section_count; i++)
        if (file->pieces[i])
            file->sections[i].sh_addr = file->pieces[i]->address;
    draft->description.object = (bks_bytes){file->data, file->size, 0};
    bks_llvm_read_lines(file->data, file->size, add_line, draft);
    if (draft->lines.count)
        qsort(draft->lines.items, draft->lines.count, sizeof(bks_line), by_offset);
}

bks_status bks_llvm_describe_object(bks_llvm_draft *draft, bks_error *error) {
    const bks_bytes *object = &draft->link->object;
    draft->description.eh_frame = bks_llvm_extent(draft->link, BKS_ROLE_EH_FRAME);
    bks_status status = add_stubs(draft, error);
    if (status != BKS_OK || !object->size)
        return status;
    elf file = {.data = bks_llvm_keep(draft, object->data, object->size), .size = object->size};
    if (!file.data)
        return BKS_ERROR_NO_MEMORY;
    if (!find_sections(&file))
        return bks_llvm_fail(error, BKS_ERROR_UNSUPPORTED,
                             "the object is not 64-bit ELF: is the target triple the host's?");
    file.pieces = bks_llvm_sections(draft, file.section_count);
    if (!file.pieces)
        return BKS_ERROR_NO_MEMORY;
    add_symbols(draft, &file);
    drop_nested_functions(draft);
    add_debug_information(draft, &file);
    return BKS_OK;
}
