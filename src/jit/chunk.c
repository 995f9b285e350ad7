#include "jit/chunk.h"

#include <stdlib.h>

#include "base/arithmetic.h"
#include "jit/sharing.h"
#include "os/private_code.h"

/* Memory is asked for, and given back, in steps of this size. */
enum { STRIDE = 1 << 16 };

static const bks_access final_access[BKS_ZONE_COUNT] = {BKS_ACCESS_EXECUTE, BKS_ACCESS_READ,
                                                        BKS_ACCESS_WRITE};

static bks_chunk *all_chunks;

bool bks_chunks_hold(uint64_t start, uint64_t end) {
    for (const bks_chunk *chunk = all_chunks; chunk; chunk = chunk->next_anywhere)
        if (bks_address(chunk->pages.base) < end &&
            start < bks_address(chunk->pages.base) + chunk->pages.size)
            return true;
    return false;
}

void bks_chunk_destroy(bks_chunk *chunk) {
    *chunk->link = chunk->next_anywhere;
    if (chunk->next_anywhere)
        chunk->next_anywhere->link = chunk->link;
    for (size_t i = 0; i < BKS_ZONE_COUNT; i++)
        bks_vacancy_deinit(&chunk->zones[i].space);
    bks_sharing_deinit(chunk);
    if (chunk->staging.base)
        bks_os_release(&chunk->staging);
    bks_os_release(&chunk->pages);
    free(chunk);
}

/* A call that clang's -fsanitize=function checks reads the 8 bytes before its target. */
static bks_status open_preceding_page(const bks_chunk *chunk, bks_error *error) {
    size_t page = bks_os_page_size();
    size_t offset = chunk->zones[BKS_ZONE_CODE].offset - page;
    return bks_os_open_unused(&chunk->pages, offset, page, BKS_ACCESS_READ, error);
}

bks_status bks_chunk_create(const size_t sizes[BKS_ZONE_COUNT], size_t unit, bks_views views,
                            bks_chunk **chunk, bks_error *error) {
    /* The reservation is only page-aligned, so it has room to align the zones. */
    size_t shared = BKS_ARENA_GRAIN + sizes[BKS_ZONE_CODE] + sizes[BKS_ZONE_RODATA];
    size_t total = shared + BKS_ARENA_GRAIN + sizes[BKS_ZONE_DATA];
    bks_pages pages;
    BKS_TRY(bks_os_reserve(total, views == BKS_VIEWS_SHARED ? shared : 0, &pages, error));
    bks_chunk *made = calloc(1, sizeof *made);
    if (!made) {
        bks_os_release(&pages);
        return bks_fail_no_memory(error);
    }
    made->next_anywhere = all_chunks;
    made->link = &all_chunks;
    if (all_chunks)
        all_chunks->link = &made->next_anywhere;
    all_chunks = made;
    made->pages = pages;
    made->unit = unit;
    made->views = views;
    size_t slack =
        bks_align_up(bks_address(pages.base) + 1, BKS_ARENA_GRAIN) - bks_address(pages.base);
    const size_t offsets[BKS_ZONE_COUNT] = {slack, slack + sizes[BKS_ZONE_CODE], slack + shared};
    for (size_t i = 0; i < BKS_ZONE_COUNT; i++) {
        made->zones[i].offset = offsets[i];
        made->zones[i].size = sizes[i];
        if (!bks_vacancy_init(&made->zones[i].space, sizes[i] / unit)) {
            bks_chunk_destroy(made);
            return bks_fail_no_memory(error);
        }
    }
    bks_status status = open_preceding_page(made, error);
    if (status == BKS_OK && views == BKS_VIEWS_STAGED)
        status = bks_os_reserve(shared, 0, &made->staging, error);
    if (status == BKS_OK && views == BKS_VIEWS_SHARED)
        status = bks_sharing_init(made, error);
    if (status != BKS_OK) {
        bks_chunk_destroy(made);
        return status;
    }
    *chunk = made;
    return BKS_OK;
}

static size_t units_in(const bks_chunk *chunk, size_t size) {
    return (size + chunk->unit - 1) / chunk->unit;
}

static size_t offset_of(const bks_chunk *chunk, const bks_block *block) {
    return (size_t)((uint8_t *)block->address - chunk->pages.base);
}

static bool is_shared(const bks_chunk *chunk, size_t zone) {
    return chunk->views == BKS_VIEWS_SHARED && zone != BKS_ZONE_DATA;
}

static uint8_t *writable_view(const bks_chunk *chunk, size_t zone) {
    if (zone == BKS_ZONE_DATA || chunk->views == BKS_VIEWS_ONE)
        return chunk->pages.base;
    return chunk->views == BKS_VIEWS_STAGED ? chunk->staging.base : chunk->pages.alias;
}

/* Growing by a quarter keeps system calls rare, and leaves what is unused out of cores. */
bks_status bks_chunk_provide(bks_chunk *chunk, size_t zone, size_t end, bks_error *error) {
    bks_zone *grown = &chunk->zones[zone];
    size_t needed = end - grown->offset;
    if (needed <= grown->provided)
        return BKS_OK;
    if (zone == BKS_ZONE_CODE && chunk->provides_all_code)
        needed = grown->size;
    size_t size = bks_min(bks_align_up(needed + needed / 4, STRIDE), grown->size) - grown->provided;
    size_t offset = grown->offset + grown->provided;
    if (offset < chunk->staging.size)
        BKS_TRY(bks_os_open_unused(&chunk->staging, offset, size, BKS_ACCESS_WRITE, error));
    bks_access access = chunk->views == BKS_VIEWS_ONE ? BKS_ACCESS_WRITE : final_access[zone];
    BKS_TRY(bks_os_open_unused(&chunk->pages, offset, size, access, error));
    grown->provided += size;
    return BKS_OK;
}

static bks_status open_range(bks_chunk *chunk, size_t zone, size_t offset, size_t size,
                             bks_error *error) {
    return is_shared(chunk, zone) ? bks_sharing_open(chunk, zone, offset, size, error)
                                  : bks_chunk_provide(chunk, zone, offset + size, error);
}

bks_status bks_chunk_take(bks_chunk *chunk, const bks_layout *layout, bks_region *region,
                          bks_error *error) {
    const size_t sizes[] = {layout->code_size, layout->rodata_size, layout->data_size};
    const size_t alignments[] = {layout->code_alignment, layout->rodata_alignment,
                                 layout->data_alignment};
    bks_block *blocks[] = {&region->code, &region->rodata, &region->data};
    size_t starts[BKS_ZONE_COUNT] = {0};
    for (size_t i = 0; i < BKS_ZONE_COUNT; i++)
        if (sizes[i] && !bks_vacancy_find(&chunk->zones[i].space, units_in(chunk, sizes[i]),
                                          units_in(chunk, alignments[i]), &starts[i]))
            return BKS_END;
    for (size_t i = 0; i < BKS_ZONE_COUNT; i++)
        if (sizes[i])
            BKS_TRY(open_range(chunk, i, chunk->zones[i].offset + starts[i] * chunk->unit, sizes[i],
                               error));

    for (size_t i = 0; i < BKS_ZONE_COUNT; i++) {
        bks_vacancy_mark(&chunk->zones[i].space, starts[i], units_in(chunk, sizes[i]), true);
        size_t offset = chunk->zones[i].offset + starts[i] * chunk->unit;
        *blocks[i] =
            (bks_block){chunk->pages.base + offset, writable_view(chunk, i) + offset, sizes[i]};
    }
    chunk->regions++;
    return BKS_OK;
}

void bks_chunk_set_writing(bks_chunk *chunk, const bks_region *region, bool is_writing) {
    if (chunk->views != BKS_VIEWS_SHARED)
        return;
    const bks_block *blocks[] = {&region->code, &region->rodata};
    for (size_t i = 0; i < BKS_COUNT(blocks); i++)
        if (blocks[i]->size)
            bks_sharing_count_writer(chunk, offset_of(chunk, blocks[i]), blocks[i]->size,
                                     is_writing);
}

bks_status bks_chunk_check_written(bks_chunk *chunk, const bks_region *region, bks_error *error) {
    const bks_block *blocks[] = {&region->code, &region->rodata};
    for (size_t i = 0; i < BKS_COUNT(blocks) && chunk->views == BKS_VIEWS_SHARED; i++)
        if (blocks[i]->size)
            BKS_TRY(bks_sharing_check(chunk, offset_of(chunk, blocks[i]), blocks[i]->size, error));
    return BKS_OK;
}

bks_status bks_chunk_open_code(bks_chunk *chunk, const bks_block *code, void **write,
                               bks_error *error) {
    size_t offset = offset_of(chunk, code);
    bks_status status = open_range(chunk, BKS_ZONE_CODE, offset, code->size, error);
    if (status == BKS_END)
        return bks_fail(error, BKS_ERROR_NO_MEMORY,
                        "a fork was out of memory, so the code at %p cannot change until the "
                        "regions that were reserved then are committed or retired",
                        code->address);
    if (status == BKS_OK)
        *write = writable_view(chunk, BKS_ZONE_CODE) + offset;
    return status;
}

bool bks_chunk_is_vacant(const bks_chunk *chunk, size_t offset, size_t size) {
    const bks_zone *zone = chunk->zones;
    while (offset - zone->offset >= zone->size)
        zone++;
    return bks_vacancy_is_free(&zone->space, (offset - zone->offset) / chunk->unit,
                               units_in(chunk, size));
}

void bks_chunk_give(bks_chunk *chunk, size_t zone, const bks_block *block, size_t keep) {
    bks_zone *from = &chunk->zones[zone];
    size_t count = units_in(chunk, block->size) - units_in(chunk, keep);
    if (!count)
        return;
    size_t start = (offset_of(chunk, block) - from->offset) / chunk->unit + units_in(chunk, keep);
    bks_vacancy_mark(&from->space, start, count, false);

    /* The first stride is kept, or a JIT with one region at a time would fault it in each time. */
    size_t first = bks_max(bks_align_down(start * chunk->unit, STRIDE), STRIDE);
    size_t end = bks_align_up((start + count) * chunk->unit, STRIDE);
    size_t per_stride = units_in(chunk, STRIDE);
    if (first < end && !bks_vacancy_is_free(&from->space, first / chunk->unit, per_stride))
        first += STRIDE;
    if (first < end &&
        !bks_vacancy_is_free(&from->space, end / chunk->unit - per_stride, per_stride))
        end -= STRIDE;
    if (first >= end)
        return;
    if (is_shared(chunk, zone))
        bks_sharing_discard(chunk, from->offset + first, end - first);
    else
        bks_os_discard(&chunk->pages, from->offset + first, end - first);
    if (from->offset < chunk->staging.size)
        bks_os_discard(&chunk->staging, from->offset + first, end - first);
}

bks_status bks_chunk_protect(const bks_chunk *chunk, const bks_block *block, bks_access access,
                             bks_error *error) {
    if (!block->size)
        return BKS_OK;
    size_t page = bks_os_page_size();
    size_t first = bks_align_down(offset_of(chunk, block), page);
    size_t end = bks_align_up(offset_of(chunk, block) + block->size, page);
    return bks_os_protect(&chunk->pages, first, end - first, access, error);
}

bks_status bks_chunk_deliver(const bks_chunk *chunk, size_t zone, const bks_block *block,
                             bool is_live, bks_error *error) {
    if (!block->size)
        return BKS_OK;
    return (is_live ? bks_os_swap_private : bks_os_fill_private)(
        block->address, chunk->staging.base + offset_of(chunk, block), block->size,
        final_access[zone], error);
}
