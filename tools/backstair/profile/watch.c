/* A process's JIT code is read some milliseconds after the sample, and may have been replaced
 * meanwhile. So each piece of code that we see gets a time since which it is known to be there,
 * and serves only the samples after that.
 *
 *   a region of ours      since the registry's count of retirements last changed, or since we saw
 *                         a newer region. Both are exact, as an ID is never used again
 *   a perf file's entry   see jit_files.h
 *   the GDB list, and     since we first saw it. Nothing counts changes there, so code that is
 *   __register_frame      soon seen to go may have come and gone between looks: it becomes void.
 *                         So does code that a glance has seen to come back; see glance.c
 *   code without any      can be crossed only by guesses, which are marked, and has no name */
#include <backstair/registry_format.h>

#include "profile/process.h"
#include "registry/lookup.h"

/* How many looks must find foreign code the same: at first, and where some has been void. */
enum { LOOKS_TO_TRUST = 6, LOOKS_TO_TRUST_AGAIN = 32 };

/* For how many nanoseconds before its first sighting it passes for a guess, in a process that has
 * not been seen to replace any. */
enum { LONGEST_DOUBT = 100000000 };

typedef struct sighting {
    uint64_t start, end;
    uint64_t key, since, batch;
    unsigned looks_owed;
    bool is_region;
    glance bytes;
    bks_map frames;
} sighting;

/* A frame that was sure at `time`. Whatever was read for it was read after all of that batch's
 * samples, so it serves the later ones too, unless a JIT's file says otherwise. */
typedef struct verdict {
    const location *frame;
    const jit_entry *entry; /* or NULL */
    uint64_t time, look, last_change;
} verdict;

typedef struct counts {
    uint64_t retirements, overlays;
    size_t registries;
} counts;

static counts read_counts(const process *p) {
    counts sum = {0};
    bks_registry_anchor anchor;
    bks_registry_header header;
    uint64_t at = bks_target_registry(p->target, 0);
    if (!at || !memory_read_now(p, at, &anchor, sizeof anchor))
        return sum;
    for (at = anchor.first; at && sum.registries < BKS_REGISTRY_MAX_COPIES &&
                            memory_read_now(p, at, &header, sizeof header);
         at = header.next) {
        sum.retirements += header.retirements;
        sum.overlays += header.reserved[0];
        sum.registries++;
    }
    return sum;
}

/* The result vouches for all that was read before the call. */
static counts count_changes(process *p) {
    watch *w = &p->jit;
    const counts now = read_counts(p);
    if (now.registries && now.retirements != w->retirements) {
        w->retirements = now.retirements;
        w->quiet_since = p->m->last_change = p->m->live->now();
        w->is_stale = true;
    }
    return now;
}

void watch_look(process *p) {
    watch *w = &p->jit;
    bool is_new_batch = w->looked_in != p->m->batch;
    w->looked_in = p->m->batch;
    w->look++;
    if (w->has_foreign)
        jit_files_look(process_files(p), false);
    if (p->memory < 0)
        return;
    const counts now = count_changes(p);
    if (w->is_stale || (w->has_foreign && is_new_batch) || now.overlays != w->overlays ||
        now.registries != w->registries)
        process_refresh(p);
    w->is_stale = false;
    w->overlays = now.overlays;
    w->registries = now.registries;
}

static void make_void(sighting *s) {
    for (size_t i = 0; i < s->frames.capacity; i++)
        if (s->frames.entries[i].value)
            ((location *)s->frames.entries[i].value)->is_void = true;
}

/* Removes the sightings in a range, and gives the index of the gap. */
static size_t clear_range(process *p, uint64_t start, uint64_t end, bool *was_void) {
    watch *w = &p->jit;
    sighting *all = BKS_ITEMS(w->sightings, sighting);
    size_t last = bks_count_at_or_below(&w->sightings, sizeof *all, end - 1), first = last;
    for (; first && all[first - 1].end > start; first--) {
        sighting *gone = &all[first - 1];
        if (gone->looks_owed || gone->bytes.has_come_back) {
            make_void(gone);
            *was_void = true;
        }
        if (!gone->is_region)
            w->replaced_at = p->m->last_change = p->m->live->now();
        bks_map_deinit(&gone->frames, NULL);
    }
    if (first < last)
        memmove(all + first, all + last, w->sightings.size - last * sizeof *all);
    w->sightings.size -= (last - first) * sizeof *all;
    return first;
}

static sighting *add_sighting(process *p, sighting fresh) {
    bool was_void = false;
    size_t at = clear_range(p, fresh.start, fresh.end, &was_void);
    if (!fresh.is_region)
        fresh.looks_owed = was_void ? LOOKS_TO_TRUST_AGAIN : LOOKS_TO_TRUST;
    size_t after = p->jit.sightings.size - at * sizeof fresh;
    (void)cli_append(&p->jit.sightings, sizeof fresh);
    sighting *place = BKS_ITEMS(p->jit.sightings, sighting) + at;
    memmove(place + 1, place, after);
    *place = fresh;
    return place;
}

static uint64_t key_of(process *p, const bks_module *module) {
    enum { LONGEST_TABLE = 256 };
    const bks_section *record = &module->sections[BKS_SECTION_REGION];
    const bks_section *object = &module->sections[BKS_SECTION_OBJECT];
    const bks_section *table = &module->sections[BKS_SECTION_EH_FRAME];
    if (record->data)
        return record->address ^ bks_hash_bytes(record->data, sizeof(bks_registry_region));
    if (object->data)
        return object->address ^ tally_hash(object->data, object->size);
    uint8_t fde[LONGEST_TABLE] = {0};
    size_t size = bks_min(table->size, sizeof fde);
    (void)bks_target_read(p->target, table->address + table->size - size, fde, size);
    return table->address ^ bks_hash_bytes(fde, size);
}

/* UINT64_MAX if its record was freed while we read it. */
static uint64_t region_since(process *p, const bks_section *record) {
    watch *w = &p->jit;
    bks_registry_region seen, now;
    memcpy(&seen, record->data, sizeof seen);
    if (!memory_read_now(p, record->address, &now, sizeof now) ||
        memcmp(&seen, &now, sizeof now) != 0 || !count_changes(p).registries)
        return UINT64_MAX;
    w->lowest_region = w->highest_region ? bks_min(w->lowest_region, seen.start) : seen.start;
    w->highest_region = bks_max(w->highest_region, seen.start);
    if (w->newest.batch != p->m->batch)
        w->older = w->newest;
    if (seen.id > w->newest.id)
        w->newest = (region_mark){seen.id, p->m->live->now(), p->m->batch};
    bool is_older = w->registries == 1 && seen.id <= w->older.id;
    return is_older ? bks_min(w->older.since, w->quiet_since) : w->quiet_since;
}

static sighting *sight(process *p, const bks_module *module, uint64_t address) {
    sighting *s = bks_item_holding(&p->jit.sightings, sizeof *s, address);
    bool is_there = s && s->start == module->start && s->end == module->end;
    if (is_there && s->batch == p->m->batch)
        return s;
    uint64_t key = key_of(p, module);
    if (is_there && s->looks_owed && s->bytes.has_differed)
        glance_take(p, &s->bytes);
    if (is_there && s->key == key && !s->bytes.has_come_back) {
        s->batch = p->m->batch;
        s->looks_owed -= s->looks_owed != 0;
        return s;
    }
    const bks_section *record = &module->sections[BKS_SECTION_REGION];
    uint64_t since = record->data ? region_since(p, record) : p->m->live->now();
    if (since == UINT64_MAX)
        return NULL;
    const glance bytes = record->data ? (glance){0} : glance_begin(p, module, address);
    return add_sighting(p, (sighting){.start = module->start,
                                      .end = module->end,
                                      .key = key,
                                      .since = since,
                                      .batch = p->m->batch,
                                      .is_region = record->data != NULL,
                                      .bytes = bytes});
}

static trust find_in_module(process *p, const bks_module *module, uint64_t address,
                            const location **found) {
    sighting *s = sight(p, module, address);
    if (!s || (s->since > p->time &&
               (s->is_region || p->jit.replaced_at || s->since - p->time > LONGEST_DOUBT)))
        return TRUST_NONE;
    location *f = bks_map_get(&s->frames, address);
    if (!f) {
        f = images_name_now(p->m->t, process_symbolizer(p), address);
        tally_put(&s->frames, address, f);
    }
    *found = f;
    return s->since > p->time ? TRUST_DOUBTED : TRUST_SURE;
}

/* Whether the memory is one in which regions lie, as far as we know. */
static bool may_hold_regions(const process *p, uint64_t address) {
    const bks_mapping *mapping = process_mapping_at(p, address);
    const watch *w = &p->jit;
    return !w->highest_region ||
           (mapping->start <= w->highest_region && w->lowest_region < mapping->end);
}

static bool may_have_been_described(process *p, uint64_t address) {
    const watch *w = &p->jit;
    bool ignored = false;
    uint8_t byte;
    /* What described it may be out of sight only because the process has just ended. */
    bool was_described =
        w->registries || bks_item_holding(&w->sightings, sizeof(sighting), address);
    if (was_described ? !memory_read_now(p, address, &byte, 1)
                      : !memory_read_recent(p, address, &byte, 1))
        return true;
    (void)clear_range(p, address, address + 1, &ignored);
    if (w->registries)
        (void)count_changes(p);
    return p->time < w->replaced_at || (p->time < w->quiet_since && may_hold_regions(p, address));
}

static trust find_in_bare_code(process *p, uint64_t address, const location **found) {
    if (p->m->live && p->memory != MEMORY_DENIED && may_have_been_described(p, address))
        return TRUST_NONE;
    if (p->memory == MEMORY_DENIED)
        bks_warn(&p->m->t->warnings,
                 "JIT code is known only from perf maps and jitdumps, since the process's memory "
                 "may not be read; see kernel.yama.ptrace_scope");
    p->m->unnamed += !p->m->live;
    *found = late_frame(p, address);
    return *found ? TRUST_SURE : TRUST_NONE;
}

/* Returns false if the JIT's files do not tell which entry it was. */
static bool find_entry(const process *p, uint64_t address, const jit_entry **entry) {
    bool is_ambiguous = false;
    *entry = p->files ? jit_files_find(p->files, address, p->time, &is_ambiguous) : NULL;
    return !is_ambiguous;
}

static trust find(process *p, const bks_module *module, uint64_t address, const location **found) {
    if (module && module->sections[BKS_SECTION_REGION].data && p->m->live)
        return find_in_module(p, module, address, found);
    if (!p->jit.has_foreign) {
        p->jit.has_foreign = true;
        watch_look(p);
        process_refresh(p);
        return TRUST_RETRY;
    }
    const jit_entry *entry;
    if (!find_entry(p, address, &entry)) {
        p->m->ambiguous += !p->m->live;
        return TRUST_NONE;
    }
    if (entry) {
        *found = jit_files_frame(p->files, entry, address);
        return TRUST_SURE;
    }
    return module && p->m->live ? find_in_module(p, module, address, found)
                                : find_in_bare_code(p, address, found);
}

static void keep_verdict(process *p, uint64_t address, const location *frame) {
    enum { MOST_VERDICTS = 1 << 16 };
    watch *w = &p->jit;
    verdict made = {frame, NULL, p->time, w->look, p->m->last_change};
    if (w->verdicts.count == MOST_VERDICTS)
        bks_map_deinit(&w->verdicts, free);
    (void)find_entry(p, address, &made.entry);
    *(verdict *)cli_allocated(bks_map_get_or_add(&w->verdicts, address, sizeof made)) = made;
}

const location *watch_recall(process *p, uint64_t address) {
    const verdict *v = bks_map_get(&p->jit.verdicts, address);
    const jit_entry *entry;
    if (!v || v->look != p->jit.look || v->last_change != p->m->last_change || v->time > p->time ||
        !find_entry(p, address, &entry) || entry != v->entry)
        return NULL;
    if (!entry)
        late_repeat(p, address);
    return v->frame;
}

trust watch_find(process *p, const bks_module *module, uint64_t address, const location **found) {
    trust result = find(p, module, address, found);
    if (result == TRUST_SURE)
        keep_verdict(p, address, *found);
    if (result == TRUST_NONE || result == TRUST_DOUBTED)
        p->m->last_unrest = bks_max(p->m->last_unrest, p->time);
    if (result == TRUST_NONE)
        *found = tally_note(p->m->t, FRAME_JIT, "[changed]");
    return result;
}

bool watch_glance(process *p) {
    bool wants_more = false;
    BKS_FOR_EACH (sighting, s, p->jit.sightings) {
        if (!s->bytes.left || s->bytes.has_come_back)
            continue;
        glance_take(p, &s->bytes);
        wants_more = true;
    }
    return wants_more;
}

void watch_deinit(process *p) {
    BKS_FOR_EACH (sighting, s, p->jit.sightings) {
        if (s->bytes.has_come_back || s->looks_owed >= (p->jit.replaced_at ? 1U : LOOKS_TO_TRUST))
            make_void(s);
        bks_map_deinit(&s->frames, NULL);
    }
    bks_writer_deinit(&p->jit.sightings);
    bks_map_deinit(&p->jit.verdicts, free);
}
