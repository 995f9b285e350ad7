/* jit-PID.dump, as in perf's jitdump-specification.txt.
 *
 * `perf inject` makes a file of each function, with its unwind data right after its code, and
 * pretends that the process mapped all of it. It later reads the tables by address, from whichever
 * file was mapped there last. Among packed functions that is a neighbour's code. So the arena
 * leaves a gap after each region, and each function's data is padded to put the same tables in that
 * gap:
 *
 *     | f | g | h | .eh_frame | .eh_frame_hdr |
 *     | f |  pad  | .eh_frame | .eh_frame_hdr |
 *         | g |pad| .eh_frame | .eh_frame_hdr |
 *
 * In each file the header lies a multiple of 4 bytes from the function's start, so packed functions
 * need up to four copies of it. The last function's comes last, since its file serves them all.
 */
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "format/dwarf/constants.h"
#include "format/dwarf/emit.h"
#include "jit/jit.h"
#include "os/environment.h"
#include "os/self.h"
#include "publish/contents.h"
#include "publish/linux/perf_file.h"
#include "publish/publishers.h"
#include "registry/writer.h"

enum {
    MAGIC = 0x4a695444,
    VERSION = 1,
    CODE_ALIGNMENT = 8,
    HEADER_ALIGNMENT = 4,
    MAX_UNWIND_BYTES = 1 << 26
};
enum { CODE_LOAD = 0, CODE_DEBUG_INFO = 2, CODE_UNWINDING_INFO = 4 };

typedef struct file_header {
    uint32_t magic, version, size, machine, padding, pid;
    uint64_t time, flags;
} file_header;

typedef struct record_header {
    uint32_t kind, size;
    uint64_t time;
} record_header;

typedef struct code_load {
    record_header header;
    uint32_t pid, thread;
    uint64_t virtual_address, code_address, code_size, index;
} code_load;

typedef struct region_tables {
    uint64_t address;
    bks_writer bytes;
    size_t frames_size, header_size;
    size_t ends[HEADER_ALIGNMENT]; /* of each header, by a function's start modulo 4 */
} region_tables;

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static void write_header(bks_writer *out) {
    const file_header header = {
        MAGIC, VERSION, sizeof header, BKS_HOST_CPU.elf_machine, 0, (uint32_t)getpid(), now(), 0};
    bks_write_bytes(out, &header, sizeof header);
}

static size_t begin_record(bks_writer *out, uint32_t kind) {
    size_t start = out->size;
    bks_write_bytes(out, &(record_header){.kind = kind}, sizeof(record_header));
    return start;
}

static void end_record(bks_writer *out, size_t start) {
    uint32_t size = (uint32_t)(out->size - start);
    bks_writer_patch(out, start + offsetof(record_header, size), &size, sizeof size);
}

/* perf names a file after each load's index, which the offset keeps unique among copies of the
 * library. It orders loads by time, and a function's must follow those that it is laid over. */
static void place(bks_writer *bytes, uint64_t offset) {
    enum { SHORTEST_LOAD = 32 };
    static uint64_t time;
    time = bks_max(time, now());
    record_header header;
    for (size_t at = 0; bks_span_copy(bks_writer_span(bytes), at, &header, sizeof header);
         at += header.size) {
        uint64_t index = (offset + at) / SHORTEST_LOAD;
        bks_writer_patch(bytes, at + offsetof(record_header, time), &time, sizeof time);
        if (header.kind == CODE_LOAD) {
            bks_writer_patch(bytes, at + offsetof(code_load, index), &index, sizeof index);
            time++;
        }
    }
}

static void write_line(bks_writer *out, const bks_contents *contents, size_t line,
                       uint64_t address) {
    const char *file = contents->strings + contents->lines[line].file;
    bks_write_u64(out, address);
    bks_write_u32(out, contents->lines[line].line);
    bks_write_u32(out, 0); /* no discriminator */
    bks_write_printable(out, *file ? file : "<unknown>");
    bks_write_u8(out, 0);
}

static void write_lines(bks_writer *out, const bks_contents *contents, const bks_named_code *code) {
    if (code->first_line >= code->end_line)
        return;
    size_t start = begin_record(out, CODE_DEBUG_INFO);
    bks_write_u64(out, code->start);
    size_t count_offset = out->size;
    uint64_t count = 1;
    bks_write_u64(out, count);
    for (size_t i = code->first_line; i < code->end_line; i++) {
        uint64_t address;
        if (bks_contents_line_start(contents, code, i, &address)) {
            write_line(out, contents, i, address);
            count++;
        }
    }
    /* perf ends the sequence at the last entry, which would leave the last line no bytes. */
    write_line(out, contents, code->end_line - 1, code->end);
    bks_writer_patch(out, count_offset, &count, sizeof count);
    end_record(out, start);
}

static int by_start(const void *a, const void *b) {
    int32_t left = *(const int32_t *)a;
    int32_t right = *(const int32_t *)b;
    return (left > right) - (left < right);
}

/* perf takes only the encodings that linkers write. */
static void append_header(region_tables *tables, size_t phase) {
    bks_writer *out = &tables->bytes;
    (void)bks_write_zeros(out, (phase - out->size) % HEADER_ALIGNMENT);
    const uint64_t here = tables->address + out->size;
    const bks_cfi cfi = {.cpu = &BKS_HOST_CPU,
                         .section = {tables->address, tables->frames_size, out->data}};
    bks_writer pairs = {0};
    bks_fde fde;
    bks_fault fault;
    for (uint64_t offset = 0; bks_cfi_next_fde(&cfi, &offset, &fde, &fault) == BKS_OK;) {
        bks_write_u32(&pairs, (uint32_t)(fde.start - here));
        bks_write_u32(&pairs, (uint32_t)(tables->address + fde.offset - here));
    }
    size_t count = pairs.size / (2 * sizeof(int32_t));
    if (count > 1)
        qsort(pairs.data, count, 2 * sizeof(int32_t), by_start);
    static const uint8_t encodings[] = {1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
                                        DW_EH_PE_datarel | DW_EH_PE_sdata4};
    bks_write_bytes(out, encodings, sizeof encodings);
    bks_write_u32(out, (uint32_t)(0 - out->size));
    bks_write_u32(out, (uint32_t)count);
    bks_write_bytes(out, pairs.data, pairs.size);
    out->failed |= pairs.failed;
    bks_writer_deinit(&pairs);
    tables->header_size = tables->address + out->size - here;
    tables->ends[phase] = out->size;
}

static void append_headers(const bks_contents *contents, region_tables *tables) {
    bool is_used[HEADER_ALIGNMENT] = {false};
    size_t last = 0;
    for (size_t i = 0; i < contents->function_count; i++)
        is_used[last = bks_contents_function(contents, i).start % HEADER_ALIGNMENT] = true;
    tables->frames_size = tables->bytes.size;
    for (size_t phase = last + 1; phase <= last + HEADER_ALIGNMENT; phase++)
        if (is_used[phase % HEADER_ALIGNMENT])
            append_header(tables, phase % HEADER_ALIGNMENT);
}

/* Leaves the tables empty if they would hide another region's code. */
static void build_tables(const bks_contents *contents, region_tables *tables) {
    const bks_registry_region *record = contents->record;
    const bks_cfi cfi = bks_record_frames(record);
    uint64_t end = record->start + record->code_size;
    tables->address = bks_align_up(end + CODE_ALIGNMENT - 1, CODE_ALIGNMENT);
    bks_eh_writer writer = {.out = &tables->bytes, .address = tables->address};
    bks_eh_copy_all(&writer, &cfi);
    bks_eh_finish(&writer);
    if (!tables->bytes.size || tables->bytes.failed)
        return;
    append_headers(contents, tables);
    uint64_t needed = tables->address + tables->bytes.size - end;
    if (bks_entry_of(record)->adopted ? bks_registry_check_free(end, needed, NULL) != BKS_OK
                                      : needed > bks_arena_gap(record->code_size))
        tables->bytes.size = 0;
}

static uint64_t unwind_size(const region_tables *tables, const bks_named_code *code) {
    uint64_t code_end = code->start + bks_align_up(code->end - code->start, CODE_ALIGNMENT);
    return tables->address + tables->ends[code->start % HEADER_ALIGNMENT] - code_end;
}

static void write_unwinding(bks_writer *out, const region_tables *tables,
                            const bks_named_code *code) {
    uint64_t size = unwind_size(tables, code);
    size_t start = begin_record(out, CODE_UNWINDING_INFO);
    bks_write_u64(out, size);
    bks_write_u64(out, tables->header_size);
    bks_write_u64(out, size); /* how much of it is mapped */
    size_t used = tables->ends[code->start % HEADER_ALIGNMENT];
    (void)bks_write_zeros(out, size - used);
    bks_write_bytes(out, tables->bytes.data, used);
    end_record(out, start);
}

static void write_load(bks_writer *out, const bks_named_code *code) {
    const code_load load = {.header.kind = CODE_LOAD,
                            .pid = (uint32_t)getpid(),
                            .thread = (uint32_t)gettid(),
                            .virtual_address = code->start,
                            .code_address = code->start,
                            .code_size = code->end - code->start};
    size_t start = out->size;
    bks_write_bytes(out, &load, sizeof load);
    bks_write_printable(out, code->name);
    bks_write_u8(out, 0);
    void *bytes = bks_write_zeros(out, load.code_size);
    if (bytes) /* adopted code may be unreadable, and then stays zero */
        (void)bks_os_guarded_read(code->start, bytes, load.code_size);
    end_record(out, start);
}

/* The padding grows with the square of a region's functions, and is least for the last ones. */
static size_t first_with_tables(const bks_contents *contents, const region_tables *tables) {
    size_t first = contents->function_count;
    for (uint64_t total = 0; first && tables->bytes.size; first--) {
        const bks_named_code code = bks_contents_function(contents, first - 1);
        total += unwind_size(tables, &code);
        if (total > MAX_UNWIND_BYTES)
            break;
    }
    return first;
}

static void describe(const bks_jit_options *options, const bks_registry_region *record,
                     bks_writer *out) {
    const bks_contents contents = bks_contents_of(record);
    region_tables tables = {0};
    build_tables(&contents, &tables);
    out->failed |= tables.bytes.failed;
    size_t first = first_with_tables(&contents, &tables);
    if (first && tables.header_size && !out->failed)
        bks_diagnose(options, "perf will not unwind %zu functions of %s: no room for their tables",
                     first, contents.name);
    for (size_t i = 0; i < contents.function_count && !out->failed; i++) {
        const bks_named_code code = bks_contents_function(&contents, i);
        write_lines(out, &contents, &code);
        if (i >= first)
            write_unwinding(out, &tables, &code);
        write_load(out, &code);
    }
    bks_writer_deinit(&tables.bytes);
}

static bks_status open_dump(const bks_jit_options *options, void **state, bks_error *error) {
    static bks_perf_file file = {.flag = BKS_PUBLISH_JITDUMP,
                                 .prefix = "jit-",
                                 .suffix = ".dump",
                                 .describe = describe,
                                 .write_header = write_header,
                                 .place = place};
    const char *folder = options->directory ? options->directory : bks_os_environment("JITDUMPDIR");
    return bks_perf_file_open(&file, folder && *folder ? folder : "/tmp", options, state, error);
}

const bks_publisher bks_jitdump_publisher = BKS_PERF_FILE_PUBLISHER(BKS_PUBLISH_JITDUMP, open_dump);
