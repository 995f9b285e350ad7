#include "jit/chunk.h"

#include <stdlib.h>

#include "base/arithmetic.h"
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
    if (chunk->staging.base)
        bks_os_release(&chunk->staging);
    bks_os_release(&chunk->pages);
    free(chunk);
}

/* A call that clang's -fsanitize=function checks reads the 8 bytes before its target. */
static bks_status open_preceding_page(const bks_chunk *chunk, bks_error *error) {
    size_t page = bks_os_page_size();
    size_t offset = chunk->zones[BKS_ZONE_CODE].offset - page;
    BKS_TRY(bks_os_provide(&chunk->pages, offset, page, error));
    return bks_os_protect(&chunk->pages, offset, page, BKS_ACCESS_READ, error);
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
    if (status != BKS_OK) {
        bks_chunk_destroy(made);
        return status;
    }
    made->write = views == BKS_VIEWS_STAGED ? made->staging.base : pages.alias;
    *chunk = made;
    return BKS_OK;
}

static size_t units_in(const bks_chunk *chunk, size_t size) {
    return (size + chunk->unit - 1) / chunk->unit;
}

/* Growing by a quarter keeps system calls rare, and leaves what is unused out of cores. */
static bks_status provide(bks_chunk *chunk, size_t index, size_t end, bks_error *error) {
    bks_zone *zone = &chunk->zones[index];
    if (end <= zone->provided)
        return BKS_OK;
    if (index == BKS_ZONE_CODE && chunk->provides_all_code)
        end = zone->size;
    size_t size = bks_min(bks_align_up(end + end / 4, STRIDE), zone->size) - zone->provided;
    size_t offset = zone->offset + zone->provided;
    BKS_TRY(bks_os_provide(&chunk->pages, offset, size, error));
    if (offset < chunk->staging.size)
        BKS_TRY(bks_os_protect(&chunk->staging, offset, size, BKS_ACCESS_WRITE, error));
    bks_access access = chunk->write ? final_access[index] : BKS_ACCESS_WRITE;
    BKS_TRY(bks_os_protect(&chunk->pages, offset, size, access, error));
    zone->provided += size;
    return BKS_OK;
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
        BKS_TRY(provide(chunk, i, starts[i] * chunk->unit + sizes[i], error));

    const bks_pages *pages = &chunk->pages;
    for (size_t i = 0; i < BKS_ZONE_COUNT; i++) {
        bks_vacancy_mark(&chunk->zones[i].space, starts[i], units_in(chunk, sizes[i]), true);
        size_t offset = chunk->zones[i].offset + starts[i] * chunk->unit;
        uint8_t *write = chunk->write && i != BKS_ZONE_DATA ? chunk->write : pages->base;
        *blocks[i] = (bks_block){pages->base + offset, write + offset, sizes[i]};
    }
    chunk->regions++;
    return BKS_OK;
}

static size_t offset_of(const bks_chunk *chunk, const bks_block *block) {
    return (size_t)((uint8_t *)block->address - chunk->pages.base);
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
    return (is_live ? bks_os_swap_private
                    : bks_os_fill_private)(block->address, chunk->write + offset_of(chunk, block),
                                           block->size, final_access[zone], error);
}

void bks_chunk_fork(bks_chunk *chunk, bks_fork_phase phase) {
    bks_shared_range ranges[BKS_ZONE_DATA];
    for (size_t i = 0; i < BKS_COUNT(ranges); i++)
        ranges[i] = (bks_shared_range){chunk->zones[i].offset,
                                       bks_vacancy_extent(&chunk->zones[i].space) * chunk->unit};
    if (!bks_os_unshare(&chunk->pages, phase, ranges, BKS_COUNT(ranges)))
        return;
    (void)bks_os_protect(&chunk->pages, 0, chunk->pages.shared_size, BKS_ACCESS_NONE, NULL);
    for (size_t i = 0; i < BKS_COUNT(ranges); i++)
        (void)bks_os_protect(&chunk->pages, chunk->zones[i].offset, chunk->zones[i].provided,
                             final_access[i], NULL);
    (void)open_preceding_page(chunk, NULL);
    bks_os_flush_code(chunk->pages.base + ranges[BKS_ZONE_CODE].offset, ranges[BKS_ZONE_CODE].size);
}
