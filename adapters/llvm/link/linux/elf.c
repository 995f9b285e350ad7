/* Describing a relocatable ELF object. */
#include "link/draft.h"

void bks_llvm_prepare(void *object, size_t size) { (void)object, (void)size; }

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
        const bks_function stubs = {BKS_LLVM_STUBS, bks_llvm_code_offset(draft, start),
                                    (uint32_t)(piece->address + piece->size - start), draft->leaf};
        (void)BKS_APPEND(draft->part.functions, stubs);
    }
    return BKS_OK;
}

bks_status bks_llvm_describe_object(bks_llvm_draft *draft, bks_error *error) {
    const bks_span object = {draft->link->object.data, draft->link->object.size};
    if (object.size && !bks_is_elf(object))
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "the object is not 64-bit ELF: is the target triple the host's?");
    if (object.size) {
        BKS_TRY(bks_llvm_read_object(draft, error));
        BKS_TRY(bks_object_file_read_stack_map(&draft->file, error));
        BKS_TRY(bks_llvm_describe_code(draft, error));
    }
    bks_description *description = &draft->part.description;
    description->flags = BKS_REGION_DERIVE_FRAMES;
    description->eh_frame = bks_llvm_extent(draft->link, BKS_ROLE_EH_FRAME);
    /* Without DWARF the object would tell a debugger nothing more, and it is most of a small
     * region's memory. */
    if (bks_object_file_find(&draft->file, ".debug_line"))
        description->object = (bks_bytes){draft->file.file.data, draft->file.file.size, 0};
    return add_stubs(draft, error);
}
