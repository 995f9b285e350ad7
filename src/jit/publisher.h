/* A publisher mirrors a JIT's regions to one outside reader. It sees them as registry records (see
 * registry/record.h), which stay in place until `remove` has been followed by `finish`.
 *
 * A commit calls `add` for each region, then `flush`, then `finish`. If anything fails it calls
 * `remove` for each region that was added, and then `finish`. A retire calls `remove` for each
 * region and then `finish`. Whatever cannot be taken back, such as a line in a file, belongs in
 * `finish`. The writers' lock is held for every call but `open`. All but `add` are optional. */
#ifndef BKS_JIT_PUBLISHER_H
#define BKS_JIT_PUBLISHER_H

#include <backstair/jit.h>
#include <backstair/registry_format.h>

#include "os/fork.h"

typedef struct bks_publisher {
    /* Whether it wants a word of its own with each region. If not, `slot` is NULL. */
    bool has_slot;
    uint32_t flag; /* its BKS_PUBLISH_*, or 0 if every region must reach it */
    /* Whether someone else has told its reader of the code at `address`. It needs no lock. */
    bool (*is_known)(uint64_t address);
    /* `options` lives as long as the JIT. */
    bks_status (*open)(const bks_jit_options *options, void **state, bks_error *error);
    void (*close)(void *state);
    bks_status (*add)(void *state, const bks_registry_region *record, void **slot,
                      bks_error *error);
    bks_status (*flush)(void *state, bks_error *error);
    void (*remove)(void *state, const bks_registry_region *record, void **slot);
    void (*finish)(void *state);
    void (*fork)(void *state, bks_fork_phase phase);
} bks_publisher;

/* Something to give back if this copy of the library is unloaded. */
typedef struct bks_unload_hook {
    struct bks_unload_hook *next;
    void (*run)(struct bks_unload_hook *hook);
} bks_unload_hook;

/* Call it once for a static `hook`, under the writers' lock. `run` is called under it too, once all
 * regions are withdrawn. */
void bks_jits_on_unload(bks_unload_hook *hook, void (*run)(bks_unload_hook *hook));

/* Queues a message for the user's diagnostic callback, if there is one. */
void bks_diagnose(const bks_jit_options *options, const char *format, ...) BKS_PRINTF(2, 3);

#endif
