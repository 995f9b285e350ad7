/* Names that come after their samples: V8 buffers its jitdump, and a JVM writes its perf map when
 * it is asked to or ends. A frame without a name is kept, with the bytes of its code. An entry with
 * a time says for itself whether it was there. Any other must be the only one for the address, and
 * the bytes must have stayed until it was written. */
#include "profile/process.h"

enum { CODE_SIZE = 16, MOST_UNNAMED = 1 << 16 };

/* In nanoseconds between reviews, each of which reads all that code. */
enum { SHORTEST_PAUSE = 100000000, PAUSE_FOR_EACH = 100000 };

typedef struct block {
    uint8_t code[CODE_SIZE];
    uint64_t changed_at, seen_at; /* the first is 0 until it is seen to change */
} block;

typedef struct unnamed {
    location *frame;
    uint64_t first, last; /* the times of its samples */
    uint64_t changed_at;  /* its block's, then */
} unnamed;

/* NULL if it has never been read. */
static const block *look_at(process *p, uint64_t address, uint64_t time) {
    uint8_t code[CODE_SIZE];
    block *b = bks_map_get(&p->blocks, address / CODE_SIZE);
    if ((!b && p->blocks.count == MOST_UNNAMED) ||
        bks_target_read(p->target, bks_align_down(address, CODE_SIZE), code, CODE_SIZE) != BKS_OK)
        return b;
    if (b && memcmp(b->code, code, sizeof code) != 0)
        b->changed_at = p->m->live->now();
    if (!b)
        b = cli_allocated(bks_map_get_or_add(&p->blocks, address / CODE_SIZE, sizeof *b));
    memcpy(b->code, code, sizeof code);
    b->seen_at = bks_max(b->seen_at, time);
    return b;
}

const location *late_frame(process *p, uint64_t address) {
    const block *b = p->memory >= 0 ? look_at(p, address, p->time) : NULL;
    if (b && b->changed_at > p->time)
        return NULL;
    if (!b || p->unnamed.count == MOST_UNNAMED)
        return tally_note(p->m->t, FRAME_JIT, "[unknown]");
    unnamed *u = cli_allocated(bks_map_get_or_add(&p->unnamed, address, sizeof *u));
    if (!u->frame || u->changed_at != b->changed_at) {
        *u = (unnamed){tally_new_frame(p->m->t, FRAME_JIT, NULL, address), p->time, 0,
                       b->changed_at};
        tally_name_frame(p->m->t, u->frame, &(bks_symbol){0});
    }
    u->last = p->time;
    return u->frame;
}

void late_repeat(process *p, uint64_t address) {
    unnamed *u = bks_map_get(&p->unnamed, address);
    if (u)
        u->last = p->time;
}

static uint64_t pause_of(const process *p) {
    return bks_max(SHORTEST_PAUSE, p->unnamed.count * PAUSE_FOR_EACH);
}

static const jit_entry *entry_for(process *p, const unnamed *u) {
    uint64_t address = u->frame->address;
    bool is_ambiguous;
    const jit_entry *entry = jit_files_find(p->files, address, u->first, &is_ambiguous);
    if (entry || is_ambiguous)
        return entry == jit_files_find(p->files, address, u->last, &is_ambiguous) ? entry : NULL;
    const block *b = look_at(p, address, p->reviewed_at);
    entry = b->changed_at == u->changed_at ? jit_files_find_sole(p->files, address) : NULL;
    return entry && entry->earliest <= b->seen_at + 2 * pause_of(p) ? entry : NULL;
}

/* Returns whether it has got its name. */
static bool review(process *p, const unnamed *u) {
    const jit_entry *entry = entry_for(p, u);
    if (entry)
        u->frame->lines = jit_files_frame(p->files, entry, u->frame->address)->lines;
    return entry != NULL;
}

void late_review(process *p, bool is_last) {
    uint64_t now = p->unnamed.count ? p->m->live->now() : 0;
    if (!now || (!is_last && now - p->reviewed_at < pause_of(p)))
        return;
    p->reviewed_at = now;
    if (is_last)
        jit_files_look(p->files, true);
    bks_map kept = {0};
    for (size_t i = 0; i < p->unnamed.capacity; i++) {
        const bks_map_entry *item = &p->unnamed.entries[i];
        if (item->value && (review(p, item->value) || is_last))
            free(item->value);
        else if (item->value)
            tally_put(&kept, item->key, item->value);
    }
    bks_map_deinit(&p->unnamed, NULL);
    p->unnamed = kept;
}
