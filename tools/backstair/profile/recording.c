#include "profile/recording.h"

#include "format/perf/perf.h"
#include "host.h"
#include "image/elf/elf.h"
#include "open.h"
#include "os/file.h"
#include "profile/header.h"
#include "profile/machine.h"
#include "profile/queue.h"
#include "profile/unpack.h"
#include "progress.h"

/* perf's own types of record. */
enum {
    RECORD_ATTR = 64,
    RECORD_TRACING_DATA = 66,
    RECORD_BUILD_ID = 67,
    RECORD_FINISHED_ROUND = 68,
    RECORD_AUXTRACE = 71,
    RECORD_FEATURE = 80,
    RECORD_COMPRESSED = 81,
    RECORD_COMPRESSED2 = 83
};

enum { MOST_QUEUED = 256 << 20 };

typedef struct recording {
    input in;
    header head;
    unpacker packed;
    queue waiting;
    machine m;
    const char *problem; /* it ends the reading */
    bool has_begun;
    event_layout chosen;
    uint64_t newest, newest_of_last_round, last_sample;
    uint64_t samples, other_samples, damaged;
    bks_map vouched; /* bks_mapping, by the hash of a path and an inode */
} recording;

static const char *choose_cpu(recording *r) {
    enum { ARM_PC_BIT = 32 };
    const char *name = r->head.machine;
    uint64_t mask = r->chosen.register_mask;
    if (name && (!strcmp(name, "aarch64") || !strcmp(name, "arm64")))
        r->m.arch = BKS_ARCH_AARCH64;
    else if (name && strcmp(name, "x86_64") != 0)
        return "it was recorded on a CPU other than x86-64 and AArch64";
    else if (name || mask)
        r->m.arch = !name && (mask & BKS_BIT(ARM_PC_BIT)) ? BKS_ARCH_AARCH64 : BKS_ARCH_X86_64;
    else
        r->m.arch = bks_target_arch(bks_target_self());
    return NULL;
}

static const char *choose_event(recording *r) {
    BKS_FOR_EACH (event_layout, layout, r->head.layouts) {
        if (layout->has_stacks && !event_layout_is_dummy(layout)) {
            r->chosen = *layout;
            return choose_cpu(r);
        }
    }
    return "it has no stacks; record with perf record --call-graph dwarf";
}

/* A pipe has told of its events and its machine by the first of the kernel's records. */
static void begin(recording *r) {
    machine *m = &r->m;
    r->has_begun = true;
    r->problem = choose_event(r);
    m->is_monotonic = r->chosen.is_monotonic;
    m->stack_size = r->chosen.stack_size;
    m->t->weighs_time = event_layout_is_clock(&r->chosen);
    kernel_recognize(&m->kernel, header_build_id(&r->head, "[kernel.kallsyms]"),
                     r->head.release ? r->head.release : "", r->in.about.modified);
    bks_span id = header_build_id(&r->head, "[vdso]");
    bks_elf vdso;
    m->has_our_vdso = m->kernel.is_ours;
    if (id.size && bks_elf_parse(host_vdso(), &vdso, NULL) == BKS_OK)
        m->has_our_vdso = bks_span_equals(id, bks_elf_build_id(&vdso));
}

static void take_own_build_id(tally *t, bks_mapping *mapping) {
    bks_span bytes = {NULL, 0}, id = {NULL, 0};
    bks_elf elf;
    if (bks_os_map_file(mapping->path, &bytes, NULL) == BKS_OK &&
        bks_elf_parse(bytes, &elf, NULL) == BKS_OK)
        id = bks_elf_build_id(&elf);
    if (id.size && id.size <= UINT8_MAX) {
        mapping->build_id = memcpy(tally_take(t, id.size), id.data, id.size);
        mapping->build_id_size = (uint32_t)id.size;
    }
    bks_os_unmap_file(bytes);
}

/* Without a build ID, a file is the one that ran if it has that inode and is older than the
 * recording. If it is newer, it is not, and a path that leads nowhere takes its place. */
static void judge_file(const recording *r, bks_mapping *mapping) {
    const bks_open_options places = open_settings();
    tally *t = r->m.t;
    FILE *file = host_open_regular(mapping->path);
    if (!file)
        return;
    bool is_newer = host_describe(file).modified > r->in.about.modified;
    (void)fclose(file);
    if (is_newer && !places.sysroot && !places.search_count) {
        size_t size = strlen(mapping->path) + sizeof " (replaced)";
        char *path = tally_take(t, size);
        (void)snprintf(path, size, "%s (replaced)", mapping->path);
        mapping->path = path;
    } else if (!is_newer && !places.sysroot && bks_os_file_inode(mapping->path) == mapping->inode) {
        take_own_build_id(t, mapping);
    }
}

static void identify(recording *r, bks_mapping *mapping) {
    bks_span id = header_build_id(&r->head, mapping->path);
    if (mapping->build_id_size || *mapping->path != '/' || mapping->path[1] == '/' ||
        (mapping->flags & BKS_MAPPING_SHARED) || bks_is_jitdump_path(mapping->path))
        return;
    if (id.size || !r->in.about.is_regular) {
        mapping->build_id = id.data;
        mapping->build_id_size = (uint32_t)id.size;
        return;
    }
    uint64_t key = bks_hash_bytes(mapping->path, strlen(mapping->path)) + mapping->inode;
    bks_mapping *known = bks_map_get(&r->vouched, key);
    if (!known) {
        known = tally_take(r->m.t, sizeof *known);
        known->inode = mapping->inode;
        known->path = cli_allocated(bks_scratch_string(&r->m.t->pool, mapping->path));
        judge_file(r, known);
        tally_put(&r->vouched, key, known);
    }
    mapping->path = known->path;
    mapping->build_id = known->build_id;
    mapping->build_id_size = known->build_id_size;
}

static void deliver(recording *r, uint64_t latest) {
    for (event *e;
         (e = queue_take(&r->waiting, r->waiting.bytes > MOST_QUEUED ? UINT64_MAX : latest));) {
        if (e->kind == EVENT_SAMPLE)
            r->last_sample = e->time;
        if (e->kind == EVENT_MAP && e->time && e->time < r->last_sample)
            bks_warn(&r->m.t->warnings, "the records are too far out of order, so some samples "
                                        "met the wrong mappings; record with a smaller -m");
        if (e->kind == EVENT_MAP)
            identify(r, &e->mapping);
        machine_take(&r->m, e);
        free(e);
    }
}

/* A CPU with two kinds of core has the same event for each, told apart in the upper half. */
static bool is_chosen(const recording *r, const event_layout *layout) {
    return layout->type == r->chosen.type && layout->has_stacks &&
           (uint32_t)layout->config == (uint32_t)r->chosen.config;
}

static void take_event(recording *r, bks_span record) {
    if (!r->has_begun)
        begin(r);
    event_layout *layout = header_layout_of(&r->head, record);
    event e;
    if (r->problem)
        return;
    layout->arch = r->m.arch;
    if (!event_decode(layout, record, &e)) {
        r->damaged++;
        return;
    }
    bool is_other = e.kind == EVENT_SAMPLE && !is_chosen(r, layout);
    r->other_samples += is_other;
    if (is_other || e.kind == EVENT_IGNORED)
        return;
    r->samples += e.kind == EVENT_SAMPLE;
    r->newest = bks_max(r->newest, e.time);
    queue_add(&r->waiting, &e);
    if (r->waiting.bytes > MOST_QUEUED)
        deliver(r, 0);
}

/* perf has emptied each CPU's buffer once more, so nothing can still come from before the last
 * time that it did. */
static void finish_round(recording *r) {
    deliver(r, r->newest_of_last_round);
    r->newest_of_last_round = r->newest;
    if (host_was_interrupted() && r->in.about.is_regular)
        r->problem = "the reading was interrupted";
}

static size_t take_unpacked(void *context, bks_span plain) {
    recording *r = context;
    size_t at = 0;
    record_header head;
    bks_span record;
    while (!r->problem && bks_span_copy(plain, at, &head, sizeof head) &&
           bks_span_slice(plain, at, head.size, &record)) {
        if (head.size < sizeof head)
            r->problem = "its compressed data is damaged";
        else if (head.type < RECORD_ATTR)
            take_event(r, record);
        at += head.size;
    }
    return at;
}

static void take_packed(recording *r, bks_span packed) {
    const char *problem = unpack(&r->packed, packed, take_unpacked, r);
    if (!r->problem)
        r->problem = problem;
}

/* Returns the size of any data that follows the record. */
static uint64_t take_record(recording *r, record_header head, bks_span record) {
    bks_reader body = bks_reader_over(record);
    bks_reader_skip(&body, sizeof head);
    switch (head.type) {
    case RECORD_ATTR:
        header_add_event(&r->head, bks_reader_rest(&body));
        break;
    case RECORD_FEATURE:
        header_add_feature(&r->head, bks_reader_rest(&body));
        break;
    case RECORD_BUILD_ID:
        header_add_build_id(&r->head, head.misc, bks_reader_rest(&body));
        break;
    case RECORD_FINISHED_ROUND:
        finish_round(r);
        break;
    case RECORD_COMPRESSED:
        take_packed(r, bks_reader_rest(&body));
        break;
    case RECORD_COMPRESSED2:
        take_packed(r, bks_read_span(&body, bks_read_u64(&body)));
        break;
    case RECORD_TRACING_DATA:
        return bks_align_up(bks_read_u32(&body), sizeof(uint64_t));
    case RECORD_AUXTRACE:
        return bks_read_u64(&body);
    default:
        if (head.type < RECORD_ATTR)
            take_event(r, record);
    }
    return 0;
}

static const char cut_short[] = "it is cut short, or perf is still writing it";

/* Returns false at the end. */
static bool read_record(recording *r) {
    input *in = &r->in;
    record_header head;
    bks_span start = input_peek(in, sizeof head);
    if (!bks_span_copy(start, 0, &head, sizeof head)) {
        if (start.size || r->head.is_unfinished || r->head.data_end != UINT64_MAX)
            r->problem = cut_short;
        return false;
    }
    bks_span record = input_take(in, head.size);
    uint64_t next;
    if (head.size < sizeof head)
        r->problem = "it has a damaged record";
    else if (record.size < head.size ||
             !bks_add(take_record(r, head, record), in->position, &next) || !input_seek(in, next))
        r->problem = cut_short;
    return !r->problem;
}

static void read_records(recording *r) {
    enum { RECORDS_TO_A_REPORT = 1024 };
    for (size_t count = 1; r->in.position < r->head.data_end && read_record(r); count++)
        if (count % RECORDS_TO_A_REPORT == 0)
            progress_report(NULL, "reading the recording", r->in.position, r->in.about.size);
    if (ferror(r->in.stream))
        r->problem = host_was_interrupted() ? "the reading was interrupted" : "it cannot be read";
    if (!r->has_begun && !r->problem)
        begin(r);
    deliver(r, UINT64_MAX);
}

static void report(const recording *r) {
    enum { FEW_PARTS = 20, LONG_COPY = 60000 };
    bks_warnings *warnings = &r->m.t->warnings;
    if (r->problem && r->samples)
        bks_warn(warnings, "the profile has the recording only up to sample %" PRIu64 ": %s",
                 r->samples, r->problem);
    if (r->m.copies_cut > r->samples / FEW_PARTS && r->chosen.stack_size < LONG_COPY)
        bks_warn(warnings,
                 "many stacks are cut where perf's copy of %" PRIu32 " bytes ends; record with "
                 "--call-graph dwarf,65528",
                 r->chosen.stack_size);
    if (r->damaged)
        bks_warn(warnings, "%" PRIu64 " damaged records are left out", r->damaged);
    if (r->other_samples)
        bks_warn(warnings,
                 "%" PRIu64 " samples are left out, since only the first event with stacks is used",
                 r->other_samples);
}

const char *recording_read(tally *t, FILE *stream) {
    recording r = {0};
    input_init(&r.in, stream);
    r.waiting.lender = r.in.mapped;
    machine_init(&r.m, t);
    r.problem = header_read(&r.head, &r.in);
    if (!r.problem)
        read_records(&r);
    machine_finish(&r.m, 0);
    report(&r);
    input_deinit(&r.in);
    header_deinit(&r.head);
    unpacker_deinit(&r.packed);
    queue_deinit(&r.waiting);
    bks_map_deinit(&r.vouched, NULL);
    return r.samples ? NULL : r.problem;
}
