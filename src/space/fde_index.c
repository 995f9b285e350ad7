/* Search tables for the sections that came without one. */
#include <stdlib.h>

#include "space/file_indexes.h"
#include "space/target.h"

enum { WORTH_INDEXING = 1024 };

typedef struct fde_index {
    bks_section of;
    bks_section header; /* empty if the section is broken, so that the search reports it */
    bks_writer bytes;
} fde_index;

static void free_index(void *value) {
    bks_writer_deinit(&((fde_index *)value)->bytes);
    free(value);
}

void bks_space_drop_indexes(bks_space *space) { bks_map_deinit(&space->fde_indexes, free_index); }

/* A section may be that of any layer, and its bytes last until that layer is refreshed. Those of
 * this process can go at any time. */
static bool sections_last(bks_space *space) {
    BKS_EACH_LAYER (layer, space->target)
        if (layer->is_self)
            return false;
    uint64_t refreshes = bks_target_refreshes(space->target);
    if (space->indexed_at != refreshes)
        bks_space_drop_indexes(space);
    space->indexed_at = refreshes;
    return true;
}

static const bks_section *index_in_space(bks_space *space, const bks_cfi *cfi) {
    if (!sections_last(space))
        return NULL;
    uint64_t key = bks_hash_bytes(&cfi->section, sizeof cfi->section) ^ cfi->bias;
    fde_index *index = bks_map_get_or_add(&space->fde_indexes, key, sizeof *index);
    if (!index)
        return NULL;
    if (index->of.size)
        return memcmp(&index->of, &cfi->section, sizeof index->of) ? NULL : &index->header;
    index->of = cfi->section;
    bks_fault fault;
    if (bks_cfi_build_header(cfi, &index->bytes, &fault) == BKS_OK)
        index->header = (bks_section){0, index->bytes.size, index->bytes.data};
    return &index->header;
}

/* It has link-time addresses, and counts from its own. That of a broken section is empty. */
static const bks_writer *index_of_file(bks_file_indexes *indexes, bks_cfi cfi, uint64_t base) {
    bks_index_kind kind = cfi.is_debug_frame ? BKS_INDEX_DEBUG_FRAME : BKS_INDEX_EH_FRAME;
    const bks_writer *index = bks_file_index(indexes, kind, cfi.section.size);
    if (index)
        return index;
    cfi.section.address -= base;
    cfi.bias = 0;
    bks_writer bytes = {0};
    bks_fault fault;
    if (bks_cfi_build_header(&cfi, &bytes, &fault) == BKS_OK)
        bks_cfi_make_header_relative(&bytes);
    else
        bytes.size = 0;
    return bks_file_index_add(indexes, kind, cfi.section.size, bytes);
}

bks_status bks_space_find_fde(bks_space *space, const bks_module *module, const bks_cfi *cfi,
                              uint64_t pc, bks_fde *fde, bks_fault *fault) {
    const bks_module_detail *detail = bks_detail_of(module);
    if (cfi->section.size < WORTH_INDEXING)
        return bks_cfi_find_fde(cfi, NULL, pc, fde, fault);
    if (!detail || !detail->indexes)
        return bks_cfi_find_fde(cfi, index_in_space(space, cfi), pc, fde, fault);
    /* A .debug_frame has no address, but the index needs it to move with the code. */
    bks_cfi loaded = *cfi;
    loaded.section.address += cfi->bias;
    const bks_writer *index = index_of_file(detail->indexes, loaded, module->base);
    if (!index)
        return bks_cfi_find_fde(cfi, NULL, pc, fde, fault);
    return bks_cfi_find_fde(&loaded, &(bks_section){module->base, index->size, index->data}, pc,
                            fde, fault);
}
