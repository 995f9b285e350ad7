#include "profile/jit_files.h"

#include "locate/file_owner.h"
#include "locate/locator.h"
#include "open.h"
#include "os/search.h"
#include "profile/system.h"

enum { MOST_FILES = 16, MOST_ANCESTORS = 8, MOST_CANDIDATES = 1 << 16, TAIL_SIZE = 64 };
#define MOST_BYTES (UINT64_C(4) << 30)

/* An entry is listed under each block that it touches, of the smallest size at which those are few.
 */
enum { LEVELS = 6, SMALLEST_BLOCK_BITS = 9, BITS_PER_LEVEL = 5 };

typedef struct jit_file {
    jit_files *of;
    const char *path; /* as the process knows it */
    bool is_map, is_vouched_for, is_finished;
    FILE *stream;
    uint64_t refused;        /* tells the last file that was, or 0 */
    uint64_t offset;         /* how much has been used */
    uint8_t tail[TAIL_SIZE]; /* the bytes before `offset`, which change if it is written anew */
    uint64_t looked_at, now, entry_count;
    uint64_t absences; /* looks in which it was not there */
    bks_jitdump_reader dump;
    bks_map blocks[LEVELS]; /* a bks_writer of jit_entry *, in the file's order */
} jit_file;

struct jit_files {
    tally *t;
    jit_files_owner owner;
    size_t holders, ancestors;
    jit_files *parent;
    uint64_t forked_at, bytes_read;
    jit_file *list[MOST_FILES]; /* the perf map first, so that the dumps win */
    size_t count;
    bks_scratch pool;
    bks_map frames;
};

static unsigned block_bits(unsigned level) { return SMALLEST_BLOCK_BITS + level * BITS_PER_LEVEL; }

static void set_times(const jit_file *file, jit_entry *entry) {
    const jit_files_owner *owner = &file->of->owner;
    entry->earliest = file->looked_at;
    entry->latest = file->now;
    /* Some JITs give the time of day, or none. */
    bool is_timed = !file->is_map && owner->is_monotonic && !file->dump.counts_cycles &&
                    entry->code.time && entry->code.time <= bks_min(file->now, BKS_BIT(60));
    if (is_timed)
        entry->earliest = entry->latest = entry->code.time;
}

static bks_status add_entry(void *context, const bks_perf_code *code) {
    jit_file *file = context;
    bks_scratch *pool = &file->of->pool;
    uint64_t last = code->start + code->size - 1;
    if (!code->size || code->size > UINT32_MAX || last < code->start)
        return BKS_OK;
    jit_entry *entry = cli_allocated(bks_scratch_take(pool, sizeof *entry));
    *entry = (jit_entry){.code = *code, .serial = file->entry_count++};
    entry->name = (const char *)code->name.data;
    if (file->is_map)
        entry->name = cli_allocated(bks_scratch_text(pool, entry->name, code->name.size));
    set_times(file, entry);
    unsigned level = 0;
    while (code->size >> block_bits(level) >= 1 << BITS_PER_LEVEL)
        level++;
    for (uint64_t at = code->start >> block_bits(level); at <= last >> block_bits(level); at++) {
        bks_writer *block =
            cli_allocated(bks_map_get_or_add(&file->blocks[level], at, sizeof *block));
        *(jit_entry **)cli_append(block, sizeof(jit_entry *)) = entry;
    }
    return BKS_OK;
}

static void add_file(jit_files *files, const char *path, bool is_map, bool is_vouched_for) {
    for (size_t i = 0; i < files->count; i++) {
        if (!strcmp(files->list[i]->path, path)) {
            files->list[i]->is_vouched_for |= is_vouched_for;
            return;
        }
    }
    if (files->count == MOST_FILES) {
        bks_warn(&files->t->warnings, "%s is not used: the limit is %d files for a process", path,
                 MOST_FILES);
        return;
    }
    jit_file *file = files->list[files->count++] = cli_allocated(calloc(1, sizeof *file));
    *file = (jit_file){.of = files,
                       .path = cli_allocated(bks_scratch_string(&files->pool, path)),
                       .is_map = is_map,
                       .is_vouched_for = is_vouched_for,
                       .dump = {.visit = add_entry, .context = file}};
}

jit_files *jit_files_create(tally *t, jit_files_owner owner) {
    char path[64];
    jit_files *files = cli_allocated(malloc(sizeof *files));
    *files = (jit_files){.t = t, .owner = owner, .holders = 1};
    (void)snprintf(path, sizeof path, "/tmp/perf-%" PRIu64 ".map", owner.inner_pid);
    add_file(files, path, true, false);
    (void)snprintf(path, sizeof path, "/tmp/jit-%" PRIu64 ".dump", owner.inner_pid);
    add_file(files, path, false, false);
    return files;
}

void jit_files_inherit(jit_files *child, jit_files *parent, uint64_t time) {
    if (parent->ancestors == MOST_ANCESTORS)
        return;
    parent->holders++;
    child->parent = parent;
    child->ancestors = parent->ancestors + 1;
    child->forked_at = time;
}

static void free_block(void *block) {
    bks_writer_deinit(block);
    free(block);
}

void jit_files_release(jit_files *files) {
    if (!files || --files->holders)
        return;
    for (size_t i = 0; i < files->count; i++) {
        jit_file *file = files->list[i];
        if (file->stream)
            (void)fclose(file->stream);
        bks_jitdump_reader_deinit(&file->dump);
        for (unsigned level = 0; level < LEVELS; level++)
            bks_map_deinit(&file->blocks[level], free_block);
        free(file);
    }
    jit_files_release(files->parent);
    bks_scratch_deinit(&files->pool);
    bks_map_deinit(&files->frames, NULL);
    free(files);
}

void jit_files_add_dump(jit_files *files, const char *path) { add_file(files, path, false, true); }

/* Why a file that only its name ties to the process cannot be used; or NULL. */
static const char *objection_to(const jit_file *file, const char *path) {
    enum { CLOCK_TICK = 20000000 };
    const jit_files_owner *owner = &file->of->owner;
    char proc[32];
    if (!owner->now) {
        bks_warn(&file->of->t->warnings,
                 "JIT names come from %s, which only its name ties to this recording", path);
        return NULL;
    }
    if (host_describe(file->stream).modified + CLOCK_TICK < owner->born)
        return "it is older than the process";
    (void)snprintf(proc, sizeof proc, "/proc/%" PRIu64, owner->pid);
    return bks_live_disowns(proc, path);
}

static void try_path(jit_file *file, const char *folder, const char *rest, bool is_chosen) {
    char path[BKS_LONGEST_PATH];
    if (file->stream || (!*folder && bks_is_network_path(rest)) ||
        snprintf(path, sizeof path, "%s%s", folder, rest) >= (int)sizeof path)
        return;
    file->stream = host_open_regular(path);
    if (!file->stream || is_chosen || file->is_vouched_for)
        return;
    /* Once the process has ended, there is less to hold a file against. */
    uint64_t modified = host_describe(file->stream).modified + 1;
    const char *objection = modified == file->refused ? "" : objection_to(file, path);
    if (!objection)
        return;
    if (*objection)
        bks_warn(&file->of->t->warnings, "%s is not used: %s", file->path, objection);
    (void)fclose(file->stream);
    file->stream = NULL;
    file->refused = modified;
}

static void open_file(jit_file *file) {
    const jit_files_owner *owner = &file->of->owner;
    const bks_open_options places = open_settings();
    char root[sizeof "/proc/18446744073709551615/root"];
    for (size_t i = 0; i < places.search_count; i++)
        try_path(file, places.search[i], strrchr(file->path, '/'), true);
    if (places.sysroot)
        try_path(file, places.sysroot, file->path, true);
    (void)snprintf(root, sizeof root, "/proc/%" PRIu64 "/root", owner->pid);
    if (owner->now)
        try_path(file, root, file->path, false);
    if (owner->pid == owner->inner_pid)
        try_path(file, "", file->path, false);
    if (file->stream)
        (void)setvbuf(file->stream, NULL, _IONBF, 0);
}

static size_t read_at(const jit_file *file, uint64_t offset, void *buffer, size_t size) {
    return host_seek(file->stream, offset) ? fread(buffer, 1, size, file->stream) : 0;
}

static void read_tail(const jit_file *file, uint8_t tail[TAIL_SIZE]) {
    size_t size = bks_min(file->offset, TAIL_SIZE);
    memset(tail, 0, TAIL_SIZE);
    (void)read_at(file, file->offset - size, tail, size);
}

/* Returns how much of the part it has used. */
static size_t parse(jit_file *file, bks_span part) {
    bks_error error;
    bks_status status;
    if (file->is_map) {
        /* A JIT that runs will finish its line. */
        while (file->of->owner.now && part.size && part.data[part.size - 1] != '\n')
            part.size--;
        status = bks_perf_map_read(part, add_entry, file, &error);
    } else {
        status = bks_jitdump_read_more(&file->dump, part, &error);
        part.size = bks_min(part.size, file->dump.offset - file->offset);
        file->is_finished |= status != BKS_OK;
    }
    if (status != BKS_OK)
        bks_warn(&file->of->t->warnings, "%s: %s", file->path, error.message);
    return part.size;
}

/* A JIT may extend its file with zeros ahead of what it writes. */
static bool has_news(const jit_file *file, uint64_t size) {
    uint64_t next = 0;
    return size > file->offset && read_at(file, file->offset, &next, sizeof next) && next;
}

/* Entries point into the result. Zeros that a JIT has put ahead are not worth keeping. */
static bks_span keep_rest(const jit_file *file, size_t size) {
    enum { ZEROS_KEPT = 4096 };
    char *read = cli_resize(NULL, size, 1);
    size_t end = size = read_at(file, file->offset, read, size);
    while (end && !read[end - 1])
        end--;
    size = bks_min(size, end + ZEROS_KEPT);
    const uint8_t *kept = cli_allocated(bks_scratch_text(&file->of->pool, read, size));
    free(read);
    file->of->bytes_read += size;
    return (bks_span){kept, size};
}

static void read_news(jit_file *file) {
    jit_files *files = file->of;
    uint8_t tail[TAIL_SIZE];
    read_tail(file, tail);
    bool is_rewritten = memcmp(tail, file->tail, sizeof tail) != 0;
    if (is_rewritten)
        file->offset = file->dump.offset = 0;
    uint64_t before = file->offset;
    uint64_t size = host_describe(file->stream).size;
    file->now = files->owner.now ? files->owner.now() : UINT64_MAX;
    if (has_news(file, size)) {
        size -= file->offset;
        if (size > MOST_BYTES - files->bytes_read) {
            bks_warn(&files->t->warnings, "%s is not read to its end: the limit is 4 GiB",
                     file->path);
            file->is_finished = true;
            return;
        }
        file->offset += parse(file, keep_rest(file, size));
    }
    if (file->offset != before || is_rewritten)
        read_tail(file, file->tail);
}

/* Most processes never write the file. What samples miss meanwhile, they get as late names. */
static bool is_worth_a_look(const jit_file *file, uint64_t now) {
    enum { PAUSE_FOR_EACH_ABSENCE = 2000000, LONGEST_PAUSE = 100000000 };
    return file->stream || file->is_vouched_for ||
           now - file->looked_at >= bks_min(file->absences * PAUSE_FOR_EACH_ABSENCE, LONGEST_PAUSE);
}

void jit_files_look(jit_files *files, bool is_last) {
    for (; files; files = files->parent) {
        for (size_t i = 0; i < files->count; i++) {
            jit_file *file = files->list[i];
            uint64_t before = files->owner.now ? files->owner.now() : 0;
            if (!is_last && !is_worth_a_look(file, before))
                continue;
            if (!file->stream && !file->is_finished)
                open_file(file);
            file->absences += !file->stream && files->owner.now;
            if (file->stream && !file->is_finished)
                read_news(file);
            file->looked_at = before;
            file->is_finished |= !files->owner.now;
        }
    }
}

typedef struct search {
    uint64_t address, time;
    const jit_entry *sure;  /* the last that had been written by then */
    const jit_entry *maybe; /* one that may have been */
    bool is_ambiguous;
    bool doubts_all;
} search;

static bool is_alike(const jit_entry *a, const jit_entry *b) {
    return bks_span_equals(a->code.name, b->code.name) &&
           (!a->code.frames.size || !b->code.frames.size ||
            (a->code.start == b->code.start && bks_span_equals(a->code.frames, b->code.frames)));
}

static uint64_t earliest_at(const void *entries, size_t index) {
    return ((jit_entry *const *)entries)[index]->earliest;
}

static void search_block(search *s, const bks_writer *block) {
    jit_entry *const *entries = BKS_ITEMS(*block, jit_entry *);
    size_t count = bks_bisect(entries, BKS_ITEM_COUNT(*block, jit_entry *), s->time, earliest_at);
    for (size_t i = count; i-- > 0 && !s->is_ambiguous;) {
        const jit_entry *entry = entries[i];
        s->is_ambiguous = count - i > MOST_CANDIDATES;
        if (s->address - entry->code.start >= entry->code.size || entry->earliest > s->time)
            continue;
        if (entry->latest > s->time || s->doubts_all) {
            s->is_ambiguous |= s->maybe && !is_alike(s->maybe, entry);
            s->maybe = s->maybe && s->maybe->code.frames.size ? s->maybe : entry;
            continue;
        }
        if (!s->sure || entry->serial > s->sure->serial)
            s->sure = entry;
        return;
    }
}

/* A JIT that writes both kinds says the same in each, and its dump says it more exactly. */
static const jit_entry *search_file(const jit_file *file, search *s) {
    for (unsigned level = 0; level < LEVELS; level++) {
        const bks_writer *block =
            bks_map_get(&file->blocks[level], s->address >> block_bits(level));
        if (block)
            search_block(s, block);
    }
    s->is_ambiguous |= s->sure && s->maybe && !is_alike(s->sure, s->maybe);
    return s->sure ? s->sure : s->maybe;
}

const jit_entry *jit_files_find(const jit_files *files, uint64_t address, uint64_t time,
                                bool *is_ambiguous) {
    *is_ambiguous = false;
    for (; files; time = files->forked_at, files = files->parent) {
        for (size_t i = files->count; i-- > 0;) {
            search s = {.address = address, .time = time};
            const jit_entry *found = search_file(files->list[i], &s);
            *is_ambiguous = s.is_ambiguous;
            if (found || s.is_ambiguous)
                return s.is_ambiguous ? NULL : found;
        }
    }
    return NULL;
}

const jit_entry *jit_files_find_sole(const jit_files *files, uint64_t address) {
    search s = {.address = address, .time = UINT64_MAX, .doubts_all = true};
    const jit_entry *found = NULL;
    for (size_t i = 0; i < files->count; i++)
        found = search_file(files->list[i], &s);
    return found && !s.is_ambiguous && found->earliest != found->latest ? found : NULL;
}

const location *jit_files_frame(jit_files *files, const jit_entry *entry, uint64_t address) {
    uint64_t key = bks_address(entry) * BKS_HASH_FACTOR + address;
    location *f = bks_map_get(&files->frames, key);
    if (f)
        return f;
    if (entry->code.is_unfinished)
        bks_warn(&files->t->warnings,
                 "a perf map's last line has no end, so its name may be cut short");
    bks_symbol symbol = {.function = entry->name};
    bks_jitdump_line_reader lines = bks_jitdump_lines(&entry->code);
    for (bks_jitdump_line line; files->t->has_lines && bks_jitdump_next_line(&lines, &line) &&
                                line.offset <= address - entry->code.start;) {
        symbol.file = line.file;
        symbol.line = line.line;
    }
    f = tally_new_frame(files->t, FRAME_JIT, NULL, address);
    tally_name_frame(files->t, f, &symbol);
    tally_put(&files->frames, key, f);
    return f;
}
