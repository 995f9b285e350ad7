/* Another thread may be throwing through a group while it changes, so a registered table is never
 * written. Each group has two. The spare one is changed and registered, then the other is
 * deregistered and brought up to date. */
#include "publish/linux/gcc_groups.h"

#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/map.h"
#include "jit/arena.h"
#include "publish/linux/gcc_objects.h"

enum { FIRST_CAPACITY = 8, MAX_PLACES = BKS_ARENA_GRAIN / 16 + 1 };

/* A vacant place points here, to an empty section. The index is that of the next vacant place.
 * Place 0 is always vacant. It has two choices, since libgcc ignores a request to deregister a
 * table whose first 32 bits are zero. */
static uint32_t empty_sections[MAX_PLACES];

typedef struct group {
    struct group *next_changed;
    uint64_t window;
    const void **block;      /* two tables of `capacity` places, each ending in NULL */
    const void **spare;      /* one of them */
    const void **registered; /* the other, or one in `old_block`, or NULL */
    const void **old_block;
    uint32_t capacity, length, live, vacant;
    uint32_t changed_from, changed_to; /* the places that differ; 0 and 0 if none do */
    bks_gcc_object *objects[BKS_MAX_RUNTIMES], *spare_objects[BKS_MAX_RUNTIMES];
} group;

static bks_map groups;
static group *changed;

static void destroy(group *g) {
    for (size_t i = 0; i < BKS_MAX_RUNTIMES; i++) {
        bks_gcc_object_give(g->objects[i]);
        bks_gcc_object_give(g->spare_objects[i]);
    }
    if (bks_map_remove(&groups, g->window) && !groups.count)
        bks_map_deinit(&groups, NULL);
    free((void *)g->old_block);
    free((void *)g->block);
    free(g);
}

static void set(group *g, uint32_t place, const void *frames) {
    if (!g->changed_to) {
        g->next_changed = changed;
        changed = g;
        g->changed_from = place;
    }
    g->changed_from = (uint32_t)bks_min(g->changed_from, place);
    g->changed_to = (uint32_t)bks_max(g->changed_to, place + 1);
    g->spare[place] = frames;
}

static bool grow(group *g) {
    uint32_t capacity = g->capacity + g->capacity / 8 + FIRST_CAPACITY;
    const void **block = (const void **)calloc(capacity, 2 * sizeof *block);
    if (!block)
        return false;
    for (size_t i = 0; i < 2 && g->length; i++)
        memcpy((void *)(block + i * capacity), (void *)g->spare, g->length * sizeof *block);
    if (g->old_block)
        free((void *)g->block);
    else
        g->old_block = g->block;
    g->block = g->spare = block;
    g->capacity = capacity;
    return true;
}

static group *create(uint64_t window) {
    group *g = calloc(1, sizeof *g);
    if (!g)
        return NULL;
    g->window = window;
    const bks_runtimes *runtimes = bks_find_runtimes();
    bool whole = grow(g);
    for (size_t i = 0; i < runtimes->count && whole; i++)
        if (runtimes->all[i].kind == BKS_RUNTIME_LIST)
            whole = (g->objects[i] = bks_gcc_object_take()) &&
                    (g->spare_objects[i] = bks_gcc_object_take());
    if (!whole || !bks_map_put(&groups, window, g)) {
        destroy(g);
        return NULL;
    }
    set(g, g->length++, &empty_sections[(uint32_t)bks_address(empty_sections) == 0]);
    return g;
}

uint32_t bks_gcc_groups_add(uint64_t window, const void *frames) {
    group *g = bks_map_get(&groups, window);
    if (!g && !(g = create(window)))
        return 0;
    uint32_t place = g->vacant;
    if (place)
        g->vacant = (uint32_t)((const uint32_t *)g->spare[place] - empty_sections);
    else if (g->length < MAX_PLACES && (g->length + 1 < g->capacity || grow(g)))
        place = g->length++;
    else
        return 0;
    set(g, place, frames);
    g->live++;
    return place;
}

void bks_gcc_groups_remove(uint64_t window, uint32_t place) {
    group *g = bks_map_get(&groups, window);
    set(g, place, &empty_sections[g->vacant]);
    g->vacant = place;
    g->live--;
}

static void exchange(group *g, const bks_runtime *runtime, size_t index) {
    bks_gcc_object *previous = g->objects[index];
    if (g->live)
        bks_gcc_object_register(runtime, (const void *)g->spare, g->spare_objects[index]);
    if (g->registered)
        (void)runtime->remove_object((const void *)g->registered);
    g->objects[index] = g->spare_objects[index];
    g->spare_objects[index] = bks_gcc_object_renew(previous);
}

static void publish_group(group *g) {
    const bks_runtimes *runtimes = bks_find_runtimes();
    for (size_t i = 0; i < runtimes->count; i++)
        if (runtimes->all[i].kind == BKS_RUNTIME_LIST)
            exchange(g, &runtimes->all[i], i);
    if (!g->live) {
        destroy(g);
        return;
    }
    free((void *)g->old_block);
    g->old_block = NULL;
    g->registered = g->spare;
    g->spare = g->spare == g->block ? g->block + g->capacity : g->block;
    memcpy((void *)(g->spare + g->changed_from), (void *)(g->registered + g->changed_from),
           (g->changed_to - g->changed_from) * sizeof *g->spare);
    g->changed_from = g->changed_to = 0;
}

void bks_gcc_groups_publish(void) {
    while (changed) {
        group *g = changed;
        changed = g->next_changed;
        publish_group(g);
    }
}

void bks_gcc_groups_trim(void) {
    if (groups.count)
        return;
    bks_map_deinit(&groups, NULL);
    bks_gcc_objects_release();
}
