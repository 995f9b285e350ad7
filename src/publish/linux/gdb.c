/* Publishes to gdb and lldb. Their work grows with the square of the number of entries, so small
 * regions share one, which is rewritten whenever a member comes or goes. */
#include <stdlib.h>

#include "image/elf/elf.h"
#include "publish/debug_image.h"
#include "publish/linux/gdb_list.h"
#include "publish/publishers.h"
#include "registry/record.h"

enum { MAX_MEMBERS = 128, MAX_GROUP_BYTES = 1 << 16 };

typedef struct group {
    struct group *next_changed;
    struct group *next_vacant, **vacant_link; /* the link is NULL while the group is full */
    bks_gdb_entry *shown, *prepared;
    bool changed, is_object;
    size_t count, bytes;
    uint64_t ids, shown_ids;              /* sums, which differ once a member has come or gone */
    const bks_registry_region *members[]; /* by address */
} group;

/* All JITs share these. */
static group *changed, *vacant;

static bks_span object_of(const bks_registry_region *record) {
    bks_span object = bks_record_item(bks_record_span(record), BKS_ITEM_OBJECT);
    return bks_is_elf(object) ? object : (bks_span){NULL, 0};
}

static void set_vacant(group *g, bool is_vacant) {
    if (is_vacant && !g->vacant_link) {
        g->next_vacant = vacant;
        if (vacant)
            vacant->vacant_link = &g->next_vacant;
        g->vacant_link = &vacant;
        vacant = g;
    } else if (!is_vacant && g->vacant_link) {
        *g->vacant_link = g->next_vacant;
        if (g->next_vacant)
            g->next_vacant->vacant_link = g->vacant_link;
        g->vacant_link = NULL;
    }
}

static void mark_changed(group *g) {
    if (!g->changed) {
        g->next_changed = changed;
        changed = g;
    }
    g->changed = true;
    free(g->prepared);
    g->prepared = NULL;
    set_vacant(g, !g->is_object && g->count < MAX_MEMBERS && g->bytes < MAX_GROUP_BYTES);
}

static bks_status add(void *state, const bks_registry_region *record, void **slot,
                      bks_error *error) {
    (void)state;
    bool is_object = object_of(record).size != 0;
    group *g = is_object ? NULL : vacant;
    if (!g && !(g = calloc(1, sizeof *g + (is_object ? 1 : MAX_MEMBERS) * sizeof(void *))))
        return bks_fail_no_memory(error);
    size_t i = g->count++;
    for (; i && g->members[i - 1]->start > record->start; i--)
        g->members[i] = g->members[i - 1];
    g->members[i] = record;
    g->bytes += record->record_size;
    g->ids += record->id;
    g->is_object = is_object;
    mark_changed(g);
    *slot = g;
    return BKS_OK;
}

static void withdraw(void *state, const bks_registry_region *record, void **slot) {
    (void)state;
    group *g = *slot;
    size_t kept = 0;
    for (size_t i = 0; i < g->count; i++)
        if (g->members[i] != record)
            g->members[kept++] = g->members[i];
    g->count = kept;
    g->bytes -= record->record_size;
    g->ids -= record->id;
    mark_changed(g);
}

/* An object is shown as it is, for the sake of its locals and types. */
static bool prepare(group *g) {
    if (g->prepared || !g->count)
        return true;
    bks_writer image = g->is_object ? (bks_writer){0} : bks_debug_image(g->members, g->count);
    g->prepared = image.failed ? NULL : malloc(sizeof *g->prepared + image.size);
    if (g->prepared) {
        bks_span file =
            g->is_object ? object_of(g->members[0])
                         : (bks_span){memcpy(g->prepared + 1, image.data, image.size), image.size};
        *g->prepared = (bks_gdb_entry){.file = file.data, .size = file.size};
    }
    bks_writer_deinit(&image);
    return g->prepared != NULL;
}

static bks_status flush(void *state, bks_error *error) {
    (void)state;
    for (group *g = changed; g; g = g->next_changed)
        if (!prepare(g))
            return bks_fail_no_memory(error);
    return BKS_OK;
}

/* After a failed commit, what is shown is still true. */
static bool is_unchanged(const group *g) { return g->shown && g->shown_ids == g->ids; }

static void show(group *g) {
    if (g->shown || g->prepared)
        bks_gdb_list_replace(g->shown, g->prepared);
    free(g->shown);
    g->shown = g->prepared;
    g->prepared = NULL;
}

/* A retire cannot fail. If memory runs out, the group's survivors are hidden until it returns. */
static void finish(void *state) {
    (void)state;
    group *list = changed;
    changed = NULL;
    while (list) {
        group *g = list;
        list = g->next_changed;
        g->changed = false;
        if (g->count && is_unchanged(g))
            continue;
        bool whole = prepare(g);
        show(g);
        g->shown_ids = g->ids;
        if (!whole) {
            mark_changed(g);
        } else if (!g->count) {
            set_vacant(g, false);
            free(g);
        }
    }
}

static bks_status open_gdb(const bks_jit_options *options, void **state, bks_error *error) {
    (void)options, (void)state;
    return bks_gdb_list_open(error);
}

const bks_publisher bks_gdb_publisher = {.has_slot = true,
                                         .flag = BKS_PUBLISH_GDB,
                                         .is_known = bks_gdb_list_has_lately,
                                         .open = open_gdb,
                                         .add = add,
                                         .flush = flush,
                                         .remove = withdraw,
                                         .finish = finish};
