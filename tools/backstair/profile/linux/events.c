#include "profile/linux/events.h"

#include <errno.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "profile/tally.h"

/* Of Linux 5.12 and 6.0, and so not in every header. The first is a bit after `read_format`. */
enum { FLAG_BUILD_ID = 34, FORMAT_LOST = 16 };

enum {
    LARGEST_RING = 16 << 20,
    SMALLEST_RING = 128 << 10,
    ALL_RINGS = 256 << 20,
    LARGEST_NEWS_RING = 1 << 20,
    SAMPLE_RING_TO_NEWS_RING = 4
};

typedef enum purpose { FOR_SAMPLES, FOR_NEWS, FOR_WAITS, FOR_RING } purpose;

/* It belongs to an event on ourselves, which outlives the threads that write to it. */
typedef struct ring {
    int file, cpu;
    bool has_news;
    struct perf_event_mmap_page *control;
    size_t size;
    uint64_t drained;
} ring;

typedef struct open_event {
    int file;
    purpose use;
} open_event;

static void ask_for_stacks(const events *v, struct perf_event_attr *a) {
    a->sample_type |=
        PERF_SAMPLE_IP | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    a->sample_regs_user = event_register_mask(bks_target_arch(bks_target_self()));
    a->sample_stack_user = v->stack_size;
    a->exclude_callchain_user = true;
    a->exclude_callchain_kernel = !v->has_kernel;
    a->read_format = v->is_modern ? FORMAT_LOST : 0;
}

static void ask_for_news(const events *v, struct perf_event_attr *a) {
    a->mmap = a->mmap2 = a->comm = a->comm_exec = a->task = true;
    uint8_t *flags =
        (uint8_t *)a + offsetof(struct perf_event_attr, read_format) + sizeof(uint64_t);
    if (v->is_modern)
        flags[FLAG_BUILD_ID / 8] |= 1 << FLAG_BUILD_ID % 8;
}

static struct perf_event_attr attributes_for(const events *v, purpose use) {
    struct perf_event_attr a = {.type = PERF_TYPE_SOFTWARE,
                                .size = sizeof a,
                                .config = PERF_COUNT_SW_DUMMY,
                                .sample_type =
                                    PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME,
                                .disabled = true,
                                .inherit = use != FOR_RING,
                                .enable_on_exec = use != FOR_RING && v->starts_at_exec,
                                .exclude_kernel = !v->has_kernel,
                                .exclude_hv = true,
                                .sample_id_all = true,
                                .use_clockid = true,
                                .clockid = CLOCK_MONOTONIC};
    if (use == FOR_NEWS)
        ask_for_news(v, &a);
    if (use != FOR_SAMPLES && use != FOR_WAITS)
        return a;
    ask_for_stacks(v, &a);
    a.config = use == FOR_SAMPLES ? PERF_COUNT_SW_CPU_CLOCK : PERF_COUNT_SW_CONTEXT_SWITCHES;
    a.sample_period = use == FOR_SAMPLES ? v->period : 1;
    a.context_switch = use == FOR_SAMPLES && v->has_waits;
    return a;
}

static int open_perf_event(struct perf_event_attr a, uint32_t tid, int cpu) {
    return (int)syscall(SYS_perf_event_open, &a, (pid_t)tid, cpu, -1, PERF_FLAG_FD_CLOEXEC);
}

/* Tries an event on ourselves, with less and less. */
static int find_what_is_allowed(events *v) {
    v->has_kernel = v->is_modern = true;
    for (;;) {
        int file = open_perf_event(attributes_for(v, FOR_SAMPLES), 0, -1);
        if (file >= 0)
            return close(file) ? errno : 0;
        if (errno == EINVAL && v->is_modern)
            v->is_modern = false;
        else if ((errno == EACCES || errno == EPERM) && v->has_kernel)
            v->has_kernel = false;
        else
            return errno;
    }
}

static size_t page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static int open_ring(events *v, int cpu, size_t size, bool has_news) {
    enum { PARTS_TO_A_WAKEUP = 4 };
    struct perf_event_attr a = attributes_for(v, FOR_RING);
    size = bks_max(size, page_size());
    a.watermark = true;
    a.wakeup_watermark = (uint32_t)(size / PARTS_TO_A_WAKEUP);
    int file = open_perf_event(a, 0, cpu);
    if (file < 0)
        return errno == ENODEV ? 0 : errno; /* the CPU is offline */
    void *pages = mmap(NULL, page_size() + size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (pages == MAP_FAILED) {
        close(file);
        return ENOBUFS;
    }
    *(ring *)cli_append(&v->rings, sizeof(ring)) = (ring){file, cpu, has_news, pages, size, 0};
    *(struct pollfd *)cli_append(&v->polled, sizeof(struct pollfd)) =
        (struct pollfd){.fd = file, .events = POLLIN};
    return 0;
}

static void close_rings(events *v) {
    BKS_FOR_EACH (ring, r, v->rings) {
        munmap(r->control, page_size() + r->size);
        close(r->file);
    }
    bks_writer_deinit(&v->rings);
    bks_writer_deinit(&v->polled);
}

/* Nothing says how much memory may still be locked, so it tries smaller and smaller ones. */
static int open_rings(events *v) {
    int cpus = (int)sysconf(_SC_NPROCESSORS_CONF), cause = ENOBUFS;
    for (size_t size = LARGEST_RING; cause == ENOBUFS && size >= SMALLEST_RING; size /= 2) {
        if (size > SMALLEST_RING && size * (size_t)cpus > ALL_RINGS)
            continue;
        close_rings(v);
        cause = 0;
        for (int cpu = 0; cpu < cpus && !cause; cpu++) {
            size_t news_size = bks_min(size / SAMPLE_RING_TO_NEWS_RING, LARGEST_NEWS_RING);
            cause = open_ring(v, cpu, news_size, true);
            if (!cause)
                cause = open_ring(v, cpu, size, false);
        }
    }
    return cause;
}

static event_layout layout_for(const events *v, purpose use) {
    const struct perf_event_attr a = attributes_for(v, use);
    event_layout layout = event_layout_of((bks_span){(const uint8_t *)&a, sizeof a});
    layout.arch = bks_target_arch(bks_target_self());
    return layout;
}

int events_open(events *v) {
    int cause = find_what_is_allowed(v);
    v->sample_layout = layout_for(v, FOR_SAMPLES);
    v->news_layout = layout_for(v, FOR_NEWS);
    return cause ? cause : open_rings(v);
}

bool events_may_keep(int descriptor) {
    enum { SPARE = 128 };
    return descriptor + SPARE < sysconf(_SC_OPEN_MAX);
}

static int attach(events *v, uint32_t tid, const ring *r, purpose use) {
    uint64_t id;
    int file = open_perf_event(attributes_for(v, use), tid, r->cpu);
    if (file < 0)
        return errno;
    if (!events_may_keep(file)) {
        close(file);
        return EMFILE;
    }
    *(open_event *)cli_append(&v->files, sizeof(open_event)) = (open_event){file, use};
    if (ioctl(file, PERF_EVENT_IOC_SET_OUTPUT, r->file) || ioctl(file, PERF_EVENT_IOC_ID, &id) ||
        (!v->starts_at_exec && ioctl(file, PERF_EVENT_IOC_ENABLE, 0)))
        return errno;
    if (use == FOR_WAITS)
        tally_put(&v->wait_ids, id, v);
    return 0;
}

int events_follow(events *v, uint32_t tid) {
    int cause = 0;
    BKS_FOR_EACH (ring, r, v->rings) {
        if (!cause)
            cause = attach(v, tid, r, r->has_news ? FOR_NEWS : FOR_SAMPLES);
        /* A switch happens in the kernel, so only those who may see that get a sample of it. */
        if (!cause && !r->has_news && v->has_waits && v->has_kernel)
            cause = attach(v, tid, r, FOR_WAITS);
    }
    return cause;
}

void events_wait(events *v, uint64_t nanoseconds) {
    const struct timespec limit = {(time_t)(nanoseconds / 1000000000),
                                   (long)(nanoseconds % 1000000000)};
    (void)ppoll(BKS_ITEMS(v->polled, struct pollfd), BKS_ITEM_COUNT(v->polled, struct pollfd),
                &limit, NULL);
}

static void take_record(events *v, const ring *r, bks_span record, queue *q) {
    const event_layout *layout = r->has_news ? &v->news_layout : &v->sample_layout;
    event e;
    if (!event_decode(layout, record, &e) || e.kind == EVENT_IGNORED)
        return;
    if (e.kind == EVENT_LOST && r->has_news) {
        v->has_lost_news = true;
        return;
    }
    /* Such a count would take in the samples of waits. */
    if (e.kind == EVENT_LOST && v->has_waits && v->is_modern)
        return;
    if (e.kind == EVENT_SAMPLE && bks_map_get(&v->wait_ids, event_id_of(layout, record)))
        e.kind = EVENT_WAIT;
    v->samples += e.kind == EVENT_SAMPLE;
    v->exits += e.kind == EVENT_EXIT;
    queue_add(q, &e);
}

static void free_drained(const ring *r) {
    atomic_thread_fence(memory_order_seq_cst);
    *(volatile __u64 *)&r->control->data_tail = r->drained;
}

static void drain_ring(events *v, ring *r, queue *q) {
    static uint8_t joined[UINT16_MAX];
    const uint8_t *data = (const uint8_t *)r->control + page_size();
    uint64_t head = *(volatile const __u64 *)&r->control->data_head, tail = r->drained;
    atomic_thread_fence(memory_order_acquire);
    /* The kernel reports a loss only with the next record that fits. */
    v->has_lost_news |= r->has_news && r->size - (head - tail) < PATH_MAX;
    q->lender = (bks_span){data, r->size};
    for (record_header header; tail < head; tail += bks_max(header.size, sizeof header)) {
        size_t at = tail % r->size, room = r->size - at;
        memcpy(&header, data + at, sizeof header);
        bks_span record = {data + at, header.size};
        if (record.size > room) {
            record.data = memcpy(joined, data + at, room);
            memcpy(joined + room, data, record.size - room);
        }
        take_record(v, r, record, q);
    }
    r->drained = head;
    if (r->has_news)
        free_drained(r);
}

void events_drain(events *v, queue *q) {
    BKS_FOR_EACH (ring, r, v->rings)
        drain_ring(v, r, q);
}

void events_make_room(events *v, queue *q) {
    queue_stop_borrowing(q);
    BKS_FOR_EACH (ring, r, v->rings)
        free_drained(r);
}

events_totals events_stop(events *v) {
    events_totals sum = {0};
    BKS_FOR_EACH (open_event, e, v->files) {
        events_totals counts = {0};
        (void)ioctl(e->file, PERF_EVENT_IOC_DISABLE, 0);
        if (e->use == FOR_SAMPLES && read(e->file, &counts, sizeof counts) > 0) {
            sum.cpu_time += counts.cpu_time;
            sum.lost += counts.lost;
        }
    }
    return sum;
}

void events_close(events *v) {
    BKS_FOR_EACH (open_event, e, v->files)
        close(e->file);
    close_rings(v);
    bks_writer_deinit(&v->files);
    bks_map_deinit(&v->wait_ids, NULL);
}
