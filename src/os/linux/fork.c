/* fork() shares shared memory, so without a copy each process would overwrite the other's code.
 * The copy is made before the fork: afterwards the parent would have to wait for the child. */
#include "os/fork.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "os/linux/views.h"

static _Atomic(void (*)(bks_fork_phase)) watcher;

static void before(void) { atomic_load (&watcher)(BKS_FORK_BEFORE); }
static void in_parent(void) { atomic_load (&watcher)(BKS_FORK_PARENT); }
static void in_child(void) { atomic_load (&watcher)(BKS_FORK_CHILD); }
static void install(void) { pthread_atfork(before, in_parent, in_child); }

void bks_os_watch_fork(void (*handler)(bks_fork_phase phase)) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    atomic_store(&watcher, handler);
    pthread_once(&once, install);
}

/* Another thread may be filling a reservation. The child will have neither that thread nor a use
 * for its bytes, but TSan would report a race on memcpy(). */
BKS_UNSANITIZED BKS_NOINLINE static void copy_words(uint64_t *to, const volatile uint64_t *from,
                                                    size_t count) {
    for (size_t i = 0; i < count; i++)
        to[i] = from[i];
}

static void **copy_ranges(const bks_pages *pages, const bks_shared_range *ranges, size_t count) {
    void **views = (void **)malloc(2 * sizeof *views);
    if (!views || !bks_map_twice(pages->shared_size, views)) {
        free((void *)views);
        return NULL;
    }
    for (size_t i = 0; i < count; i++)
        copy_words((uint64_t *)((uint8_t *)views[0] + ranges[i].offset),
                   (const uint64_t *)(pages->alias + ranges[i].offset),
                   ranges[i].size / sizeof(uint64_t));
    return views;
}

bool bks_os_unshare(bks_pages *pages, bks_fork_phase phase, const bks_shared_range *ranges,
                    size_t count) {
    size_t size = pages->shared_size;
    if (!size)
        return false;
    if (phase == BKS_FORK_BEFORE) {
        pages->handle = (void *)copy_ranges(pages, ranges, count);
        return false;
    }
    void **views = (void **)pages->handle;
    pages->handle = NULL;
    bool moved = false;
    if (phase == BKS_FORK_CHILD) {
        moved = views && bks_move_view(views[1], size, pages->base) &&
                bks_move_view(views[0], size, pages->alias);
        if (!moved) /* better to fault than to write to the parent's code */
            mprotect(pages->alias, size, PROT_NONE);
    } else if (views) {
        munmap(views[0], size);
        munmap(views[1], size);
    }
    free((void *)views);
    return moved;
}
