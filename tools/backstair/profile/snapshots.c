#include "profile/snapshots.h"

#include "host.h"
#include "open.h"
#include "profile/images.h"
#include "trace.h"

enum { MOST_FRAMES = 1 << 14, SECOND = 1000000000 };

/* Code can change between snapshots, so a frame is known by what it is called. */
static const location *frame_at(snapshots *s, const trace_frame *at) {
    uint64_t address = at->pc - at->at_return_address, key = address;
    for (const bks_symbol *symbol = at->symbol; symbol; symbol = symbol->outer) {
        key = (key ^ key >> 29 ^ tally_text(s->t, symbol->function)->id) * BKS_HASH_FACTOR;
        key = (key ^ key >> 29 ^ tally_text(s->t, symbol->module)->id) * BKS_HASH_FACTOR;
        key += symbol->line;
    }
    location *f = bks_map_get(&s->frames, key);
    if (!f) {
        f = images_name_now(s->t, s->symbolizer, address);
        tally_put(&s->frames, key, f);
    }
    return f;
}

static uint64_t samples_due(snapshots *s, uint64_t pid, uint64_t tid) {
    uint64_t used = s->cpu_time && !s->t->has_waits ? s->cpu_time(pid, tid) : 0;
    if (!used)
        return 1;
    uint64_t period = SECOND / s->rate, counted = bks_address(bks_map_get(&s->counted, tid));
    if (!counted || counted > used)
        counted = used - bks_min(used - 1, period / 2);
    uint64_t samples = (used - counted) / period;
    tally_put(&s->counted, tid, bks_pointer(counted + samples * period));
    return samples;
}

static void count(snapshots *s, const trace *walked, uint64_t samples) {
    tally *t = s->t;
    if (!trace_is_running(&walked->thread))
        tally_push(t, tally_note(t, FRAME_NOTE, "[waiting]"));
    for (size_t i = 0; i < walked->frame_count; i++) {
        if (walked->frames[i].guessed)
            tally_doubt(t);
        tally_push(t, frame_at(s, &walked->frames[i]));
    }
    stack *counted = tally_close(t, tally_thread(t, walked->thread.name, walked->thread.id),
                                 walked->stop != BKS_STOP_END_OF_STACK);
    counted->samples += samples;
    counted->weight += samples * (SECOND / s->rate);
}

static bks_status look(snapshots *s, uint64_t pid, bks_target **target, bks_error *error) {
    *target = bks_map_get(&s->targets, pid);
    if (*target)
        return bks_target_refresh(*target, error);
    bks_open_options options = open_settings();
    options.flags = BKS_OPEN_STACKS_ONLY | BKS_OPEN_NO_DISTURB;
    BKS_TRY(bks_target_open_process(pid, &options, target, error));
    tally_put(&s->targets, pid, *target);
    return BKS_OK;
}

bks_status snapshots_take(snapshots *s, uint64_t pid, bks_error *error) {
    bks_target *target;
    BKS_TRY(look(s, pid, &target, error));
    if (s->symbolizer)
        bks_symbolizer_retarget(s->symbolizer, target);
    else
        s->symbolizer = images_create_symbolizer(s->t, target);
    const trace_request request = {.max_frames = MOST_FRAMES,
                                   .walk_flags = BKS_WALK_GUESS,
                                   .only_running = !s->t->has_waits,
                                   .is_quiet = true};
    trace_set set = trace_collect(target, &request);
    trace_symbolize(&set, s->symbolizer);
    for (size_t i = 0; i < set.count; i++)
        count(s, &set.traces[i], samples_due(s, pid, set.traces[i].thread.id));
    trace_free(&set);
    return BKS_OK;
}

/* One that is late is not made up for, since a burst would weigh one moment too heavily. */
void snapshots_wait(snapshots *s) {
    uint64_t now = host_milliseconds() * 1000;
    s->due = bks_max(s->due + 1000000 / s->rate, now);
    host_sleep((s->due - now) / 1000);
}

void snapshots_prune(snapshots *s, bool (*is_gone)(uint64_t pid)) {
    for (size_t i = 0; i < s->targets.capacity; i++) {
        const bks_map_entry *entry = &s->targets.entries[i];
        while (entry->value && (!is_gone || is_gone(entry->key)))
            images_close(s->t, bks_map_remove(&s->targets, entry->key), NULL);
    }
}

void snapshots_deinit(snapshots *s) {
    images_close(s->t, NULL, s->symbolizer);
    snapshots_prune(s, NULL);
    bks_map_deinit(&s->targets, NULL);
    bks_map_deinit(&s->counted, NULL);
    bks_map_deinit(&s->frames, NULL);
}
