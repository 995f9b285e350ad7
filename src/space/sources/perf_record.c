#include "space/sources/perf_record.h"

#include "jit/describe.h"

static void write_lines(const bks_perf_code *code, bks_writer *strings, bks_writer *out) {
    bks_jitdump_line_reader lines = bks_jitdump_lines(code);
    bks_registry_line row = {0};
    const char *file = NULL;
    for (bks_jitdump_line line; bks_jitdump_next_line(&lines, &line);) {
        if (line.offset < row.offset || line.offset >= code->size)
            continue;
        if (line.file != file) {
            row.file = (uint32_t)strings->size;
            bks_write_string(strings, file = line.file);
        }
        row.offset = (uint32_t)line.offset;
        row.line = line.line;
        bks_write_bytes(out, &row, sizeof row);
    }
}

bks_registry_region *bks_perf_record(const bks_perf_code *code, const char *source,
                                     const bks_cpu *cpu) {
    bks_writer record = {0}, strings = {0}, lines = {0};
    bks_registry_region header = {.start = code->start, .code_size = (uint32_t)code->size};
    bks_registry_function function = {.size = header.code_size};
    bks_write_bytes(&strings, code->name.data, bks_min(code->name.size, BKS_LONGEST_NAME + 1));
    bks_write_u8(&strings, 0);
    write_lines(code, &strings, &lines);

    bks_write_bytes(&record, &header, sizeof header);
    bks_write_item(&record, BKS_ITEM_NAME, (bks_span){(const uint8_t *)source, strlen(source) + 1});
    bks_write_item(&record, BKS_ITEM_FUNCTIONS, (bks_span){(uint8_t *)&function, sizeof function});
    bks_write_item(&record, BKS_ITEM_LINES, bks_writer_span(&lines));
    bks_write_item(&record, BKS_ITEM_STRINGS, bks_writer_span(&strings));
    const bks_section table = bks_jitdump_frames(code, cpu);
    const bks_bytes frames = {.data = table.data, .size = table.size, .address = table.address};
    bks_write_placed_item(&record, BKS_ITEM_EH_FRAME, &frames);
    if (record.failed || strings.failed || lines.failed || record.size > UINT32_MAX)
        bks_writer_deinit(&record);
    else
        ((bks_registry_region *)record.data)->record_size = (uint32_t)record.size;
    bks_writer_deinit(&strings);
    bks_writer_deinit(&lines);
    return (bks_registry_region *)record.data;
}
