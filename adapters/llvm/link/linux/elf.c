/* Describing a relocatable ELF object. */
#include <stdlib.h>
#include <string.h>

#include "image/elf/symtab.h"
#include "link/draft.h"

void bks_llvm_prepare(void *object, size_t size) { (void)object, (void)size; }

/* `copy` holds the bytes that `elf` views. */
static void set_addresses(uint8_t *copy, const bks_elf *elf, const bks_llvm_piece **pieces) {
    bks_elf_section section;
    for (size_t i = 0; bks_elf_section_at(elf, i, &section); i++) {
        if (!pieces[i])
            continue;
        section.address = pieces[i]->address;
        memcpy(copy + elf->header.sections_offset + i * sizeof section, &section, sizeof section);
    }
}

static void add_symbols(bks_llvm_draft *draft, const bks_elf *elf, const bks_llvm_piece **pieces) {
    bks_symtab table;
    bks_symtab_entry symbol;
    (void)bks_symtab_open(elf, BKS_SHT_SYMTAB, &table);
    for (size_t i = 0; bks_symtab_at(&table, i, &symbol); i++) {
        if (symbol.type == BKS_STT_FILE && !draft->description.name)
            draft->description.name = symbol.name;
        if (symbol.type != BKS_STT_FUNC || !symbol.size ||
            symbol.section_index >= elf->section_count)
            continue;
        const bks_llvm_piece *piece = pieces[symbol.section_index];
        if (piece && piece->role == BKS_ROLE_CODE &&
            bks_fits(symbol.address - piece->address, symbol.size, piece->used))
            bks_llvm_add_function(draft, symbol.name, symbol.address, symbol.size, NULL);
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
        if (!draft->leaf)
            BKS_TRY(bks_frame_create(&leaf, &draft->leaf, error));
        bks_llvm_add_function(draft, "llvm.stubs", start, piece->address + piece->size - start,
                              draft->leaf);
    }
    return BKS_OK;
}

/* An alias, or a second entry point in assembly, lies within another function. */
static void drop_nested_functions(bks_llvm_draft *draft) {
    size_t count = bks_llvm_sort_functions(draft);
    bks_function *all = BKS_ITEMS(draft->functions, bks_function);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (!kept || all[i].offset >= all[kept - 1].offset + all[kept - 1].size)
            all[kept++] = all[i];
    draft->functions.size = kept * sizeof *all;
}

static void add_line(void *context, uint64_t address, const char *file, uint32_t line) {
    bks_llvm_draft *draft = context;
    const bks_block *code = &draft->link->region.code;
    if (address - (uintptr_t)code->address >= code->size)
        return;
    bks_line entry = {bks_llvm_code_offset(draft, address), NULL, line, 0};
    size_t count = BKS_ITEM_COUNT(draft->lines, bks_line);
    bks_line *last = count ? BKS_ITEMS(draft->lines, bks_line) + count - 1 : NULL;
    bool same_file = last && last->file && !strcmp(last->file, file);
    if (same_file && last->line == line && line)
        return;
    entry.file = same_file ? last->file : bks_scratch_string(&draft->scratch, file);
    if (last && last->offset == entry.offset && line)
        *last = entry;
    else
        (void)BKS_APPEND(draft->lines, entry);
}

/* Where one run ends and another begins, the later entry holds. */
static int by_offset(const void *a, const void *b) {
    const bks_line *left = a;
    const bks_line *right = b;
    int order = bks_compare(left->offset, right->offset);
    return order ? order : bks_compare(left->line, right->line);
}

/* Without DWARF the object would tell a debugger nothing more, and it is most of a small
 * region's memory. */
static void add_debug_information(bks_llvm_draft *draft, const bks_elf *elf) {
    bks_elf_section section;
    if (!bks_elf_find_section(elf, ".debug_line", &section))
        return;
    draft->description.object = (bks_bytes){elf->file.data, elf->file.size, 0};
    bks_llvm_read_lines(elf->file.data, elf->file.size, add_line, draft);
    if (draft->lines.size)
        qsort(draft->lines.data, BKS_ITEM_COUNT(draft->lines, bks_line), sizeof(bks_line),
              by_offset);
}

bks_status bks_llvm_describe_object(bks_llvm_draft *draft, bks_error *error) {
    size_t size = draft->link->object.size;
    draft->description.eh_frame = bks_llvm_extent(draft->link, BKS_ROLE_EH_FRAME);
    BKS_TRY(add_stubs(draft, error));
    if (!size)
        return BKS_OK;
    uint8_t *copy = bks_llvm_copy_object(draft);
    if (!copy)
        return BKS_ERROR_NO_MEMORY;
    bks_elf elf;
    if (bks_elf_parse((bks_span){copy, size}, &elf, NULL) != BKS_OK || !elf.section_count)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "the object is not 64-bit ELF: is the target triple the host's?");
    const bks_llvm_piece **pieces = bks_llvm_sections(draft, elf.section_count);
    if (!pieces)
        return BKS_ERROR_NO_MEMORY;
    set_addresses(copy, &elf, pieces);
    add_symbols(draft, &elf, pieces);
    drop_nested_functions(draft);
    add_debug_information(draft, &elf);
    return BKS_OK;
}
