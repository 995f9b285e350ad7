/* The two anonymous backings: a growing list of chunks. */
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "jit/sharing.h"

enum { FIRST_ZONE_SIZE = 1 << 22, LARGEST_USUAL_ZONE = 1 << 26 };

typedef struct chunk_arena {
    bks_arena arena;
    bks_chunk *chunks; /* oldest first, so that freed space is reused before new */
    bks_views views;
    bool suits_jitdump;
} chunk_arena;

static bks_chunk **link_to(bks_arena *arena, const void *address) {
    bks_chunk **link = &((chunk_arena *)arena)->chunks;
    while (bks_address(address) - bks_address((*link)->pages.base) >= (*link)->pages.size)
        link = &(*link)->next;
    return link;
}

static size_t with_gap(const bks_arena *arena, size_t code_size) {
    return code_size + (((const chunk_arena *)arena)->suits_jitdump ? bks_arena_gap(code_size) : 0);
}

/* Gives back the code past `keep` bytes, which count any gap. */
static void give_code(bks_arena *arena, const bks_region *region, size_t keep) {
    bks_block code = region->code;
    code.size = with_gap(arena, code.size);
    bks_chunk_give(*link_to(arena, code.address), BKS_ZONE_CODE, &code, keep);
}

/* The protection of a dual chunk never changes. */
static bks_status protect(bks_arena *arena, const bks_region *region, bool sealed,
                          bks_error *error) {
    if (((chunk_arena *)arena)->views != BKS_VIEWS_ONE)
        return BKS_OK;
    const bks_chunk *chunk = *link_to(arena, region->code.address);
    BKS_TRY(bks_chunk_protect(chunk, &region->rodata, sealed ? BKS_ACCESS_READ : BKS_ACCESS_WRITE,
                              error));
    return bks_chunk_protect(chunk, &region->code, sealed ? BKS_ACCESS_EXECUTE : BKS_ACCESS_WRITE,
                             error);
}

static void release(bks_arena *arena, const bks_region *region) {
    bks_chunk **link = link_to(arena, region->code.address);
    bks_chunk *chunk = *link;
    if (region->code.write)
        bks_chunk_set_writing(chunk, region, false);
    give_code(arena, region, 0);
    bks_chunk_give(chunk, BKS_ZONE_RODATA, &region->rodata, 0);
    bks_chunk_give(chunk, BKS_ZONE_DATA, &region->data, 0);
    if (--chunk->regions == 0 && chunk != ((chunk_arena *)arena)->chunks) {
        *link = chunk->next;
        bks_chunk_destroy(chunk);
    }
}

static bks_status add_chunk(const chunk_arena *self, const bks_layout *layout, size_t existing,
                            bks_chunk **link, bks_error *error) {
    const size_t needed[] = {layout->code_size, layout->rodata_size, layout->data_size};
    size_t sizes[BKS_ZONE_COUNT];
    for (size_t i = 0; i < BKS_ZONE_COUNT; i++) {
        sizes[i] = bks_min((size_t)FIRST_ZONE_SIZE << bks_min(existing, 8), LARGEST_USUAL_ZONE);
        while (sizes[i] < needed[i])
            sizes[i] *= 2;
    }
    size_t unit = self->views == BKS_VIEWS_ONE ? bks_os_page_size() : BKS_ARENA_UNIT;
    BKS_TRY(bks_chunk_create(sizes, unit, self->views, link, error));
    (*link)->provides_all_code = self->suits_jitdump;
    return BKS_OK;
}

static bks_status reserve(bks_arena *arena, const bks_layout *layout, bks_region *region,
                          bks_error *error) {
    chunk_arena *self = (chunk_arena *)arena;
    bks_chunk **link = &self->chunks;
    bks_layout taken = *layout;
    taken.code_size = with_gap(arena, layout->code_size);
    bks_status status = BKS_END;
    for (size_t existing = 0; status == BKS_END; existing++) {
        status = *link ? BKS_OK : add_chunk(self, &taken, existing, link, error);
        if (!*link)
            return status;
        status = bks_chunk_take(*link, &taken, region, error);
        link = &(*link)->next;
    }
    BKS_TRY(status);
    region->code.size = layout->code_size;
    bks_chunk_set_writing(*link_to(arena, region->code.address), region, true);
    status = protect(arena, region, false, error);
    if (status != BKS_OK)
        release(arena, region);
    else if (region->data.size)
        memset(region->data.write, 0, region->data.size);
    return status;
}

static void unseal(bks_arena *arena, const bks_region *region) {
    bks_chunk_set_writing(*link_to(arena, region->code.address), region, true);
    (void)protect(arena, region, false, NULL);
}

static bks_status seal(bks_arena *arena, const bks_region *region,
                       const bks_registry_region *record, bks_error *error) {
    bks_chunk *chunk = *link_to(arena, region->code.address);
    BKS_TRY(bks_chunk_check_written(chunk, region, error));
    if (chunk->views == BKS_VIEWS_STAGED) {
        const bks_block used = {region->code.address, NULL, record->code_size};
        BKS_TRY(bks_chunk_deliver(chunk, BKS_ZONE_RODATA, &region->rodata, false, error));
        BKS_TRY(bks_chunk_deliver(chunk, BKS_ZONE_CODE, &used, false, error));
    }
    bks_chunk_set_writing(chunk, region, false);
    bks_status status = protect(arena, region, true, error);
    if (status == BKS_OK)
        bks_os_flush_code(region->code.address, record->code_size);
    else
        unseal(arena, region);
    return status;
}

static void trim(bks_arena *arena, const bks_region *region, size_t size) {
    give_code(arena, region, with_gap(arena, size));
}

static bks_status open_code(bks_arena *arena, void *address, size_t size, void **write,
                            bks_error *error) {
    const bks_block code = {address, NULL, size};
    BKS_TRY(bks_chunk_open_code(*link_to(arena, address), &code, write, error));
    return protect(arena, &(bks_region){.code = code}, false, error);
}

static bks_status close_code(bks_arena *arena, void *address, size_t size, bks_error *error) {
    const bks_block code = {address, NULL, size};
    if (((chunk_arena *)arena)->views == BKS_VIEWS_STAGED)
        BKS_TRY(bks_chunk_deliver(*link_to(arena, address), BKS_ZONE_CODE, &code, true, error));
    BKS_TRY(protect(arena, &(bks_region){.code = code}, true, error));
    bks_os_flush_code(address, size);
    return BKS_OK;
}

static void follow_fork(bks_arena *arena, bks_fork_phase phase) {
    for (bks_chunk *chunk = ((chunk_arena *)arena)->chunks; chunk; chunk = chunk->next)
        if (chunk->views == BKS_VIEWS_SHARED)
            bks_sharing_fork(chunk, phase);
}

static void destroy(bks_arena *arena) {
    for (bks_chunk *chunk = ((chunk_arena *)arena)->chunks; chunk;) {
        bks_chunk *next = chunk->next;
        bks_chunk_destroy(chunk);
        chunk = next;
    }
    free(arena);
}

bks_status bks_arena_create(bks_backing backing, unsigned publish, bks_arena **arena,
                            bks_error *error) {
    chunk_arena *self = calloc(1, sizeof *self);
    if (!self)
        return bks_fail_no_memory(error);
    bool dual = backing == BKS_BACKING_DUAL;
    if (dual)
        self->views = publish & BKS_PUBLISH_GDB ? BKS_VIEWS_STAGED : BKS_VIEWS_SHARED;
    self->suits_jitdump = publish & BKS_PUBLISH_JITDUMP;
    self->arena = (bks_arena){.reserve = reserve,
                              .seal = seal,
                              .unseal = unseal,
                              .trim = trim,
                              .release = release,
                              .open_code = open_code,
                              .close_code = close_code,
                              .patches_live = dual,
                              .fork = follow_fork,
                              .destroy = destroy};
    *arena = &self->arena;
    return BKS_OK;
}
