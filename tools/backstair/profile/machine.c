#include "profile/machine.h"

#include "profile/process.h"

void machine_init(machine *m, tally *t) { *m = (machine){.t = t, .files.t = t, .batch = 1}; }

static process *process_of(machine *m, uint32_t pid) {
    process *p = bks_map_get(&m->processes, pid);
    if (!p) {
        p = process_create(m, pid);
        tally_put(&m->processes, pid, p);
    }
    return p;
}

/* Keeps its threads. */
static process *renew_process(machine *m, uint32_t pid) {
    process *old = process_of(m, pid), *fresh = process_create(m, pid);
    fresh->thread_count = old->thread_count;
    fresh->born = old->born;
    process_destroy(old);
    tally_put(&m->processes, pid, fresh);
    return fresh;
}

static void end_wait(machine *m, thread *th, uint64_t time) {
    if (th->is_waiting && time > th->waiting_since) {
        th->uncounted += time - th->waiting_since;
        stack *s = th->waits_at;
        if (!s) {
            tally_push(m->t, tally_note(m->t, FRAME_NOTE, "[waiting]"));
            s = tally_close(m->t, th->label, true);
        }
        s->samples += th->uncounted / m->period;
        s->weight += th->uncounted - th->uncounted % m->period;
        th->uncounted %= m->period;
    }
    th->is_waiting = th->was_inspected = false;
    th->waits_at = NULL;
}

static void end_thread(machine *m, uint32_t tid, uint64_t time) {
    thread *th = bks_map_remove(&m->threads, tid);
    if (!th)
        return;
    end_wait(m, th, time);
    process *p = process_of(m, th->pid);
    if (!--p->thread_count)
        process_destroy(bks_map_remove(&m->processes, th->pid));
    free(th);
}

static void name_thread(machine *m, thread *th, const char *name) {
    (void)snprintf(th->name, sizeof th->name, "%s", name);
    th->label = tally_thread(m->t, th->name, th->tid);
}

static thread *thread_of(machine *m, const event *e) {
    thread *th = bks_map_get(&m->threads, e->tid);
    if (th && th->pid == e->pid)
        return th;
    end_thread(m, e->tid, e->time);
    th = cli_allocated(bks_map_get_or_add(&m->threads, e->tid, sizeof *th));
    th->pid = e->pid;
    th->tid = e->tid;
    name_thread(m, th, "");
    process_of(m, e->pid)->thread_count++;
    return th;
}

static void take_fork(machine *m, const event *e) {
    const thread *parent = bks_map_get(&m->threads, e->parent_tid);
    char name[sizeof parent->name] = "";
    if (parent)
        memcpy(name, parent->name, sizeof name);
    name_thread(m, thread_of(m, e), name);
    if (e->pid == e->parent_pid || !e->parent_pid)
        return;
    process *child = renew_process(m, e->pid), *origin = bks_map_get(&m->processes, e->parent_pid);
    child->born = m->started;
    m->last_unrest = bks_max(m->last_unrest, e->time);
    if (origin)
        process_inherit(child, origin, e->time);
}

static void take_sample(machine *m, const event *e) {
    thread *th = thread_of(m, e);
    end_wait(m, th, 0);
    stack *s = walk_sample(process_of(m, e->pid), e, th->label);
    s->samples++;
    s->weight += e->count;
}

/* The kernel's sample comes just before the switch. A copy that we made ourselves holds only if the
 * thread lay still all the while. */
static void take_wait(machine *m, const event *e) {
    thread *th = e->since ? bks_map_get(&m->threads, e->tid) : thread_of(m, e);
    if (e->since && !(th && th->is_waiting && th->waiting_since <= e->since && !th->waits_at))
        return;
    if (!e->since)
        end_wait(m, th, 0);
    tally_push(m->t, tally_note(m->t, FRAME_NOTE, "[waiting]"));
    th->waits_at = walk_sample(process_of(m, th->pid), e, th->label);
}

static void take_switch(machine *m, const event *e) {
    thread *th = bks_map_get(&m->threads, e->tid);
    if (!th || !m->period)
        return;
    if (e->kind == EVENT_SWITCH_IN) {
        end_wait(m, th, e->time);
        return;
    }
    th->is_waiting = true;
    th->waiting_since = e->time;
}

static void take_kernel_map(machine *m, const bks_mapping *mapping) {
    static const char core[] = "[kernel.kallsyms]";
    if (strncmp(mapping->path, core, strlen(core)) != 0 || !mapping->path[strlen(core)])
        return;
    m->kernel.marker = tally_text(m->t, mapping->path + strlen(core))->chars;
    m->kernel.marker_address = mapping->offset;
}

void machine_take(machine *m, const event *e) {
    switch (e->kind) {
    case EVENT_SAMPLE:
        take_sample(m, e);
        break;
    case EVENT_WAIT:
        take_wait(m, e);
        break;
    case EVENT_MAP:
        process_map(process_of(m, e->pid), e->mapping);
        break;
    case EVENT_KERNEL_MAP:
        take_kernel_map(m, &e->mapping);
        break;
    case EVENT_EXEC:
        m->last_unrest = bks_max(m->last_unrest, e->time);
        (void)renew_process(m, e->pid);
        name_thread(m, thread_of(m, e), e->mapping.path);
        break;
    case EVENT_FORGET:
        (void)renew_process(m, e->pid);
        break;
    case EVENT_NAME:
        name_thread(m, thread_of(m, e), e->mapping.path);
        break;
    case EVENT_FORK:
        take_fork(m, e);
        break;
    case EVENT_EXIT:
        end_thread(m, e->tid, e->time);
        break;
    case EVENT_SWITCH_OUT:
    case EVENT_SWITCH_IN:
        take_switch(m, e);
        break;
    case EVENT_LOST:
        m->t->lost += bks_min(e->count, UINT32_MAX);
        break;
    case EVENT_LOST_TOTAL:
        m->lost_total += bks_min(e->count, UINT32_MAX);
        break;
    case EVENT_IGNORED:
        break;
    }
}

static void release_process(void *p) { process_destroy(p); }

static void advise(const machine *m) {
    if (m->chains_cut)
        bks_warn(&m->t->warnings,
                 "a chain of frame pointers skips or ends at code that keeps none; for whole "
                 "stacks, record with --call-graph dwarf");
    if (m->ambiguous)
        bks_warn(&m->t->warnings, "a JIT has used addresses again, and only a jitdump that is "
                                  "recorded with -k mono says when");
    if (m->unnamed)
        bks_warn(&m->t->warnings,
                 "a recording lacks a JIT's memory, so its code needs a jitdump or perf map; for "
                 "a JIT that uses backstair, record with -k mono and BACKSTAIR_JITDUMP=1");
}

bool machine_glance(machine *m) {
    bool wants_more = false;
    for (size_t i = 0; i < m->processes.capacity; i++)
        if (m->processes.entries[i].value)
            wants_more |= watch_glance(m->processes.entries[i].value);
    return wants_more;
}

void machine_finish(machine *m, uint64_t time) {
    for (size_t i = 0; i < m->threads.capacity; i++)
        if (m->threads.entries[i].value)
            end_wait(m, m->threads.entries[i].value, time);
    m->t->lost = bks_max(m->t->lost, m->lost_total);
    bks_map_deinit(&m->threads, free);
    bks_map_deinit(&m->processes, release_process);
    bks_map_deinit(&m->strings, NULL);
    images_finish(&m->files);
    kernel_finish(&m->kernel, m->t);
    advise(m);
}
