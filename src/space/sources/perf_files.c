/* Finds a process's perf maps and jitdump files. They are read again only once one has changed. */
#include <stdlib.h>

#include "base/ranges.h"
#include "format/perf/perf.h"
#include "locate/file_owner.h"
#include "os/file.h"
#include "os/search.h"
#include "registry/record.h"
#include "space/sources/perf_record.h"
#include "space/target.h"

enum { MAX_FILES = 16, MAX_GIBIBYTES = 4 };

/* Each move of some code gets a copy of its tables, so a small file could take any amount of
 * memory. This much may be copied beyond the file's own size. */
enum { MAX_REPEATED_TABLES = 64 << 20 };

typedef struct perf_file {
    char *path;
    bks_span bytes;
} perf_file;

/* A path that was tried, and what lay there. */
typedef struct place {
    const char *path;
    uint64_t version;
} place;

typedef struct entry {
    bks_perf_code code;
    size_t file;
} entry;

typedef struct perf_files {
    bool is_current; /* since the last refresh */
    uint64_t inputs; /* what chose the places; 0 if they must be read again whatever they hold */
    bks_writer places;
    bks_scratch paths;
    uint64_t bytes_read;
    bks_writer files, entries;
    bks_ranges ranges;
    bks_map records;      /* by entry, once it has been asked for */
    uint64_t table_bytes; /* of the files, that were read to make those */
} perf_files;

typedef struct file_kind {
    bks_status (*read)(bks_span file, bks_perf_visitor visit, void *context, bks_error *error);
    bool needs_owner_check; /* only its name ties it to the process */
} file_kind;

static const file_kind perf_map = {bks_perf_map_read, true};
static const file_kind jitdump = {bks_jitdump_read, false};
static const file_kind unmapped_jitdump = {bks_jitdump_read, true};

static bks_status add_entry(void *context, const bks_perf_code *code) {
    perf_files *perf = context;
    if (code->size > UINT32_MAX)
        return BKS_OK;
    entry fresh = {*code, BKS_ITEM_COUNT(perf->files, perf_file) - 1};
    bks_ranges_add(&perf->ranges, code->start, code->size, BKS_ITEM_COUNT(perf->entries, entry));
    bks_write_bytes(&perf->entries, &fresh, sizeof fresh);
    return perf->entries.failed ? BKS_ERROR_NO_MEMORY : BKS_OK;
}

static bool check_owner(bks_space *space, const char *path) {
    const char *reason =
        bks_locator_is_live(&space->locator) ? bks_live_disowns(space->locator.proc, path) : NULL;
    if (reason)
        bks_warn(&space->warnings, "%s is not used: %s", path, reason);
    else if (!bks_locator_is_live(&space->locator))
        bks_warn(&space->warnings, "JIT names come from %s, which only its name ties to this core",
                 path);
    return !reason;
}

/* A JIT may truncate its file at any moment. Gives BKS_ERROR_NOT_FOUND for any failure. */
static bks_status copy_file(perf_files *perf, bks_space *space, const char *path, bks_span *bytes) {
    bks_error error;
    bool has_room = BKS_ITEM_COUNT(perf->files, perf_file) < MAX_FILES;
    uint64_t room = has_room ? ((uint64_t)MAX_GIBIBYTES << 30) - perf->bytes_read : 0;
    bks_status status = bks_os_copy_file(path, room, bytes, &error);
    if (status == BKS_OK && has_room) {
        perf->bytes_read += bytes->size;
        return BKS_OK;
    }
    if (status == BKS_ERROR_LIMIT)
        bks_warn(&space->warnings,
                 "%s is not used: the limit on perf maps and jitdumps is %d files and %d GiB", path,
                 MAX_FILES, MAX_GIBIBYTES);
    else if (status != BKS_OK && status != BKS_ERROR_NOT_FOUND)
        bks_warn(&space->warnings, "%s", error.message);
    if (status != BKS_OK && bks_is_host_failure(&error))
        perf->inputs = 0;
    return BKS_ERROR_NOT_FOUND;
}

/* A JIT that extends its file ahead writes through a mapping, which need not change its time. */
static bool ends_in_zeros(bks_span bytes) {
    static const uint8_t zeros[64];
    return bytes.size >= sizeof zeros &&
           memcmp(bytes.data + bytes.size - sizeof zeros, zeros, sizeof zeros) == 0;
}

/* Gives BKS_ERROR_NOT_FOUND if there is no such file. It goes by `name` from then on. `is_chosen`
 * says that the user named its folder, or that the target gave it. */
static bks_status try_path(perf_files *perf, bks_space *space, const file_kind *kind,
                           const char *path, const char *name, bool is_chosen) {
    perf_file file = {0};
    bks_error error;
    const place here = {bks_scratch_string(&perf->paths, path), bks_os_file_version(path)};
    bks_write_bytes(&perf->places, &here, sizeof here);
    if (!here.path || perf->places.failed)
        return BKS_ERROR_NO_MEMORY;
    BKS_TRY(copy_file(perf, space, path, &file.bytes));
    if (ends_in_zeros(file.bytes))
        perf->inputs = 0;
    bool is_fit = is_chosen || !kind->needs_owner_check || check_owner(space, path);
    if (is_fit && (file.path = bks_copy_text(name, strlen(name))))
        bks_write_bytes(&perf->files, &file, sizeof file);
    if (!file.path || perf->files.failed) {
        free(file.path);
        bks_os_unmap_file(file.bytes);
        return is_fit ? BKS_ERROR_NO_MEMORY : BKS_OK;
    }
    bks_status status = kind->read(file.bytes, add_entry, perf, &error);
    if (status != BKS_OK && status != BKS_ERROR_NO_MEMORY)
        bks_warn(&space->warnings, "%s: %s", name, error.message);
    return status == BKS_ERROR_NO_MEMORY ? status : BKS_OK;
}

static bks_status try_file(perf_files *perf, bks_space *space, const file_kind *kind,
                           const char *folder, const char *rest, bool is_chosen) {
    char path[BKS_LONGEST_PATH];
    if ((!*folder && bks_is_network_path(rest)) ||
        snprintf(path, sizeof path, "%s%s", folder, rest) >= (int)sizeof path)
        return BKS_ERROR_NOT_FOUND;
    return try_path(perf, space, kind, path, path, is_chosen);
}

static bks_status try_copy(perf_files *perf, bks_space *space, const file_kind *kind,
                           const char *path) {
    const char *copy = space->locator.find_file(space->locator.context, path, 0);
    perf->inputs = 0; /* the next copy may lie elsewhere */
    return copy ? try_path(perf, space, kind, copy, path, true) : BKS_ERROR_NOT_FOUND;
}

/* `path` is the process's own name for the file. Fails only for lack of memory. */
static bks_status read_file(perf_files *perf, bks_space *space, const file_kind *kind,
                            const char *path) {
    bool is_of_other_machine = space->locator.find_file != NULL;
    bks_status status =
        is_of_other_machine ? try_copy(perf, space, kind, path) : BKS_ERROR_NOT_FOUND;
    for (size_t i = 0; status == BKS_ERROR_NOT_FOUND && i < space->locator.search_count; i++)
        status = try_file(perf, space, kind, space->locator.search[i], strrchr(path, '/'), true);
    if (status == BKS_ERROR_NOT_FOUND && space->locator.sysroot)
        status = try_file(perf, space, kind, space->locator.sysroot, path, true);
    char root[sizeof space->locator.proc + sizeof "/root"] = "";
    if (bks_locator_is_live(&space->locator))
        (void)snprintf(root, sizeof root, "%s/root", space->locator.proc);
    if (status == BKS_ERROR_NOT_FOUND && !is_of_other_machine)
        status = try_file(perf, space, kind, root, path, false);
    return status == BKS_ERROR_NOT_FOUND ? BKS_OK : status;
}

/* The jitdump files come last and so win, since they follow moves and have lines. */
static bks_status read_files(perf_files *perf, bks_space *space) {
    char path[64];
    uint64_t pid = space->pid;
    (void)snprintf(path, sizeof path, "/tmp/perf-%" PRIu64 ".map", pid);
    if (pid)
        BKS_TRY(read_file(perf, space, &perf_map, path));
    size_t size_before = perf->files.size;
    BKS_FOR_EACH (bks_mapping, mapping, space->mappings)
        if (!mapping->offset && bks_is_jitdump_path(mapping->path))
            BKS_TRY(read_file(perf, space, &jitdump, mapping->path));
    (void)snprintf(path, sizeof path, "/tmp/jit-%" PRIu64 ".dump", pid);
    if (pid && perf->files.size == size_before)
        BKS_TRY(read_file(perf, space, &unmapped_jitdump, path));
    return bks_ranges_sort(&perf->ranges) ? BKS_OK : BKS_ERROR_NO_MEMORY;
}

static bks_registry_region *record_of(perf_files *perf, bks_space *space, const entry *of) {
    const perf_file *file = &BKS_ITEMS(perf->files, perf_file)[of->file];
    bks_perf_code code = of->code;
    if (code.is_unfinished)
        bks_warn(&space->warnings, "%s: the last line has no end, so its name may be cut short",
                 file->path);
    if ((code.lines.size || code.frames.size) &&
        perf->table_bytes > file->bytes.size + MAX_REPEATED_TABLES) {
        bks_warn(&space->warnings,
                 "%s: moved code repeats over 64 MiB of lines and tables, so some are left out",
                 file->path);
        code.lines.size = code.frames.size = 0;
    }
    perf->table_bytes += code.lines.size + code.frames.size;
    return bks_perf_record(&code, strrchr(file->path, '/') + 1, space->target->cpu);
}

static void deinit(bks_space *space, void *state) {
    perf_files *perf = state;
    (void)space;
    BKS_FOR_EACH (perf_file, file, perf->files) {
        free(file->path);
        bks_os_unmap_file(file->bytes);
    }
    bks_writer_deinit(&perf->places);
    bks_scratch_deinit(&perf->paths);
    bks_writer_deinit(&perf->files);
    bks_writer_deinit(&perf->entries);
    bks_ranges_deinit(&perf->ranges);
    bks_map_deinit(&perf->records, free);
    *perf = (perf_files){0};
}

static uint64_t inputs_of(const bks_space *space) {
    uint64_t key[2] = {space->pid,
                       bks_hash_bytes(space->locator.proc, strlen(space->locator.proc))};
    BKS_FOR_EACH (bks_mapping, mapping, space->mappings)
        if (bks_is_jitdump_path(mapping->path))
            key[1] += bks_hash_bytes(mapping->path, strlen(mapping->path));
    return bks_hash_bytes(key, sizeof key) | 1;
}

static bool is_unchanged(const perf_files *perf, uint64_t inputs) {
    const place *places = BKS_ITEMS(perf->places, place);
    for (size_t i = 0; perf->inputs == inputs && i < BKS_ITEM_COUNT(perf->places, place); i++)
        if (places[i].version == BKS_FILE_UNCERTAIN ||
            bks_os_file_version(places[i].path) != places[i].version)
            return false;
    return perf->inputs == inputs;
}

static bks_status bring_up_to_date(perf_files *perf, bks_space *space) {
    uint64_t inputs = inputs_of(space);
    if (!is_unchanged(perf, inputs)) {
        deinit(space, perf);
        perf->inputs = inputs;
        if (read_files(perf, space) != BKS_OK) {
            deinit(space, perf);
            return BKS_ERROR_NO_MEMORY;
        }
    }
    perf->is_current = true;
    return BKS_OK;
}

static void forget(bks_space *space, void *state) {
    (void)space;
    ((perf_files *)state)->is_current = false;
}

static bks_status find(bks_space *space, void *state, uint64_t pc, bks_module *module,
                       bks_pin *pin) {
    perf_files *perf = state;
    (void)pin;
    if (bks_space_is_unmapped(space, pc))
        return BKS_ERROR_NOT_FOUND;
    if (!perf->is_current)
        BKS_TRY(bring_up_to_date(perf, space));
    const bks_range *range = bks_ranges_find(&perf->ranges, pc);
    if (!range)
        return BKS_ERROR_NOT_FOUND;
    bks_registry_region *record = bks_map_get(&perf->records, range->value);
    if (!record) {
        record = record_of(perf, space, &BKS_ITEMS(perf->entries, entry)[range->value]);
        if (!record || !bks_map_put(&perf->records, range->value, record)) {
            free(record);
            return BKS_ERROR_NO_MEMORY;
        }
    }
    *module = (bks_module){0};
    return bks_record_describe(bks_record_span(record), module) ? BKS_OK : BKS_ERROR_NOT_FOUND;
}

const bks_code_source bks_perf_files_source = {.state_size = sizeof(perf_files),
                                               .serves = BKS_SERVES_LINUX_PROCESSES,
                                               .is_foreign = true,
                                               .find = find,
                                               .forget = forget,
                                               .deinit = deinit};
