/* The part of a description that is the same for every object format. */
#include <string.h>

#include "link/draft.h"

/* LLVM names a buffer after its module, or "<in-memory object>" and the like. */
static void name_region(bks_llvm_draft *draft) {
    static const char suffix[] = "-jitted-objectbuffer";
    const size_t suffix_size = sizeof suffix - 1;
    const char *name = draft->link->name.data;
    size_t size = draft->link->name.size;
    if (size >= suffix_size && !memcmp(name + size - suffix_size, suffix, suffix_size))
        size -= suffix_size;
    if (size && name[0] != '<')
        draft->description.name = bks_llvm_keep(draft, name, size);
}

static bks_status commit_draft(bks_jit *jit, bks_llvm_draft *draft, bks_error *error) {
    /* With no list at all, an object that holds only data would count as one function. */
    static const bks_function none = {0};
    bks_description *description = &draft->description;
    description->functions = draft->functions.count ? draft->functions.items : &none;
    description->function_count = draft->functions.count ? draft->functions.count : 1;
    description->lines = draft->lines.items;
    description->line_count = draft->lines.count;
    return bks_jit_commit(jit, &draft->link->region, description, 1, error);
}

bks_status bks_llvm_commit(bks_jit *jit, const bks_llvm_link *link, bks_error *error) {
    bks_llvm_draft draft = {.link = link, .description = {.size = sizeof draft.description}};
    draft.description.stack_map = bks_llvm_extent(link, BKS_ROLE_STACK_MAP);
    name_region(&draft);
    bks_status status = bks_llvm_describe_object(&draft, error);
    if (draft.out_of_memory)
        status = bks_llvm_fail(error, BKS_ERROR_NO_MEMORY, "out of memory");
    if (status == BKS_OK)
        status = commit_draft(jit, &draft, error);
    bks_llvm_draft_deinit(&draft);
    return status;
}
