#include "link/draft.h"

#include <stdlib.h>
#include <string.h>

uint8_t *bks_llvm_copy_object(bks_llvm_draft *draft) {
    const bks_bytes *object = &draft->link->object;
    return (uint8_t *)bks_scratch_text(&draft->scratch, object->size ? object->data : "",
                                       object->size);
}

const bks_llvm_piece **bks_llvm_sections(bks_llvm_draft *draft, size_t count) {
    const bks_llvm_piece **sections = bks_scratch_take(&draft->scratch, count * sizeof(void *));
    if (!sections)
        return NULL;
    memset(sections, 0, count * sizeof(void *));
    for (size_t i = 0; i < draft->link->piece_count; i++)
        if (draft->link->pieces[i].section < count)
            sections[draft->link->pieces[i].section] = &draft->link->pieces[i];
    return sections;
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

void bks_llvm_add_function(bks_llvm_draft *draft, const char *name, uint64_t address, uint64_t size,
                           const bks_frame *frame) {
    const bks_function function = {name, bks_llvm_code_offset(draft, address), (uint32_t)size,
                                   frame};
    (void)BKS_APPEND(draft->functions, function);
}

static int by_start(const void *a, const void *b) {
    const bks_function *left = a;
    const bks_function *right = b;
    int order = bks_compare(left->offset, right->offset);
    order = order ? order : bks_compare(right->size, left->size);
    return order ? order : strcmp(left->name, right->name);
}

size_t bks_llvm_sort_functions(bks_llvm_draft *draft) {
    size_t count = BKS_ITEM_COUNT(draft->functions, bks_function);
    if (count)
        qsort(draft->functions.data, count, sizeof(bks_function), by_start);
    return count;
}
