/* fork() does not copy shared memory, so this file does, a grain at a time and only on a write.
 *
 * Each grain is a shared object of its own. A fork freezes it for parent and child alike. Whichever
 * next has to change it copies it, and moves the copy under both views while threads run on. The
 * kernel frees the original when the last process has let go.
 *
 *     ABSENT --open--> OWN --fork--> FROZEN --open: copy--> OWN
 *
 * A grain that holds a reservation cannot be frozen, since its owner writes without telling us. The
 * parent keeps it, and the child gets a copy that is made before the fork. If there is no memory
 * for that, the grain is frozen all the same and the child's reservations in it are lost.
 *
 * A child never has its parent's writable view: the kernel leaves that out of one that runs no
 * handlers, as after _Fork(), and clears a page by which it knows itself. */
#include "jit/sharing.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/arithmetic.h"
#include "os/linux/views.h"

enum { GRAIN = BKS_ARENA_GRAIN, WRITABLE = PROT_READ | PROT_WRITE };

typedef enum grain_state { ABSENT, OWN, FROZEN } grain_state;

typedef struct grain {
    grain_state state;
    bool has_lost_reservations;
    size_t writers;
    bks_view_pair for_child; /* during a fork */
} grain;

typedef struct bks_sharing {
    bks_pages witness; /* its first byte is 0 in a child */
    size_t count;
    grain grains[];
} bks_sharing;

static size_t offset_of(const bks_chunk *chunk, const grain *g) {
    return chunk->zones[BKS_ZONE_CODE].offset + (size_t)(g - chunk->sharing->grains) * GRAIN;
}

static grain *grain_at(const bks_chunk *chunk, size_t offset) {
    return &chunk->sharing->grains[(offset - chunk->zones[BKS_ZONE_CODE].offset) / GRAIN];
}

#define EACH_GRAIN_IN(g, chunk, offset, size)                                                      \
    for (grain * (g) = grain_at(chunk, offset);                                                    \
         (size) && (g) <= grain_at(chunk, (offset) + (size) - 1); (g)++)
#define EACH_GRAIN(g, chunk)                                                                       \
    for (grain * (g) = (chunk)->sharing->grains;                                                   \
         (g) < (chunk)->sharing->grains + (chunk)->sharing->count; (g)++)

static int protection_of(const bks_chunk *chunk, const grain *g) {
    bool is_code = offset_of(chunk, g) < chunk->zones[BKS_ZONE_RODATA].offset;
    return bks_protection_for(is_code ? BKS_ACCESS_EXECUTE : BKS_ACCESS_READ);
}

static void hide_alias(const bks_chunk *chunk, bool is_hidden) {
    if (chunk->pages.alias)
        (void)madvise(chunk->pages.alias, chunk->pages.shared_size,
                      is_hidden ? MADV_DONTFORK : MADV_DOFORK);
}

bks_status bks_sharing_init(bks_chunk *chunk, bks_error *error) {
    size_t count = (chunk->zones[BKS_ZONE_CODE].size + chunk->zones[BKS_ZONE_RODATA].size) / GRAIN;
    bks_sharing *sharing = calloc(1, sizeof *sharing + count * sizeof(grain));
    if (!sharing)
        return bks_fail_no_memory(error);
    sharing->count = count;
    chunk->sharing = sharing;
    bks_pages witness;
    BKS_TRY(bks_os_reserve(bks_os_page_size(), 0, &witness, error));
    bks_status status = bks_os_protect(&witness, 0, witness.size, BKS_ACCESS_WRITE, error);
    if (status != BKS_OK) {
        bks_os_release(&witness);
        return status;
    }
    (void)madvise(witness.base, witness.size, MADV_WIPEONFORK);
    *witness.base = 1;
    sharing->witness = witness;
    hide_alias(chunk, true);
    return BKS_OK;
}

static void freeze(grain *g) {
    if (g->state == OWN)
        g->state = FROZEN;
}

/* In a child that ran no handlers, the alias's addresses may be anybody's by now. */
static void notice_silent_fork(bks_chunk *chunk) {
    uint8_t *witness = chunk->sharing->witness.base;
    if (!witness || *witness)
        return;
    *witness = 1;
    chunk->pages.alias = NULL;
    EACH_GRAIN (g, chunk) {
        freeze(g);
        g->has_lost_reservations = g->writers != 0;
    }
}

void bks_sharing_deinit(bks_chunk *chunk) {
    if (!chunk->sharing)
        return;
    notice_silent_fork(chunk);
    if (chunk->sharing->witness.base)
        bks_os_release(&chunk->sharing->witness);
    free(chunk->sharing);
}

/* Another thread may be filling a reservation. The child will have neither that thread nor a use
 * for its bytes, but TSan would report a race on memcpy(). */
BKS_UNSANITIZED BKS_NOINLINE static void copy_words(uint64_t *to, const volatile uint64_t *from,
                                                    size_t size) {
    for (size_t i = 0; i < size / sizeof *to; i++)
        to[i] = from[i];
}

/* Reading a vacant page would bring it back into memory. */
static bool copy_grain(const bks_chunk *chunk, const grain *g, bks_view_pair *copy) {
    if (!bks_map_twice(NULL, GRAIN, protection_of(chunk, g), copy))
        return false;
    size_t page = bks_os_page_size();
    size_t offset = offset_of(chunk, g);
    for (size_t at = 0; at < GRAIN; at += page)
        if (!bks_chunk_is_vacant(chunk, offset + at, page))
            copy_words((uint64_t *)(copy->write + at),
                       (const uint64_t *)(chunk->pages.base + offset + at), page);
    bks_os_flush_code(copy->run, GRAIN);
    return true;
}

/* Both consume their view. */
static bool place(uint8_t *view, uint8_t *at) {
    if (bks_move_view(view, GRAIN, at))
        return true;
    int cause = errno;
    munmap(view, GRAIN);
    errno = cause;
    return false;
}

static bool place_alias(const bks_chunk *chunk, grain *g, uint8_t *view) {
    (void)madvise(view, GRAIN, MADV_DONTFORK);
    if (!place(view, chunk->pages.alias + offset_of(chunk, g)))
        return false;
    g->state = OWN;
    return true;
}

/* A new grain is mapped where it runs, because perf does not hear of a move. */
static bool make_own(const bks_chunk *chunk, grain *g) {
    uint8_t *run = chunk->pages.base + offset_of(chunk, g);
    bks_view_pair views;
    if (g->state == ABSENT)
        return bks_map_twice(run, GRAIN, protection_of(chunk, g), &views) &&
               place_alias(chunk, g, views.write);
    if (!copy_grain(chunk, g, &views))
        return false;
    if (place(views.run, run))
        return place_alias(chunk, g, views.write);
    munmap(views.write, GRAIN);
    return false;
}

static bks_status restore_alias(bks_chunk *chunk, bks_error *error) {
    notice_silent_fork(chunk);
    if (chunk->pages.alias)
        return BKS_OK;
    bks_pages alias;
    BKS_TRY(bks_os_reserve(chunk->pages.shared_size, 0, &alias, error));
    chunk->pages.alias = alias.base;
    hide_alias(chunk, true);
    return BKS_OK;
}

bks_status bks_sharing_open(bks_chunk *chunk, size_t zone, size_t offset, size_t size,
                            bks_error *error) {
    (void)zone;
    BKS_TRY(restore_alias(chunk, error));
    EACH_GRAIN_IN (g, chunk, offset, size) {
        if (g->state == OWN)
            continue;
        if (g->writers)
            return BKS_END;
        if (!make_own(chunk, g))
            return bks_fail_errno(error, errno, "cannot map %d bytes twice", GRAIN);
    }
    return BKS_OK;
}

void bks_sharing_count_writer(bks_chunk *chunk, size_t offset, size_t size, bool is_writing) {
    EACH_GRAIN_IN (g, chunk, offset, size) {
        g->writers = is_writing ? g->writers + 1 : g->writers - 1;
        g->has_lost_reservations &= g->writers != 0;
    }
}

bks_status bks_sharing_check(bks_chunk *chunk, size_t offset, size_t size, bks_error *error) {
    notice_silent_fork(chunk);
    EACH_GRAIN_IN (g, chunk, offset, size)
        if (g->has_lost_reservations)
            return bks_fail(
                error, BKS_ERROR_NO_MEMORY,
                "the region was reserved before a fork that ran no handlers, or was out "
                "of memory; retire it, and reserve another");
    return BKS_OK;
}

/* A frozen grain can only be let go of whole, so a nearly empty one is exchanged for a copy. */
static void thin_out(bks_chunk *chunk, grain *g) {
    enum { PARTS = 4, PART = GRAIN / PARTS };
    size_t offset = offset_of(chunk, g);
    size_t used = 0;
    for (size_t at = offset; at < offset + GRAIN; at += PART)
        used += !bks_chunk_is_vacant(chunk, at, PART);
    if (used == 1)
        (void)make_own(chunk, g);
    else if (!used && bks_map_zeros(chunk->pages.base + offset, GRAIN, PROT_READ))
        g->state = ABSENT;
    if (g->state == ABSENT && bks_map_zeros(chunk->pages.alias + offset, GRAIN, PROT_NONE))
        (void)madvise(chunk->pages.alias + offset, GRAIN, MADV_DONTFORK);
}

void bks_sharing_discard(bks_chunk *chunk, size_t offset, size_t size) {
    if (restore_alias(chunk, NULL) != BKS_OK)
        return;
    EACH_GRAIN_IN (g, chunk, offset, size) {
        size_t first = bks_max(offset, offset_of(chunk, g));
        size_t end = bks_min(offset + size, offset_of(chunk, g) + GRAIN);
        if (g->state == OWN)
            bks_os_discard(&chunk->pages, first, end - first);
        else if (g->state == FROZEN && !g->writers)
            thin_out(chunk, g);
    }
}

static void prepare_grain(const bks_chunk *chunk, grain *g) {
    bks_view_pair copy;
    if (g->writers && !g->has_lost_reservations && copy_grain(chunk, g, &copy))
        g->for_child = copy;
    else
        freeze(g);
}

static void resume_grain(grain *g) {
    if (g->for_child.run) {
        munmap(g->for_child.run, GRAIN);
        munmap(g->for_child.write, GRAIN);
    }
    g->for_child = (bks_view_pair){0};
}

static void inherit_grain(const bks_chunk *chunk, grain *g) {
    const bks_view_pair copy = g->for_child;
    uint8_t *run = chunk->pages.base + offset_of(chunk, g);
    g->for_child = (bks_view_pair){0};
    freeze(g);
    if (copy.run && !place(copy.run, run)) {
        /* The parent will go on changing it, and a fault is better than its code. */
        (void)mprotect(run, GRAIN, PROT_NONE);
        g->state = ABSENT;
        g->writers++;
    } else if (copy.run && place_alias(chunk, g, copy.write)) {
        return;
    }
    g->has_lost_reservations = g->writers != 0;
    if (g->writers && chunk->pages.alias) /* their owners may still write to them */
        (void)bks_map_zeros(chunk->pages.alias + offset_of(chunk, g), GRAIN, WRITABLE);
}

/* perf looks a mapping's names up under the process that last announced it, as any change of
 * protection does. This change never takes away the right to execute. */
static void announce_code(const bks_chunk *chunk) {
    const grain *end = grain_at(chunk, chunk->zones[BKS_ZONE_RODATA].offset);
    for (const grain *g = chunk->sharing->grains; g < end; g++) {
        uint8_t *start = chunk->pages.base + offset_of(chunk, g);
        size_t size = 0;
        for (; g < end && g->state != ABSENT; g++)
            size += GRAIN;
        if (size && mprotect(start, size, PROT_EXEC) == 0)
            (void)mprotect(start, size, PROT_READ | PROT_EXEC);
    }
}

static void inherit(bks_chunk *chunk) {
    uint8_t *alias = chunk->pages.alias;
    *chunk->sharing->witness.base = 1;
    if (alias && !bks_map_zeros(alias, chunk->pages.shared_size, PROT_NONE))
        (void)mprotect(alias, chunk->pages.shared_size, PROT_NONE);
    EACH_GRAIN (g, chunk)
        inherit_grain(chunk, g);
    announce_code(chunk);
}

/* Through a fork with handlers the alias stays mapped, so that the child keeps its addresses. */
void bks_sharing_fork(bks_chunk *chunk, bks_fork_phase phase) {
    switch (phase) {
    case BKS_FORK_BEFORE:
        notice_silent_fork(chunk);
        EACH_GRAIN (g, chunk)
            prepare_grain(chunk, g);
        break;
    case BKS_FORK_PARENT:
        EACH_GRAIN (g, chunk)
            resume_grain(g);
        break;
    case BKS_FORK_CHILD:
        inherit(chunk);
        break;
    }
    hide_alias(chunk, phase != BKS_FORK_BEFORE);
}
