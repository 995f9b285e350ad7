/* The life of a JIT. */
#include "jit/jit.h"

#include <stdlib.h>
#include <string.h>

#include "jit/diagnostics.h"
#include "os/lock.h"
#include "os/unload.h"
#include "registry/writer.h"

static bks_jit *all_jits;
static bks_unload_hook *unload_hooks;

static void follow_fork(bks_fork_phase phase) {
    if (phase == BKS_FORK_CHILD)
        bks_registry_forget_readers();
    for (bks_jit *jit = all_jits; jit; jit = jit->next)
        if (jit->arena->fork)
            jit->arena->fork(jit->arena, phase);
    for (bks_jit *jit = all_jits; jit; jit = jit->next)
        for (size_t i = 0; i < jit->publisher_count; i++)
            if (jit->publishers[i].calls->fork)
                jit->publishers[i].calls->fork(jit->publishers[i].state, phase);
}

static void keep_memory(bks_arena *arena, const bks_region *region) { (void)arena, (void)region; }

void bks_jits_on_unload(bks_unload_hook *hook, void (*run)(bks_unload_hook *hook)) {
    *hook = (bks_unload_hook){unload_hooks, run};
    unload_hooks = hook;
}

/* What readers were given points into this copy. The code itself stays, in case it still runs. */
static void withdraw_everything(void) {
    bks_os_lock_writers();
    for (bks_jit *jit = all_jits; jit; jit = jit->next) {
        jit->arena->release = keep_memory;
        bks_jit_retire_all(jit);
    }
    for (bks_unload_hook *hook = unload_hooks; hook; hook = hook->next)
        hook->run(hook);
    bks_registry_close();
    bks_os_unlock_writers();
}

bks_status bks_jits_prepare(bks_error *error) {
    bks_os_watch_fork(follow_fork);
    bks_os_watch_unload(withdraw_everything);
    return bks_registry_open(error);
}

static void dismantle(bks_jit *jit) {
    for (size_t i = jit->publisher_count; i-- > 0;)
        if (jit->publishers[i].calls->close)
            jit->publishers[i].calls->close(jit->publishers[i].state);
    jit->arena->destroy(jit->arena);
    free(jit);
}

static bks_status open_publishers(bks_jit *jit, const bks_publisher *const *publishers,
                                  size_t count, bks_error *error) {
    if (count > BKS_MAX_PUBLISHERS)
        return bks_fail(error, BKS_ERROR_LIMIT, "too many publishers");
    for (size_t i = 0; i < count; i++) {
        bks_open_publisher *publisher = &jit->publishers[i];
        publisher->calls = publishers[i];
        if (publisher->calls->open)
            BKS_TRY(publisher->calls->open(&jit->options, &publisher->state, error));
        publisher->slot = publisher->calls->has_slot ? ++jit->slot_count : 0;
        jit->publisher_count++;
    }
    return BKS_OK;
}

bks_status bks_jit_assemble(const bks_jit_options *options, bks_arena *arena,
                            const bks_publisher *const *publishers, size_t count, bks_jit **jit,
                            bks_error *error) {
    size_t directory_size = options->directory ? strlen(options->directory) + 1 : 0;
    bks_jit *made = calloc(1, sizeof *made + directory_size);
    if (!made) {
        arena->destroy(arena);
        return bks_fail_no_memory(error);
    }
    made->arena = arena;
    made->options = *options;
    if (options->directory)
        made->options.directory = memcpy(made + 1, options->directory, directory_size);
    bks_status status = bks_jits_prepare(error);
    if (status == BKS_OK)
        status = open_publishers(made, publishers, count, error);

    bks_os_lock_writers();
    if (status == BKS_OK) {
        made->next = all_jits;
        if (all_jits)
            all_jits->previous = made;
        *jit = all_jits = made;
    } else {
        dismantle(made);
    }
    bks_os_unlock_writers();
    return status;
}

void bks_jit_destroy(bks_jit *jit) {
    if (!jit)
        return;
    const bks_jit_options options = jit->options;
    bks_os_lock_writers();
    bks_jit_retire_all(jit);
    bks_os_unlock_writers();
    (void)bks_jit_after_unlock(jit, NULL, 0);
    bks_os_lock_writers();
    *(jit->previous ? &jit->previous->next : &all_jits) = jit->next;
    if (jit->next)
        jit->next->previous = jit->previous;
    dismantle(jit);
    bks_os_unlock_writers();
    bks_diagnostics_close(&options);
}
