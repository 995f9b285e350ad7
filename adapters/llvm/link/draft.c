#include "link/draft.h"

bks_status bks_llvm_read_object(bks_llvm_draft *draft, bks_error *error) {
    const bks_llvm_link *link = draft->link;
    bks_object_file *file = &draft->file;
    BKS_TRY(bks_object_file_open(file, (bks_span){link->object.data, link->object.size}, error));
    for (size_t i = 0; i < file->section_count; i++)
        file->sections[i].address = 0;
    for (size_t i = 0; i < link->piece_count; i++)
        if (link->pieces[i].section < file->section_count)
            file->sections[link->pieces[i].section].address = link->pieces[i].address;
    BKS_TRY(bks_object_file_place(file, error));
    return bks_object_file_read_source(file, error);
}

bks_status bks_llvm_describe_code(bks_llvm_draft *draft, bks_error *error) {
    const bks_block *code = &draft->link->region.code;
    const bks_code_run run = {bks_address(code->address), bks_address(code->address) + code->size};
    return bks_object_file_describe(&draft->file, run, &draft->part, error);
}

bks_bytes bks_llvm_extent(const bks_llvm_link *link, bks_llvm_role role) {
    bks_bytes extent = {0};
    for (size_t i = 0; i < link->piece_count; i++) {
        const bks_llvm_piece *piece = &link->pieces[i];
        if (piece->role != role)
            continue;
        if (!extent.data)
            extent = (bks_bytes){piece->write, 0, piece->address};
        extent.size = (size_t)(piece->address - extent.address) + piece->used;
    }
    return extent;
}

uint32_t bks_llvm_code_offset(const bks_llvm_draft *draft, uint64_t address) {
    return (uint32_t)(address - (uintptr_t)draft->link->region.code.address);
}
