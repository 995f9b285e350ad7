#include "jit/sites_held.h"

#include <stdlib.h>

#include "jit/jit.h"
#include "jit/sites.h"
#include "os/lock.h"
#include "registry/writer.h"

enum { HOLDS_PER_THREAD = 16 };

typedef struct hold {
    const bks_record *record; /* or NULL */
    /* Once its region has been retired: that, and the next live record with its ID. */
    const bks_registry_region *retired;
    const bks_record *successor;
} hold;

/* The newest comes first. */
typedef struct thread_holds {
    hold holds[HOLDS_PER_THREAD];
} thread_holds;

/* Visits each hold that is in use. `cursor` starts at 0. */
static hold *next_hold(const bks_held_sites *held, size_t *cursor) {
    while (*cursor / HOLDS_PER_THREAD < held->threads.capacity) {
        thread_holds *thread = held->threads.entries[*cursor / HOLDS_PER_THREAD].value;
        hold *found = thread ? &thread->holds[*cursor % HOLDS_PER_THREAD] : NULL;
        *cursor += thread ? 1 : HOLDS_PER_THREAD;
        if (found && found->record)
            return found;
    }
    return NULL;
}

static bks_map_section *section_of(const bks_record *record) {
    return bks_function_of(record)->section;
}

static void end_hold(const bks_held_sites *held, hold *ending) {
    const hold ended = *ending;
    *ending = (hold){0};
    if (!ended.retired)
        return;
    size_t cursor = 0;
    for (const hold *other = next_hold(held, &cursor); other; other = next_hold(held, &cursor))
        if (other->retired == ended.retired)
            return;
    bks_live_discard(section_of(ended.record));
    bks_registry_discard(ended.retired, bks_entry_allocation(bks_entry_of(ended.retired)));
    bks_registry_collect();
}

/* The hold on `after`, or else a free one, or else the oldest. */
static size_t choose_hold(const thread_holds *thread, const bks_site *after) {
    size_t chosen = HOLDS_PER_THREAD - 1;
    for (size_t i = HOLDS_PER_THREAD; i-- > 0;)
        if (!thread->holds[i].record)
            chosen = i;
    for (size_t i = HOLDS_PER_THREAD; after && i-- > 0;)
        if (thread->holds[i].record == bks_record_of(after))
            chosen = i;
    return chosen;
}

const bks_site *bks_held_sites_find(bks_held_sites *held, const bks_map *ids, uint64_t id,
                                    const bks_site *after) {
    thread_holds *thread = bks_map_get_or_add(&held->threads, bks_os_thread_key(), sizeof *thread);
    if (!thread)
        return bks_id_index_find(ids, id, after);
    size_t index = choose_hold(thread, after);
    hold *chosen = &thread->holds[index];
    const bks_site *site;
    if (after && chosen->record == bks_record_of(after) && chosen->retired)
        site = after->id == id ? bks_site_of(chosen->successor) : NULL;
    else
        site = bks_id_index_find(ids, id, after);
    end_hold(held, chosen);
    memmove(thread->holds + 1, thread->holds, index * sizeof *chosen);
    thread->holds[0] = (hold){.record = bks_record_of(site)};
    return site;
}

bool bks_held_sites_keep(bks_held_sites *held, bks_map_section *section,
                         const bks_registry_region *region) {
    bool is_held = false;
    size_t cursor = 0;
    for (hold *each = next_hold(held, &cursor); each; each = next_hold(held, &cursor)) {
        if (section_of(each->record) == section) {
            *each = (hold){each->record, region, each->record};
            is_held = true;
        }
        while (each->successor && section_of(each->successor) == section)
            each->successor = each->successor->next_id;
    }
    return is_held;
}

void bks_held_sites_deinit(bks_held_sites *held) {
    size_t cursor = 0;
    for (hold *each = next_hold(held, &cursor); each; each = next_hold(held, &cursor))
        end_hold(held, each);
    bks_map_deinit(&held->threads, free);
}
