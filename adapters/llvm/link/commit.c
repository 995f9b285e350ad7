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
        draft->description.name = bks_scratch_text(&draft->scratch, name, size);
}

static bks_status commit_draft(bks_jit *jit, bks_llvm_draft *draft, bks_error *error) {
    /* With no list at all, an object that holds only data would count as one function. */
    static const bks_function none = {0};
    bks_description *description = &draft->description;
    size_t count = BKS_ITEM_COUNT(draft->functions, bks_function);
    description->functions = count ? BKS_ITEMS(draft->functions, bks_function) : &none;
    description->function_count = count ? count : 1;
    description->lines = BKS_ITEMS(draft->lines, bks_line);
    description->line_count = BKS_ITEM_COUNT(draft->lines, bks_line);
    return bks_jit_commit(jit, &draft->link->region, description, 1, error);
}

bks_status bks_llvm_commit(bks_jit *jit, const bks_llvm_link *link, bks_error *error) {
    bks_llvm_draft draft = {.link = link, .description = {.size = sizeof draft.description}};
    draft.description.stack_map = bks_llvm_extent(link, BKS_ROLE_STACK_MAP);
    name_region(&draft);
    bks_status status = bks_llvm_describe_object(&draft, error);
    if (draft.scratch.failed || draft.functions.failed || draft.lines.failed)
        status = bks_fail_no_memory(error);
    if (status == BKS_OK)
        status = commit_draft(jit, &draft, error);
    bks_scratch_deinit(&draft.scratch);
    bks_writer_deinit(&draft.functions);
    bks_writer_deinit(&draft.lines);
    bks_frame_destroy(draft.leaf);
    return status;
}
