/* Blocks are small and of few sizes, so a pool is a rising mark and a free list per power of 2.
 * Thunks take a page each from its other end, so that none is written while it can run. */
#include "os/windows/nearby.h"

#include <stdlib.h>

#include "os/windows/win32.h"

enum {
    PAGE = 4096,
    GRANULE = 1 << 16,
    USUAL_POOL_SIZE = 1 << 22,
    SMALLEST_CLASS = 3,
    CLASS_COUNT = 32
};

#define REACH (BKS_BIT(32) - 2 * (uint64_t)GRANULE)

typedef struct pool {
    struct pool *next;
    uint64_t code; /* where the code that owns this annex begins, or 0 in a pool of our own */
    uint64_t start, end;
    uint64_t used, committed, thunks; /* addresses */
    size_t blocks;
    void *free_lists[CLASS_COUNT];
} pool;

static SRWLOCK lock = SRWLOCK_INIT;
static pool *pools;

static pool *add_pool(uint64_t code, uint64_t start, size_t size) {
    pool *made = malloc(sizeof *made);
    if (made) {
        *made = (pool){pools, code, start, start + size, start, start, start + size, 0, {NULL}};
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
        if (used > from->thunks - PAGE) /* keeps room for a thunk */
            return NULL;
        if (used > from->committed) {
            uint64_t committed = bks_min(bks_align_up(used, GRANULE), from->thunks - PAGE);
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

static void *take_between(uint64_t low, uint64_t high, unsigned size_class) {
    void *block = NULL;
    for (pool *p = pools; p && !block; p = p->next)
        if (!p->code && low <= p->start && p->end <= high)
            block = take_from(p, size_class);
    if (block)
        return block;
    /* The middle first: the code's owner may want the space beside it, and more code that it puts
     * on either side can then share the pool. */
    size_t least = bks_align_up(BKS_BIT(size_class) + PAGE, GRANULE);
    pool *fresh = reserve_between(low + (high - low) / 2, high, least);
    if (!fresh)
        fresh = reserve_between(low, high, least);
    if (fresh && !(block = take_from(fresh, size_class)))
        drop_pool(&pools);
    return block;
}

static void *take(uint64_t start, uint64_t end, unsigned size_class) {
    void *block = NULL;
    for (pool *p = pools; p && !block; p = p->next)
        if (p->code && p->code <= start && end <= p->start)
            block = take_from(p, size_class);
    if (!block)
        block = take_between(end, start + REACH, size_class);
    return block ? block : take_between(end > REACH ? end - REACH : 0, start, size_class);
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

/* jmp *2(%rip); two bytes of int3; the target */
typedef struct thunk {
    uint8_t code[8];
    uint64_t target;
} thunk;

static thunk *find_thunk(pool *home, uint64_t target) {
    for (uint64_t at = home->thunks; at < home->end; at += PAGE)
        if (((const thunk *)bks_pointer(at))->target == target)
            return bks_pointer(at);
    if (home->thunks - home->committed < PAGE)
        return NULL;
    thunk *made = VirtualAlloc(bks_pointer(home->thunks - PAGE), PAGE, MEM_COMMIT, PAGE_READWRITE);
    if (!made)
        return NULL;
    *made = (thunk){{0xff, 0x25, 2, 0, 0, 0, 0xcc, 0xcc}, target};
    DWORD old;
    if (!VirtualProtect(made, PAGE, PAGE_EXECUTE_READ, &old))
        return NULL;
    FlushInstructionCache(GetCurrentProcess(), made, sizeof *made);
    home->thunks -= PAGE;
    return made;
}

void *bks_nearby_thunk(const void *block, uint64_t target) {
    AcquireSRWLockExclusive(&lock);
    pool *home = *link_to(block);
    void *found = home ? find_thunk(home, target) : NULL;
    ReleaseSRWLockExclusive(&lock);
    return found;
}
