#include "publish/linux/jitdump_tables.h"

#include "base/array.h"
#include "base/ranges.h"
#include "format/dwarf/emit.h"
#include "jit/jit.h"
#include "registry/writer.h"

enum { CODE_ALIGNMENT = 8, MOST_PADDED_BYTES = 1 << 24, POINTER_FIELD = 4, RECENT_GAPS = 16 };

/* Where perf puts a function's unwind data. */
static uint64_t data_address(const bks_named_code *code) {
    return code->start + bks_align_up(code->end - code->start, CODE_ALIGNMENT);
}

static size_t shared_size(const bks_jitdump_tables *tables, const bks_named_code *code) {
    return tables->ends[code->start % BKS_JITDUMP_PHASES];
}

static uint64_t padded_size(const bks_jitdump_tables *tables, const bks_named_code *code) {
    return tables->address + shared_size(tables, code) - data_address(code);
}

/* Returns the header's size. */
static size_t append_header(const bks_cpu *cpu, uint64_t address, size_t frames_size,
                            bks_writer *bytes) {
    const bks_cfi cfi = {.cpu = cpu, .section = {address, frames_size, bytes->data}};
    size_t start = bytes->size;
    if (!bytes->failed)
        bks_cfi_write_linker_header(&cfi, address + start, bytes);
    return bytes->size - start;
}

/* The last function's header comes last, since its file serves them all. */
static void build_shared(bks_jitdump_tables *tables, const bks_contents *contents) {
    uint64_t end = contents->record->start + contents->record->code_size;
    tables->address = bks_align_up(end + CODE_ALIGNMENT - 1, CODE_ALIGNMENT);
    bks_eh_writer writer = {.out = &tables->shared, .address = tables->address};
    bks_eh_copy_all(&writer, &tables->cfi);
    bks_eh_finish(&writer);
    const size_t frames_size = tables->shared.size;
    bool is_used[BKS_JITDUMP_PHASES] = {false};
    size_t last = 0;
    for (size_t i = 0; i < contents->function_count; i++) {
        last = bks_contents_function(contents, i).start % BKS_JITDUMP_PHASES;
        is_used[last] = true;
    }
    for (size_t i = 1; i <= BKS_JITDUMP_PHASES; i++) {
        size_t phase = (last + i) % BKS_JITDUMP_PHASES;
        if (!is_used[phase])
            continue;
        (void)bks_write_zeros(&tables->shared, (phase - tables->shared.size) % BKS_JITDUMP_PHASES);
        tables->header_size =
            append_header(tables->cfi.cpu, tables->address, frames_size, &tables->shared);
        tables->ends[phase] = tables->shared.size;
    }
}

/* Why the tables cannot be shared, or NULL. */
static const char *find_obstacle(const bks_jitdump_tables *tables, const bks_contents *contents) {
    const bks_registry_region *record = contents->record;
    uint64_t end = record->start + record->code_size;
    uint64_t needed = tables->address + tables->shared.size - end;
    if (bks_entry_of(record)->adopted ? bks_registry_check_free(end, needed, NULL) != BKS_OK
                                      : needed > bks_arena_gap(record->code_size))
        return "there is no gap after its code for the tables";
    uint64_t total = 0;
    for (size_t i = 0; i < contents->function_count; i++) {
        const bks_named_code code = bks_contents_function(contents, i);
        total += padded_size(tables, &code);
    }
    bool is_too_much = total > MOST_PADDED_BYTES && contents->function_count > 1;
    return is_too_much ? "it has too many functions for one jitdump" : NULL;
}

static void complain(const bks_jit_options *options, const char *name, const char *reason) {
    bks_diagnose(options,
                 "a perf that uses libunwind will not unwind %s: %s; BACKSTAIR_BACKING="
                 "shared-object serves every perf",
                 name, reason);
}

/* The gap after adopted code is free only until its owner puts more code there, which is mostly
 * soon. `gap` is this region's, or empty. */
static void watch_gaps(const bks_registry_region *record, bks_range gap,
                       const bks_jit_options *options) {
    static bks_range gaps[RECENT_GAPS];
    static size_t next;
    for (bks_range *old = gaps; old < gaps + RECENT_GAPS; old++) {
        if (record->start >= old->end || record->start + record->code_size <= old->start)
            continue;
        const bks_registry_region *owner = bks_registry_holder(old->start - 1);
        if (owner && owner->id == old->value)
            complain(options, bks_contents_of(owner).name,
                     "there is no gap after its code any more");
        *old = (bks_range){0};
    }
    if (gap.end)
        gaps[next++ % RECENT_GAPS] = gap;
}

static void list_fdes(bks_jitdump_tables *tables) {
    bks_fde fde;
    bks_fault fault;
    for (uint64_t offset = 0; bks_cfi_next_fde(&tables->cfi, &offset, &fde, &fault) == BKS_OK;) {
        const bks_range range = {.start = fde.start, .end = fde.end, .value = fde.offset};
        (void)BKS_APPEND(tables->fdes, range);
    }
    bks_sort_by_start(&tables->fdes, sizeof(bks_range));
}

bool bks_jitdump_tables_init(bks_jitdump_tables *tables, const bks_contents *contents,
                             const bks_jit_options *options) {
    const bks_registry_region *record = contents->record;
    *tables = (bks_jitdump_tables){.cfi = bks_record_frames(record)};
    if (tables->cfi.section.size)
        build_shared(tables, contents);
    if (tables->shared.failed)
        return false;
    const char *obstacle = tables->shared.size ? find_obstacle(tables, contents) : NULL;
    if (obstacle) {
        complain(options, contents->name, obstacle);
        bks_writer_deinit(&tables->shared);
        list_fdes(tables);
    }
    bks_range gap = {0};
    if (tables->shared.size)
        gap = (bks_range){record->start + record->code_size, tables->address + tables->shared.size,
                          record->id, 0};
    if (bks_entry_of(record)->adopted)
        watch_gaps(record, gap, options);
    return !tables->fdes.failed;
}

void bks_jitdump_tables_deinit(bks_jitdump_tables *tables) {
    bks_writer_deinit(&tables->fdes);
    bks_writer_deinit(&tables->shared);
}

static void write_sizes(bks_writer *out, uint64_t size, uint64_t header_size, uint64_t mapped) {
    bks_write_u64(out, size);
    bks_write_u64(out, header_size);
    bks_write_u64(out, mapped);
}

/* perf makes all that precedes the header its .eh_frame section, the padding too. libdw drops the
 * search table unless the header points at that section's first byte. */
static void write_padded(const bks_jitdump_tables *tables, const bks_named_code *code,
                         bks_writer *out) {
    uint64_t size = padded_size(tables, code);
    write_sizes(out, size, tables->header_size, size);
    size_t start = out->size;
    (void)bks_write_zeros(out, size - shared_size(tables, code));
    bks_write_bytes(out, tables->shared.data, shared_size(tables, code));
    size_t field = out->size - tables->header_size + POINTER_FIELD;
    const uint32_t pointer = (uint32_t)(start - field);
    bks_writer_patch(out, field, &pointer, sizeof pointer);
}

static bool write_own(const bks_jitdump_tables *tables, const bks_named_code *code,
                      bks_writer *out) {
    bks_writer bytes = {0};
    bks_eh_writer writer = {.out = &bytes, .address = data_address(code)};
    const bks_range *all = BKS_ITEMS(tables->fdes, bks_range);
    bks_fde fde;
    bks_fault fault;
    for (size_t i = bks_count_at_or_below(&tables->fdes, sizeof *all, code->end - 1);
         i && all[i - 1].end > code->start; i--)
        if (bks_cfi_fde_at(&tables->cfi, all[i - 1].value, &fde, &fault) == BKS_OK)
            bks_eh_copy_fde(&writer, &tables->cfi, &fde);
    bks_eh_finish(&writer);
    bool has_table = bytes.size != 0;
    if (has_table) {
        size_t header_size = append_header(tables->cfi.cpu, writer.address, bytes.size, &bytes);
        write_sizes(out, bytes.size, header_size, 0);
        bks_write_bytes(out, bytes.data, bytes.size);
    }
    out->failed |= bytes.failed;
    bks_writer_deinit(&bytes);
    return has_table;
}

bool bks_jitdump_tables_write(const bks_jitdump_tables *tables, const bks_named_code *code,
                              bks_writer *out) {
    if (!tables->shared.size)
        return write_own(tables, code, out);
    write_padded(tables, code, out);
    return true;
}
