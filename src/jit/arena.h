/* An arena hands out the memory of regions. The writers' lock is held for every call. */
#ifndef BKS_JIT_ARENA_H
#define BKS_JIT_ARENA_H

#include <backstair/jit.h>
#include <backstair/registry_format.h>

#include "os/fork.h"

enum {
    BKS_ARENA_UNIT = 16, /* no block starts between multiples of it */
    BKS_MAX_ALIGNMENT = 1 << 16,
    /* Code zones are made of aligned runs of this size, which hold nobody else's code. */
    BKS_ARENA_GRAIN = 1 << 18,
    /* With three such blocks, a region still lies within reach of a signed 32-bit offset. */
    BKS_MAX_BLOCK_SIZE = 1 << 29
};

typedef struct bks_arena bks_arena;

/* Each backing's struct begins with this one. Past `reserve`, only the addresses and sizes of a
 * region's blocks are given: a committed region no longer knows where it was written. */
struct bks_arena {
    /* The layout has been checked, has its alignments filled in and asks for some code. */
    bks_status (*reserve)(bks_arena *arena, const bks_layout *layout, bks_region *region,
                          bks_error *error);
    /* Makes the region runnable. `record` is what the registry is about to hold. */
    bks_status (*seal)(bks_arena *arena, const bks_region *region,
                       const bks_registry_region *record, bks_error *error);
    /* Undoes `seal` when a commit fails later on. */
    void (*unseal)(bks_arena *arena, const bks_region *region);
    /* Optional: after a commit, gives back the code past `size`. */
    void (*trim)(bks_arena *arena, const bks_region *region, size_t size);
    /* The blocks have their `write` if, and only if, the region was never committed. */
    void (*release)(bks_arena *arena, const bks_region *region);

    /* Make committed code writable at *write, and finish with it. Unless `patches_live` is set,
     * the pages cannot run in between. */
    bks_status (*open_code)(bks_arena *arena, void *address, size_t size, void **write,
                            bks_error *error);
    bks_status (*close_code)(bks_arena *arena, void *address, size_t size, bks_error *error);
    bool patches_live;

    void (*fork)(bks_arena *arena, bks_fork_phase phase); /* optional */
    void (*destroy)(bks_arena *arena);                    /* every region has been released */

    /* Optional, and the only calls without the lock. `load` comes before a commit's `seal`, for
     * regions that have not been checked yet. `after_unlock` follows each commit, with its regions,
     * and each retire. It returns false if one could not get its memory back after its commit had
     * failed. */
    bks_status (*load)(bks_arena *arena, const bks_region *region,
                       const bks_registry_region *record, bks_error *error);
    bool (*after_unlock)(bks_arena *arena, const bks_region *regions, size_t count);
    uint32_t needless; /* BKS_PUBLISH_* whose readers see its regions without being told */
};

/* BKS_BACKING_DUAL or BKS_BACKING_PAGES. Two of the BKS_PUBLISH_* flags in `publish` matter.
 *
 * GDB: Linux does not let a debugger set a breakpoint in shared memory, so a dual arena's two views
 * are private ones, and sealing copies from one to the other.
 *
 * JITDUMP: bks_arena_gap() bytes stay unused after each block of code, where perf pretends that the
 * unwind tables lie. Code zones are mapped whole: perf forgets what was in a mapping that grows. */
bks_status bks_arena_create(bks_backing backing, unsigned publish, bks_arena **arena,
                            bks_error *error);

static inline size_t bks_arena_gap(size_t code_size) {
    enum { LEAST = 256, PER_BYTE = 4, LARGEST_COUNTED = 1 << 22 };
    return LEAST + PER_BYTE * (code_size < LARGEST_COUNTED ? code_size : LARGEST_COUNTED);
}

#endif
