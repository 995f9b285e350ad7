/* Describing an x86-64 COFF object.
 *
 * Unwind and exception tables hold offsets from an image base. RuntimeDyld picks one base for an
 * engine's whole life, and aborts when a later object lands below it or far above. So it is told
 * that those relocations are PC-relative, which always works, and they are turned into offsets from
 * the start of the region afterwards. */
#include <stdlib.h>
#include <string.h>
#include <windows.h>

#include "link/draft.h"

/* No compiler puts this one outside code, so it also marks the relocations that we changed. */
enum { DISGUISE = IMAGE_REL_AMD64_REL32_5, DISGUISE_BIAS = 4 + 5 };

typedef struct coff {
    uint8_t *data;
    size_t size;
    IMAGE_SECTION_HEADER *sections;
    size_t section_count;
    const IMAGE_SYMBOL *symbols;
    size_t symbol_count;
    const bks_llvm_piece **pieces;
} coff;

static void *array_at(const coff *file, uint64_t offset, uint64_t count, size_t item_size) {
    return bks_llvm_fits(offset, count * item_size, file->size) ? file->data + offset : NULL;
}

static bool open_object(coff *file) {
    const IMAGE_FILE_HEADER *header = array_at(file, 0, 1, sizeof *header);
    if (!header || header->Machine != IMAGE_FILE_MACHINE_AMD64 || header->SizeOfOptionalHeader)
        return false;
    file->section_count = header->NumberOfSections;
    file->sections = array_at(file, sizeof *header, file->section_count, sizeof *file->sections);
    file->symbol_count = header->NumberOfSymbols;
    file->symbols =
        array_at(file, header->PointerToSymbolTable, file->symbol_count, sizeof *file->symbols);
    return file->sections && file->symbols;
}

/* A count too large for the header is in the first entry, whose type is ABSOLUTE. */
static IMAGE_RELOCATION *relocations_of(const coff *file, size_t index, size_t *count) {
    const IMAGE_SECTION_HEADER *section = &file->sections[index];
    IMAGE_RELOCATION *all = array_at(file, section->PointerToRelocations, 1, sizeof *all);
    *count = section->NumberOfRelocations;
    if (all && (section->Characteristics & IMAGE_SCN_LNK_NRELOC_OVFL))
        *count = all->RelocCount;
    if (!array_at(file, section->PointerToRelocations, *count, sizeof *all))
        *count = 0;
    return all;
}

static bool is_code(const coff *file, size_t index) {
    return file->sections[index].Characteristics & IMAGE_SCN_CNT_CODE;
}

void bks_llvm_prepare(void *object, size_t size) {
    coff file = {.data = object, .size = size};
    if (!open_object(&file))
        return;
    for (size_t index = 0; index < file.section_count; index++) {
        size_t count;
        IMAGE_RELOCATION *all = relocations_of(&file, index, &count);
        for (size_t i = 0; i < count && !is_code(&file, index); i++)
            if (all[i].Type == IMAGE_REL_AMD64_ADDR32NB)
                all[i].Type = DISGUISE;
    }
}

static const bks_llvm_piece *piece_of(const coff *file, const IMAGE_SYMBOL *symbol) {
    size_t number = (WORD)symbol->SectionNumber;
    return number && number <= file->section_count ? file->pieces[number - 1] : NULL;
}

static int32_t read_i32(const uint8_t *place) {
    int32_t value;
    memcpy(&value, place, sizeof value);
    return value;
}

/* Where an image-relative relocation points, or 0 if that cannot be told. */
static uint64_t target_of(const coff *file, size_t index, const IMAGE_RELOCATION *relocation) {
    const bks_llvm_piece *piece = file->pieces[index];
    uint64_t offset = relocation->VirtualAddress;
    if (relocation->Type == DISGUISE)
        return piece->address + offset + DISGUISE_BIAS + (uint64_t)read_i32(piece->write + offset);
    /* The object did not pass through bks_llvm_prepare(), or this is code. */
    const uint8_t *addend = array_at(file, file->sections[index].PointerToRawData + offset, 1, 4);
    if (!addend || relocation->SymbolTableIndex >= file->symbol_count)
        return 0;
    const IMAGE_SYMBOL *symbol = &file->symbols[relocation->SymbolTableIndex];
    const bks_llvm_piece *home = piece_of(file, symbol);
    return home ? home->address + symbol->Value + (uint64_t)read_i32(addend) : 0;
}

static bks_status rebase_section(const bks_llvm_draft *draft, const coff *file, size_t index,
                                 bks_error *error) {
    const bks_llvm_piece *piece = file->pieces[index];
    size_t count;
    IMAGE_RELOCATION *all = relocations_of(file, index, &count);
    for (IMAGE_RELOCATION *relocation = all; relocation < all + count; relocation++) {
        if (relocation->Type != IMAGE_REL_AMD64_ADDR32NB &&
            (relocation->Type != DISGUISE || is_code(file, index)))
            continue;
        uint64_t target = bks_llvm_fits(relocation->VirtualAddress, sizeof(uint32_t), piece->used)
                              ? target_of(file, index, relocation)
                              : 0;
        if (!target)
            return bks_llvm_fail(error, BKS_ERROR_UNSUPPORTED,
                                 "the object has an image-relative reference to a symbol outside "
                                 "it, and MCJIT did not compile it or has another object cache");
        uint32_t offset = bks_llvm_code_offset(draft, target);
        memcpy(piece->write + relocation->VirtualAddress, &offset, sizeof offset);
        relocation->Type = IMAGE_REL_AMD64_ADDR32NB;
    }
    return BKS_OK;
}

static int by_begin(const void *a, const void *b) {
    return bks_llvm_compare(((const RUNTIME_FUNCTION *)a)->BeginAddress,
                            ((const RUNTIME_FUNCTION *)b)->BeginAddress);
}

/* Each COMDAT function has a section of its own, and RuntimeDyld pads every one. */
static void add_tables(bks_llvm_draft *draft) {
    const bks_llvm_link *link = draft->link;
    uint8_t *table = bks_llvm_allocate(draft, bks_llvm_extent(link, BKS_ROLE_PDATA).size);
    if (!table)
        return;
    size_t size = 0;
    for (size_t i = 0; i < link->piece_count; i++) {
        if (link->pieces[i].role != BKS_ROLE_PDATA)
            continue;
        memcpy(table + size, link->pieces[i].write, link->pieces[i].used);
        size += link->pieces[i].used / sizeof(RUNTIME_FUNCTION) * sizeof(RUNTIME_FUNCTION);
    }
    qsort(table, size / sizeof(RUNTIME_FUNCTION), sizeof(RUNTIME_FUNCTION), by_begin);
    draft->description.pdata = (bks_bytes){table, size, (uintptr_t)link->region.code.address};
    draft->description.xdata = bks_llvm_extent(link, BKS_ROLE_XDATA);
}

/* Our copy of the object ends in a zero byte, so every string in it ends. */
static const char *name_of(bks_llvm_draft *draft, const coff *file, const IMAGE_SYMBOL *symbol) {
    const char *strings = (const char *)(file->symbols + file->symbol_count);
    const char *name = NULL;
    if (symbol->N.Name.Short)
        name = bks_llvm_keep(draft, symbol->N.ShortName, sizeof symbol->N.ShortName);
    else if (symbol->N.Name.Long < (size_t)((const char *)file->data + file->size - strings))
        name = strings + symbol->N.Name.Long;
    return name ? name : "";
}

static void add_symbols(bks_llvm_draft *draft, const coff *file) {
    for (size_t i = 0; i < file->symbol_count; i += 1u + file->symbols[i].NumberOfAuxSymbols) {
        const IMAGE_SYMBOL *symbol = &file->symbols[i];
        if (symbol->StorageClass == IMAGE_SYM_CLASS_FILE && !draft->description.name &&
            symbol->NumberOfAuxSymbols < file->symbol_count - i)
            draft->description.name =
                bks_llvm_keep(draft, symbol + 1, symbol->NumberOfAuxSymbols * sizeof *symbol);
        const bks_llvm_piece *piece = piece_of(file, symbol);
        if (ISFCN(symbol->Type) && piece && piece->role == BKS_ROLE_CODE &&
            symbol->Value < piece->used)
            bks_llvm_add_function(draft, name_of(draft, file, symbol),
                                  piece->address + symbol->Value, piece->used - symbol->Value,
                                  NULL);
    }
    /* A symbol has no size, so a function runs up to the next one or the end of its section. That
     * leaves all but the last of a function's aliases empty, which a commit ignores. */
    bks_llvm_sort_functions(draft);
    bks_function *all = draft->functions.items;
    for (size_t i = 1; i < draft->functions.count; i++)
        if (all[i - 1].size > all[i].offset - all[i - 1].offset)
            all[i - 1].size = all[i].offset - all[i - 1].offset;
}

/* Even without CodeView: a backing DLL needs the relocations, to move offsets to its own base. */
static void add_object(bks_llvm_draft *draft, const coff *file) {
    for (size_t i = 0; i < file->section_count; i++)
        if (file->pieces[i])
            file->sections[i].VirtualAddress =
                bks_llvm_code_offset(draft, file->pieces[i]->address);
    draft->description.object = (bks_bytes){file->data, file->size, 0};
}

bks_status bks_llvm_describe_object(bks_llvm_draft *draft, bks_error *error) {
    const bks_bytes *object = &draft->link->object;
    coff file = {.data = bks_llvm_keep(draft, object->data, object->size), .size = object->size};
    if (!file.data)
        return BKS_ERROR_NO_MEMORY;
    if (!open_object(&file))
        return bks_llvm_fail(error, BKS_ERROR_UNSUPPORTED,
                             "the object is not x86-64 COFF with at most 65,279 sections: is the "
                             "target triple the host's?");
    file.pieces = bks_llvm_sections(draft, file.section_count);
    if (!file.pieces)
        return BKS_ERROR_NO_MEMORY;
    for (size_t i = 0; i < file.section_count; i++) {
        bks_status status = file.pieces[i] ? rebase_section(draft, &file, i, error) : BKS_OK;
        if (status != BKS_OK)
            return status;
    }
    add_tables(draft);
    add_symbols(draft, &file);
    add_object(draft, &file);
    return BKS_OK;
}
