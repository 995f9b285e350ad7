/* The format is tools/perf/Documentation/jitdump-specification.txt in Linux. */
#include "format/dwarf/cfi.h"
#include "format/dwarf/constants.h"
#include "format/perf/perf.h"

enum { MAGIC = 0x4a695444, FILE_HEADER_SIZE = 40, RECORD_HEADER_SIZE = 16 };
enum { CODE_LOAD = 0, CODE_MOVE = 1, CODE_DEBUG_INFO = 2, CODE_UNWINDING_INFO = 4 };

/* perf puts code this far into the ELF file that it makes, and leaves the lines where they were.
 * V8 and LLVM make up for that by shifting their lines. */
enum { PERF_TEXT_OFFSET = 0x40 };

/* The body of a record that has been seen to be whole. */
static bks_span body_of(const uint8_t *record) {
    uint32_t size;
    if (!record)
        return (bks_span){NULL, 0};
    memcpy(&size, record + sizeof(uint32_t), sizeof size);
    return (bks_span){record + RECORD_HEADER_SIZE, size - RECORD_HEADER_SIZE};
}

/* The specification puts the .eh_frame_hdr first. perf and the JITs put it last, and a table begins
 * with a CIE, whose second word is 0. Ours may have zeros before that, so that it lies at one place
 * for all the functions that share it. */
static void take_frames(const uint8_t *record, bks_perf_code *code) {
    bks_reader reader = bks_reader_over(body_of(record));
    uint64_t size = bks_read_u64(&reader), header_size = bks_read_u64(&reader);
    bks_reader_skip(&reader, sizeof(uint64_t)); /* how much of it the process has mapped */
    const bks_span data = bks_read_span(&reader, size);
    uint32_t second_word;
    if (header_size > data.size ||
        !bks_span_copy(data, sizeof second_word, &second_word, sizeof second_word))
        return;
    (void)bks_span_slice(data, second_word && *data.data ? header_size : 0, size - header_size,
                         &code->frames);
}

static bks_status report(const bks_jitdump_reader *r, const uint8_t *record, uint64_t index,
                         uint64_t start, uint64_t size, bks_span bytes) {
    const uint8_t *text = bks_map_get(&r->names, index);
    if (!text)
        return BKS_OK;
    const uint8_t *end = bks_map_get(&r->name_ends, index);
    uint64_t time;
    memcpy(&time, record + RECORD_HEADER_SIZE - sizeof time, sizeof time);
    bks_perf_code code = {.start = start,
                          .size = size,
                          .time = time,
                          .bytes = bytes,
                          .name = {text, (size_t)(end - text)},
                          .lines = body_of(bks_map_get(&r->lines, index))};
    take_frames(bks_map_get(&r->frames, index), &code);
    return r->visit(r->context, &code);
}

static bool remember(bks_map *map, uint64_t key, const uint8_t *place) {
    if (!place)
        (void)bks_map_remove(map, key);
    return !place || bks_map_put(map, key, (void *)place);
}

static bks_status take_load(bks_jitdump_reader *r, const uint8_t *record) {
    bks_reader reader = bks_reader_over(body_of(record));
    bks_reader_skip(&reader, 2 * sizeof(uint32_t) + sizeof(uint64_t)); /* pid, tid, vma */
    uint64_t start = bks_read_u64(&reader), size = bks_read_u64(&reader);
    uint64_t index = bks_read_u64(&reader);
    const char *text = bks_read_string(&reader);
    if (reader.failed)
        return BKS_ERROR_MALFORMED;
    bks_span name = {(const uint8_t *)text, strlen(text)};
    const uint8_t *lines = bks_map_remove(&r->pending_lines, start);
    if (!remember(&r->names, index, name.data) ||
        !remember(&r->name_ends, index, name.data + name.size) ||
        !remember(&r->lines, index, lines) || !remember(&r->frames, index, r->pending_frames))
        return BKS_ERROR_NO_MEMORY;
    r->pending_frames = NULL;
    return report(r, record, index, start, size, bks_read_span(&reader, size));
}

static bks_status take_move(bks_jitdump_reader *r, const uint8_t *record) {
    bks_reader reader = bks_reader_over(body_of(record));
    bks_reader_skip(&reader, 2 * sizeof(uint32_t) + 2 * sizeof(uint64_t)); /* pid, tid, vma, old */
    uint64_t start = bks_read_u64(&reader), size = bks_read_u64(&reader);
    uint64_t index = bks_read_u64(&reader);
    return reader.failed ? BKS_ERROR_MALFORMED
                         : report(r, record, index, start, size, (bks_span){NULL, 0});
}

static bks_status take_lines(bks_jitdump_reader *r, const uint8_t *record) {
    uint64_t address;
    if (!bks_span_copy(body_of(record), 0, &address, sizeof address))
        return BKS_ERROR_MALFORMED;
    return remember(&r->pending_lines, address, record) ? BKS_OK : BKS_ERROR_NO_MEMORY;
}

static bks_status take_record(bks_jitdump_reader *r, uint32_t kind, const uint8_t *record) {
    switch (kind) {
    case CODE_LOAD:
        return take_load(r, record);
    case CODE_MOVE:
        return take_move(r, record);
    case CODE_DEBUG_INFO:
        return take_lines(r, record);
    case CODE_UNWINDING_INFO:
        r->pending_frames = record;
        return BKS_OK;
    default:
        return BKS_OK;
    }
}

/* Moves *at past the records that are whole. */
static bks_status read_records(bks_jitdump_reader *r, bks_span part, size_t *at, bks_error *error) {
    struct {
        uint32_t kind, size;
    } head;
    for (; bks_span_copy(part, *at, &head, sizeof head) && bks_fits(*at, head.size, part.size);
         *at += head.size) {
        /* Some writers extend the file with zeros ahead of their records. */
        if (!head.kind && !head.size)
            break;
        bks_status status = head.size < RECORD_HEADER_SIZE
                                ? BKS_ERROR_MALFORMED
                                : take_record(r, head.kind, part.data + *at);
        if (status != BKS_OK)
            return bks_fail_at(error, status, r->offset + *at, "cannot read a record (%s)",
                               bks_status_name(status));
    }
    return BKS_OK;
}

static bks_status read_header(bks_jitdump_reader *r, bks_span file, size_t *size,
                              bks_error *error) {
    enum { ARCH_TIMESTAMP = 1 };
    bks_reader header = bks_reader_over(file);
    uint32_t magic = bks_read_u32(&header), version = bks_read_u32(&header);
    /* Mono writes the size of a pointer here. */
    *size = bks_max(bks_read_u32(&header), FILE_HEADER_SIZE);
    bks_reader_seek(&header, FILE_HEADER_SIZE - sizeof(uint64_t));
    r->counts_cycles = bks_read_u64(&header) & ARCH_TIMESTAMP;
    if (magic != MAGIC)
        return bks_fail(error, BKS_ERROR_MALFORMED, "not a little-endian jitdump file");
    /* perf writes 1, and its specification says 2 of the same layout. */
    if (version > 2)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "unknown jitdump version %" PRIu32, version);
    return BKS_OK;
}

bks_status bks_jitdump_read_more(bks_jitdump_reader *reader, bks_span part, bks_error *error) {
    size_t at = 0;
    if (!reader->offset && part.size < FILE_HEADER_SIZE)
        return BKS_OK;
    if (!reader->offset)
        BKS_TRY(read_header(reader, part, &at, error));
    bks_status status = read_records(reader, part, &at, error);
    reader->offset += at;
    return status;
}

void bks_jitdump_reader_deinit(bks_jitdump_reader *reader) {
    bks_map_deinit(&reader->pending_lines, NULL);
    bks_map_deinit(&reader->names, NULL);
    bks_map_deinit(&reader->name_ends, NULL);
    bks_map_deinit(&reader->lines, NULL);
    bks_map_deinit(&reader->frames, NULL);
}

bks_status bks_jitdump_read(bks_span file, bks_perf_visitor visit, void *context,
                            bks_error *error) {
    bks_jitdump_reader reader = {.visit = visit, .context = context};
    bks_status status = bks_jitdump_read_more(&reader, file, error);
    bks_jitdump_reader_deinit(&reader);
    return status;
}

bool bks_is_jitdump_path(const char *path) {
    const char *name = strrchr(path, '/');
    if (!name || strncmp(name, "/jit-", strlen("/jit-")) != 0)
        return false;
    name += strlen("/jit-");
    return strcmp(name + strspn(name, "0123456789"), ".dump") == 0;
}

/* perf puts the table after the code. Not every JIT rounds as perf does, so a table whose first
 * function is as long as the code is moved to fit it. */
bks_section bks_jitdump_frames(const bks_perf_code *code, const bks_cpu *cpu) {
    bks_span bytes = code->frames;
    uint64_t address = code->start + bks_align_up(code->size, sizeof address), offset = 0;
    for (; bytes.size && !*bytes.data; bytes.size--, bytes.data++)
        address++;
    bks_cfi cfi = {.cpu = cpu, .section = {address, bytes.size, bytes.data}};
    bks_fde fde;
    bks_fault ignored;
    if (!bytes.size || (bks_cfi_find_fde(&cfi, NULL, code->start, &fde, &ignored) == BKS_OK &&
                        fde.start == code->start))
        return cfi.section;
    if (bks_cfi_next_fde(&cfi, &offset, &fde, &ignored) == BKS_OK &&
        (fde.cie.fde_encoding & DW_EH_PE_BASE_MASK) == DW_EH_PE_pcrel &&
        fde.end - fde.start == code->size)
        cfi.section.address += code->start - fde.start;
    return cfi.section;
}

bks_jitdump_line_reader bks_jitdump_lines(const bks_perf_code *code) {
    bks_jitdump_line_reader lines = {.entries = bks_reader_over(code->lines), .file = ""};
    lines.origin = bks_read_u64(&lines.entries);
    lines.left = bks_read_u64(&lines.entries);
    bks_reader first = lines.entries;
    if (bks_read_u64(&first) - lines.origin >= PERF_TEXT_OFFSET)
        lines.origin += PERF_TEXT_OFFSET;
    return lines;
}

bool bks_jitdump_next_line(bks_jitdump_line_reader *lines, bks_jitdump_line *line) {
    if (!lines->left)
        return false;
    lines->left--;
    line->offset = bks_read_u64(&lines->entries) - lines->origin;
    line->line = bks_read_u32(&lines->entries);
    bks_reader_skip(&lines->entries, sizeof(uint32_t)); /* the discriminator */
    const char *file = bks_read_string(&lines->entries);
    if (strcmp(file, "\xff") != 0) /* "the same as before" */
        lines->file = file;
    line->file = lines->file;
    return !lines->entries.failed;
}
