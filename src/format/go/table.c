#include "format/go/table.h"

#include "base/bisect.h"

#define MAGIC_1_18 0xfffffff0U
#define MAGIC_1_20 0xfffffff1U

typedef struct header {
    uint32_t magic;
    uint8_t padding[2], quantum, pointer_size;
    uint64_t function_count, file_count, text;
    uint64_t names, units, files, runs, functions; /* offsets from here, which rise */
} header;

/* Words of `moduledata`. Go 1.20 put two more before the last. */
enum { MODULE_HEADER = 0, MODULE_NAMES = 1, MODULE_TEXT = 22, MODULE_FUNCTION_DATA_1_18 = 38 };

typedef struct index_entry {
    uint32_t entry, offset;
} index_entry;

/* From Go 1.20 on a line follows. Then come the tail, and the offsets of more runs and data. */
typedef struct function_head {
    uint32_t entry, name, arguments, defer_return;
    uint32_t frame_sizes, files, lines;
    uint32_t run_count, unit;
} function_head;

typedef struct function_tail {
    uint8_t id, flags, padding, data_count;
} function_tail;

enum { INLINED_RUNS = 2, INLINED_CALLS_DATA = 3 };
enum { LONGEST_RUNS = 1 << 20, DEEPEST_INLINING = 128 };

static bool slice(bks_span all, uint64_t start, uint64_t end, bks_span *part) {
    return start <= end && bks_span_slice(all, start, end - start, part);
}

bool bks_go_table_init(bks_go_table *table, const uint64_t module[BKS_GO_MODULE_WORDS],
                       bks_go_bytes_at *bytes_at, const void *context) {
    enum { FARTHEST_NAMES = 256 };
    uint64_t names = module[MODULE_NAMES] - module[MODULE_HEADER];
    if (names < sizeof(header) || names > FARTHEST_NAMES)
        return false;
    const bks_span all = bytes_at(context, module[MODULE_HEADER]);
    header h;
    if (!bks_span_copy(all, 0, &h, sizeof h) || (h.magic != MAGIC_1_18 && h.magic != MAGIC_1_20) ||
        h.names != names || h.pointer_size != sizeof(uint64_t) || !h.quantum)
        return false;
    *table = (bks_go_table){.count = h.function_count,
                            .text = module[MODULE_TEXT],
                            .quantum = h.quantum,
                            .has_start_lines = h.magic == MAGIC_1_20};
    table->function_data =
        bytes_at(context, module[MODULE_FUNCTION_DATA_1_18 + 2 * table->has_start_lines]);
    if (!slice(all, h.names, h.units, &table->names) ||
        !slice(all, h.units, h.files, &table->units) ||
        !slice(all, h.files, h.runs, &table->files) ||
        !slice(all, h.runs, h.functions, &table->runs) ||
        !slice(all, h.functions, all.size, &table->functions))
        return false;
    table->names = bks_strings_trim(table->names);
    table->files = bks_strings_trim(table->files);
    return table->count < table->functions.size / sizeof(index_entry);
}

static uint32_t word_at(bks_span words, uint64_t index, uint32_t otherwise) {
    (void)bks_span_copy(words, index * sizeof otherwise, &otherwise, sizeof otherwise);
    return otherwise;
}

bool bks_go_find_function(const bks_go_table *table, uint64_t pc, bks_go_function *function) {
    index_entry pair[2];
    size_t rank = bks_count_up_to(table->functions.data, table->count + 1, sizeof *pair,
                                  sizeof pair->entry, pc - table->text);
    if (!rank || rank > table->count ||
        !bks_span_copy(table->functions, (rank - 1) * sizeof *pair, pair, sizeof pair))
        return false;
    bks_reader reader = bks_reader_over(table->functions);
    function_head head;
    function_tail tail;
    bks_reader_seek(&reader, pair[0].offset);
    bks_read_bytes(&reader, &head, sizeof head);
    bks_reader_skip(&reader, table->has_start_lines * sizeof(uint32_t));
    bks_read_bytes(&reader, &tail, sizeof tail);
    const bks_span runs = bks_read_span(&reader, head.run_count * (uint64_t)sizeof(uint32_t));
    const bks_span data = bks_read_span(&reader, tail.data_count * sizeof(uint32_t));
    *function = (bks_go_function){.entry = table->text + pair[0].entry,
                                  .end = table->text + pair[1].entry,
                                  .name = bks_strings_at(table->names, head.name, ""),
                                  .flags = tail.flags,
                                  .frame_sizes = head.frame_sizes,
                                  .files = head.files,
                                  .lines = head.lines,
                                  .inlined = word_at(runs, INLINED_RUNS, 0),
                                  .unit = head.unit};
    (void)slice(table->function_data, word_at(data, INLINED_CALLS_DATA, UINT32_MAX),
                table->function_data.size, &function->calls);
    return !reader.failed && function->entry <= pc && pc < function->end;
}

/* Pairs of a change in value, zigzag-coded, and a length. The value starts at -1. */
bool bks_go_find_run(const bks_go_table *table, const bks_go_function *function, uint32_t offset,
                     uint64_t pc, bks_go_run *run) {
    bks_span bytes = {NULL, 0};
    if (offset)
        (void)slice(table->runs, offset, bks_min(table->runs.size, (uint64_t)offset + LONGEST_RUNS),
                    &bytes);
    bks_reader reader = bks_reader_over(bytes);
    *run = (bks_go_run){.end = function->entry, .value = -1};
    while (run->end <= pc) {
        uint32_t change = (uint32_t)bks_read_uleb(&reader);
        uint32_t length = (uint32_t)bks_read_uleb(&reader);
        if (reader.failed || (!change && run->bytes_read))
            return false;
        run->previous = run->value;
        run->value = (int32_t)((uint32_t)run->value + ((change >> 1) ^ (0 - (change & 1))));
        run->start = run->end;
        run->end += (uint64_t)length * table->quantum;
        run->bytes_read = reader.position;
    }
    return run->bytes_read != 0;
}

static int32_t value_at(const bks_go_table *table, const bks_go_function *function, uint32_t offset,
                        uint64_t pc) {
    bks_go_run run;
    return bks_go_find_run(table, function, offset, pc, &run) ? run.value : -1;
}

static void visit_line(const bks_go_table *table, const bks_go_function *function, uint64_t pc,
                       const char *name, bool is_inlined, bks_go_frame_visitor *visit,
                       void *context) {
    int32_t line = value_at(table, function, function->lines, pc);
    int32_t index = value_at(table, function, function->files, pc);
    const char *file = NULL;
    if (line > 0 && index >= 0)
        file = bks_strings_at(
            table->files,
            word_at(table->units, (uint64_t)function->unit + (uint32_t)index, UINT32_MAX), NULL);
    visit(context, name, is_inlined ? 0 : function->entry, file, file ? (uint32_t)line : 0);
}

/* An inlined call gives a PC that has the line of the call, and lies in the call around it. */
void bks_go_each_frame(const bks_go_table *table, uint64_t pc, bks_go_frame_visitor *visit,
                       void *context) {
    const uint64_t call_words = table->has_start_lines ? 4 : 5;
    const uint64_t name_word = table->has_start_lines ? 1 : 3;
    bks_go_function function;
    if (!bks_go_find_function(table, pc, &function))
        return;
    for (int depth = 0; depth < DEEPEST_INLINING; depth++) {
        int32_t index = value_at(table, &function, function.inlined, pc);
        if (index < 0) {
            visit_line(table, &function, pc, function.name, false, visit, context);
            return;
        }
        uint64_t word = (uint32_t)index * call_words + name_word;
        uint32_t outer_pc = word_at(function.calls, word + 1, UINT32_MAX);
        if (outer_pc >= function.end - function.entry)
            break;
        visit_line(table, &function, pc,
                   bks_strings_at(table->names, word_at(function.calls, word, 0), NULL), true,
                   visit, context);
        pc = function.entry + outer_pc;
    }
    visit(context, function.name, function.entry, NULL, 0);
}
