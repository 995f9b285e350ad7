/* Blocks are small and of few sizes, so a pool is a rising mark and a free list per power of 2. */
#include "os/windows/nearby.h"

#include <stdlib.h>

#include "os/windows/win32.h"

enum { GRANULE = 1 << 16, USUAL_POOL_SIZE = 1 << 22, SMALLEST_CLASS = 3, CLASS_COUNT = 32 };

#define REACH (BKS_BIT(32) - 2 * (uint64_t)GRANULE)

typedef struct pool {
    struct pool *next;
    uint64_t code; /* where the code that owns this annex begins, or 0 in a pool of our own */
    uint64_t start, end;
    uint64_t used, committed; /* addresses */
    size_t blocks;
    void *free_lists[CLASS_COUNT];
} pool;

static SRWLOCK lock = SRWLOCK_INIT;
static pool *pools;

static pool *add_pool(uint64_t code, uint64_t start, size_t size) {
    pool *made = malloc(sizeof *made);
    if (made) {
        *made = (pool){pools, code, start, start + size, start, start, 0, {NULL}};
        pools = made;
    }
    return made;
}

static pool **link_to(const void *address) {
    pool **link = &pools;
    while (*link && bks_address(address) - (*link)->start >= (*link)->end - (*link)->start)
        link = &(*link)->next;
    return link;
}

static void drop_pool(pool **link) {
    pool *doomed = *link;
    if (!doomed)
        return;
    *link = doomed->next;
    if (!doomed->code)
        VirtualFree(bks_pointer(doomed->start), 0, MEM_RELEASE);
    free(doomed);
}

bool bks_nearby_add_annex(const void *code, void *annex, size_t annex_size) {
    AcquireSRWLockExclusive(&lock);
    bool added = add_pool(bks_address(code), bks_address(annex), annex_size) != NULL;
    ReleaseSRWLockExclusive(&lock);
    return added;
}

void bks_nearby_remove_annex(const void *annex) {
    AcquireSRWLockExclusive(&lock);
    drop_pool(link_to(annex));
    ReleaseSRWLockExclusive(&lock);
}

static unsigned class_of(size_t size) {
    return size <= BKS_BIT(SMALLEST_CLASS) ? SMALLEST_CLASS : bks_highest_bit(size - 1) + 1;
}

static void *take_from(pool *from, unsigned size_class) {
    void *block = from->free_lists[size_class];
    if (block) {
        from->free_lists[size_class] = *(void **)block;
    } else {
        uint64_t used = from->used + BKS_BIT(size_class);
        if (used > from->end)
            return NULL;
        if (used > from->committed) {
            uint64_t committed = bks_min(bks_align_up(used, GRANULE), from->end);
            if (!VirtualAlloc(bks_pointer(from->committed), committed - from->committed, MEM_COMMIT,
                              PAGE_READWRITE))
                return NULL;
            from->committed = committed;
        }
        block = bks_pointer(from->used);
        from->used = used;
    }
    from->blocks++;
    return block;
}

/* Reserves at least `least` bytes in the first gap of [low, high) that has room. */
static pool *reserve_between(uint64_t low, uint64_t high, size_t least) {
    MEMORY_BASIC_INFORMATION area;
    for (uint64_t at = bks_align_up(bks_max(low, 1), GRANULE);
         at + least <= high && VirtualQuery(bks_pointer(at), &area, sizeof area);
         at = bks_align_up(at + area.RegionSize, GRANULE)) {
        size_t size = bks_min(bks_min(area.RegionSize, high - at), bks_max(least, USUAL_POOL_SIZE));
        if (area.State != MEM_FREE || size < least ||
            !VirtualAlloc(bks_pointer(at), size, MEM_RESERVE, PAGE_NOACCESS))
            continue;
        pool *made = add_pool(0, at, size);
        if (!made)
            VirtualFree(bks_pointer(at), 0, MEM_RELEASE);
        return made;
    }
    return NULL;
}

static void *take(uint64_t start, uint64_t end, unsigned size_class) {
    uint64_t low = end > REACH ? end - REACH : 0;
    uint64_t high = start + REACH;
    void *block = NULL;
    for (pool *p = pools; p && !block; p = p->next)
        if (p->code && p->code <= start && end <= p->start)
            block = take_from(p, size_class);
    for (pool *p = pools; p && !block; p = p->next)
        if (!p->code && low <= p->start && p->end <= high)
            block = take_from(p, size_class);
    if (block)
        return block;
    /* Far from the code first: its owner may want the space beside it for more. */
    size_t least = bks_align_up(BKS_BIT(size_class), GRANULE);
    pool *fresh = reserve_between(start + REACH / 2, high, least);
    if (!fresh)
        fresh = reserve_between(low, high, least);
    if (fresh && !(block = take_from(fresh, size_class)))
        drop_pool(&pools);
    return block;
}

bks_status bks_nearby_take(uint64_t start, uint64_t end, size_t size, void **block,
                           bks_error *error) {
    unsigned size_class = class_of(size);
    AcquireSRWLockExclusive(&lock);
    *block = size_class < CLASS_COUNT ? take(start, end, size_class) : NULL;
    ReleaseSRWLockExclusive(&lock);
    if (*block)
        return BKS_OK;
    return bks_fail(error, BKS_ERROR_NO_MEMORY,
                    "no memory for unwind info is free within 4 GiB of the code at 0x%" PRIx64,
                    start);
}

void bks_nearby_give(void *block, size_t size) {
    AcquireSRWLockExclusive(&lock);
    pool **link = link_to(block);
    pool *home = *link;
    if (home) {
        *(void **)block = home->free_lists[class_of(size)];
        home->free_lists[class_of(size)] = block;
        if (--home->blocks == 0 && !home->code)
            drop_pool(link);
    }
    ReleaseSRWLockExclusive(&lock);
}
