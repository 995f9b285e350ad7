#include "link/draft.h"

#include <stdlib.h>
#include <string.h>

void *bks_llvm_append(bks_llvm_draft *draft, bks_llvm_list *list, size_t item_size) {
    if (list->count == list->capacity) {
        size_t capacity = list->capacity * 2 + 8;
        void *items = realloc(list->items, capacity * item_size);
        if (!items) {
            draft->out_of_memory = true;
            return NULL;
        }
        list->items = items;
        list->capacity = capacity;
    }
    return (char *)list->items + list->count++ * item_size;
}

void *bks_llvm_allocate(bks_llvm_draft *draft, size_t size) {
    void **slot = bks_llvm_append(draft, &draft->allocations, sizeof *slot);
    if (!slot)
        return NULL;
    *slot = calloc(1, size ? size : 1);
    draft->out_of_memory |= !*slot;
    return *slot;
}

void *bks_llvm_keep(bks_llvm_draft *draft, const void *data, size_t size) {
    void *copy = bks_llvm_allocate(draft, size + 1);
    return copy && size ? memcpy(copy, data, size) : copy;
}

void bks_llvm_draft_deinit(bks_llvm_draft *draft) {
    for (size_t i = 0; i < draft->allocations.count; i++)
        free(((void **)draft->allocations.items)[i]);
    free(draft->allocations.items);
    free(draft->functions.items);
    free(draft->lines.items);
    bks_frame_destroy(draft->leaf);
}

const bks_llvm_piece **bks_llvm_sections(bks_llvm_draft *draft, size_t count) {
    const bks_llvm_piece **sections = bks_llvm_allocate(draft, count * sizeof(void *));
    for (size_t i = 0; sections && i < draft->link->piece_count; i++)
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
    bks_function *function = bks_llvm_append(draft, &draft->functions, sizeof *function);
    if (function)
        *function =
            (bks_function){name, bks_llvm_code_offset(draft, address), (uint32_t)size, frame};
}

static int by_start(const void *a, const void *b) {
    const bks_function *left = a;
    const bks_function *right = b;
    int order = bks_llvm_compare(left->offset, right->offset);
    order = order ? order : bks_llvm_compare(right->size, left->size);
    return order ? order : strcmp(left->name, right->name);
}

void bks_llvm_sort_functions(bks_llvm_draft *draft) {
    if (draft->functions.count)
        qsort(draft->functions.items, draft->functions.count, sizeof(bks_function), by_start);
}
