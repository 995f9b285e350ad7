/* One reservation, in three zones: [ code | read-only data | writable data ].
 *
 * A region takes its blocks from the zones of one chunk, so they lie in order and close together,
 * and neighbours share a protection and with it a mapping. */
#ifndef BKS_JIT_CHUNK_H
#define BKS_JIT_CHUNK_H

#include "jit/arena.h"
#include "jit/vacancy.h"

enum { BKS_ZONE_CODE, BKS_ZONE_RODATA, BKS_ZONE_DATA, BKS_ZONE_COUNT };

typedef struct bks_zone {
    size_t offset, size; /* within the reservation */
    size_t provided;     /* how much of it bks_os_provide() has been called for */
    bks_vacancy space;
} bks_zone;

typedef enum bks_views {
    BKS_VIEWS_ONE,    /* its protection changes */
    BKS_VIEWS_SHARED, /* code and read-only data are written through an alias */
    BKS_VIEWS_STAGED  /* they are written elsewhere, and copied */
} bks_views;

typedef struct bks_chunk {
    struct bks_chunk *next;                  /* of its arena */
    struct bks_chunk *next_anywhere, **link; /* of all arenas */
    bks_pages pages, staging;
    bks_views views;
    struct bks_sharing *sharing; /* see sharing.h */
    size_t unit;
    size_t regions;
    bool provides_all_code;
    bks_zone zones[BKS_ZONE_COUNT];
} bks_chunk;

/* Sizes are powers of two, of at least 64 units and BKS_ARENA_GRAIN. A chunk with two views has its
 * final protection from the start. */
bks_status bks_chunk_create(const size_t sizes[BKS_ZONE_COUNT], size_t unit, bks_views views,
                            bks_chunk **chunk, bks_error *error);
void bks_chunk_destroy(bks_chunk *chunk);

/* Whether any chunk of any arena holds part of the range. */
bool bks_chunks_hold(uint64_t start, uint64_t end);

/* Gives BKS_END if the chunk has no room. */
bks_status bks_chunk_take(bks_chunk *chunk, const bks_layout *layout, bks_region *region,
                          bks_error *error);

/* Says whether the owner of a region may write to it from now on. It may once it is taken. */
void bks_chunk_set_writing(bks_chunk *chunk, const bks_region *region, bool is_writing);

/* Fails if what the owner has written to a region was lost in a fork. */
bks_status bks_chunk_check_written(bks_chunk *chunk, const bks_region *region, bks_error *error);

/* Where committed code can be written, until the lock is let go. */
bks_status bks_chunk_open_code(bks_chunk *chunk, const bks_block *code, void **write,
                               bks_error *error);

/* These two take offsets in the reservation. The first makes a zone usable up to `end`. */
bks_status bks_chunk_provide(bks_chunk *chunk, size_t zone, size_t end, bks_error *error);
bool bks_chunk_is_vacant(const bks_chunk *chunk, size_t offset, size_t size);

/* Gives back what lies past the first `keep` bytes of a block. */
void bks_chunk_give(bks_chunk *chunk, size_t zone, const bks_block *block, size_t keep);

/* Protects the pages that hold a block. */
bks_status bks_chunk_protect(const bks_chunk *chunk, const bks_block *block, bks_access access,
                             bks_error *error);

/* In a staged chunk: copies a block to where it runs. If it `is_live`, threads may be inside it. */
bks_status bks_chunk_deliver(const bks_chunk *chunk, size_t zone, const bks_block *block,
                             bool is_live, bks_error *error);

#endif
