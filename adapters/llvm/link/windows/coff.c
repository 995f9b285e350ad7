/* Describing an x86-64 COFF object.
 *
 * Unwind and exception tables hold offsets from an image base. RuntimeDyld picks one base for an
 * engine's whole life, and aborts when a later object lands below it or far above. So it is told
 * that those relocations are PC-relative, which always works, and they are turned into offsets from
 * the start of the region afterwards. */
#include <string.h>

#include "image/pe/coff.h"
#include "link/draft.h"

/* REL32_5. No compiler puts it outside code, so it also marks the relocations that we changed. */
enum { DISGUISE = BKS_REL_AMD64_REL32_5, DISGUISE_BIAS = 4 + 5 };

/* An object whose bytes we may change. */
typedef struct placed_file {
    bks_coff coff;
    const bks_llvm_piece **pieces;
} placed_file;

static bool open_object(const void *data, size_t size, bks_coff *coff) {
    return bks_coff_parse((bks_span){data, size}, coff, NULL) == BKS_OK &&
           coff->symbol_size == BKS_COFF_SYMBOL_SIZE;
}

static void set_type(bks_span table, size_t index, uint16_t type) {
    uint8_t *relocation = (uint8_t *)table.data + index * BKS_COFF_RELOCATION_SIZE;
    memcpy(relocation + offsetof(bks_coff_relocation, type), &type, sizeof type);
}

void bks_llvm_prepare(void *object, size_t size) {
    bks_coff coff;
    if (!open_object(object, size, &coff))
        return;
    bks_coff_section section;
    for (size_t index = 0; bks_coff_section_at(&coff, index, &section); index++) {
        bks_span table;
        if ((section.flags & BKS_SCN_CODE) || !bks_coff_relocations(&coff, &section, &table))
            continue;
        bks_coff_relocation relocation;
        for (size_t i = 0; bks_coff_relocation_at(table, i, &relocation); i++)
            if (relocation.type == BKS_REL_AMD64_ADDR32NB)
                set_type(table, i, DISGUISE);
    }
}

static const bks_llvm_piece *piece_of(const placed_file *file, const bks_coff_symbol *symbol) {
    size_t index = (size_t)symbol->section - 1;
    return index < file->coff.section_count ? file->pieces[index] : NULL;
}

/* Where an image-relative relocation points, or 0 if that cannot be told. */
static uint64_t target_of(const placed_file *file, const bks_coff_section *section,
                          const bks_llvm_piece *piece, const bks_coff_relocation *relocation) {
    uint64_t offset = relocation->offset;
    int32_t addend;
    if (!bks_span_copy((bks_span){piece->write, piece->used}, offset, &addend, sizeof addend))
        return 0;
    if (relocation->type == DISGUISE)
        return piece->address + offset + DISGUISE_BIAS + (uint64_t)addend;
    /* The object did not pass through bks_llvm_prepare(), or this is code. */
    bks_coff_symbol symbol;
    if (!bks_span_copy(file->coff.file, section->raw_offset + offset, &addend, sizeof addend) ||
        !bks_coff_symbol_at(&file->coff, relocation->symbol, &symbol))
        return 0;
    const bks_llvm_piece *home = piece_of(file, &symbol);
    return home ? home->address + symbol.value + (uint64_t)addend : 0;
}

static bks_status rebase_section(const bks_llvm_draft *draft, const placed_file *file,
                                 const bks_coff_section *section, const bks_llvm_piece *piece,
                                 bks_error *error) {
    bks_span table = {0};
    (void)bks_coff_relocations(&file->coff, section, &table);
    bks_coff_relocation relocation;
    for (size_t i = 0; bks_coff_relocation_at(table, i, &relocation); i++) {
        if (relocation.type != BKS_REL_AMD64_ADDR32NB &&
            (relocation.type != DISGUISE || (section->flags & BKS_SCN_CODE)))
            continue;
        uint64_t target = target_of(file, section, piece, &relocation);
        if (!target)
            return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                            "the object has an image-relative reference to a symbol outside "
                            "it, and MCJIT did not compile it or has another object cache");
        uint32_t offset = bks_llvm_code_offset(draft, target);
        memcpy(piece->write + relocation.offset, &offset, sizeof offset);
        set_type(table, i, BKS_REL_AMD64_ADDR32NB);
    }
    return BKS_OK;
}

/* Makes offsets count from the region's start, in the loaded sections and in the section table. */
static bks_status rebase(const bks_llvm_draft *draft, const placed_file *file, bks_error *error) {
    bks_coff_section section;
    for (size_t i = 0; bks_coff_section_at(&file->coff, i, &section); i++) {
        if (!file->pieces[i])
            continue;
        BKS_TRY(rebase_section(draft, file, &section, file->pieces[i], error));
        section.rva = bks_llvm_code_offset(draft, file->pieces[i]->address);
        memcpy((uint8_t *)file->coff.sections.data + i * sizeof section, &section, sizeof section);
    }
    return BKS_OK;
}

/* Each section's piece, or NULL, by its index. */
static const bks_llvm_piece **list_pieces(bks_llvm_draft *draft, size_t count) {
    const bks_llvm_piece **pieces = bks_scratch_take(&draft->file.scratch, count * sizeof(void *));
    if (!pieces)
        return NULL;
    memset((void *)pieces, 0, count * sizeof(void *));
    for (size_t i = 0; i < draft->link->piece_count; i++)
        if (draft->link->pieces[i].section < count)
            pieces[draft->link->pieces[i].section] = &draft->link->pieces[i];
    return pieces;
}

bks_status bks_llvm_describe_object(bks_llvm_draft *draft, bks_error *error) {
    placed_file file;
    if (!open_object(draft->link->object.data, draft->link->object.size, &file.coff))
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "the object is not x86-64 COFF with at most 65,279 sections: is the "
                        "target triple the host's?");
    BKS_TRY(bks_llvm_read_object(draft, error));
    const bks_span copy = draft->file.file;
    file.coff = draft->file.coff;
    file.pieces = list_pieces(draft, file.coff.section_count);
    if (!file.pieces)
        return bks_fail_no_memory(error);
    BKS_TRY(rebase(draft, &file, error));
    draft->file.image_base = bks_address(draft->link->region.code.address);
    BKS_TRY(bks_object_file_read_tables(&draft->file, error));
    BKS_TRY(bks_llvm_describe_code(draft, error));
    if (!draft->part.description.xdata.size) /* it has handlers, and is used in place */
        draft->part.description.xdata = bks_llvm_extent(draft->link, BKS_ROLE_XDATA);
    draft->part.description.flags = BKS_REGION_DERIVE_FRAMES;
    /* Even without CodeView: a backing DLL needs the relocations, to move offsets to its base. */
    draft->part.description.object = (bks_bytes){copy.data, copy.size, 0};
    return BKS_OK;
}
