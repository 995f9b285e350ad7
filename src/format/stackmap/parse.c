/* The first pass checks and counts, so that the second can fill one exact allocation. */
#include <stdlib.h>

#include "arch/sites.h"
#include "format/stackmap/section.h"

typedef struct parser {
    bks_reader reader;
    const bks_cpu *cpu;
    bks_error *error;
    size_t function_count, record_count;
} parser;

static bks_status take(parser *p, uint64_t count, size_t size, const char *what, bks_span *span) {
    size_t at = p->reader.position;
    size_t left = bks_reader_left(&p->reader);
    *span = bks_read_span(&p->reader, count * size);
    if (!p->reader.failed)
        return BKS_OK;
    return bks_fail_at(p->error, BKS_ERROR_TRUNCATED, at,
                       "the stack map is cut short: %" PRIu64 " bytes are needed for %s, and %zu "
                       "are left",
                       count * size, what, left);
}

static bks_status take_struct(parser *p, void *out, size_t size, const char *what) {
    bks_span span;
    BKS_TRY(take(p, 1, size, what, &span));
    memcpy(out, span.data, size);
    return BKS_OK;
}

static bks_status take_padding(parser *p) {
    bks_span span;
    size_t at = p->reader.position;
    return take(p, bks_align_up(at, BKS_STACK_MAP_ALIGNMENT) - at, 1, "padding", &span);
}

static bks_status fail_register(const parser *p, unsigned number, size_t at) {
    return bks_fail_at(p->error, BKS_ERROR_MALFORMED, at,
                       "the stack map names register %u, which %s lacks,", number, p->cpu->name);
}

static bks_status check_location(const parser *p, size_t at, uint32_t constant_count) {
    bks_raw_location raw;
    memcpy(&raw, p->reader.span.data + at, sizeof raw);
    if (raw.kind >= BKS_LOCATION_REGISTER && raw.kind <= BKS_LOCATION_INDIRECT)
        return p->cpu->sites->is_register(raw.number)
                   ? BKS_OK
                   : fail_register(p, raw.number, at + offsetof(bks_raw_location, number));
    if (raw.kind == BKS_RAW_POOLED_CONSTANT && (uint32_t)raw.offset >= constant_count)
        return bks_fail_at(p->error, BKS_ERROR_MALFORMED, at + offsetof(bks_raw_location, offset),
                           "the stack map has constant index %" PRIu32 " for a pool of %" PRIu32,
                           (uint32_t)raw.offset, constant_count);
    if (raw.kind != BKS_LOCATION_CONSTANT && raw.kind != BKS_RAW_POOLED_CONSTANT)
        return bks_fail_at(p->error, BKS_ERROR_MALFORMED, at,
                           "the stack map has unknown location kind %u", raw.kind);
    return BKS_OK;
}

static bks_status check_record(parser *p, uint32_t constant_count) {
    bks_raw_record head;
    bks_raw_live_outs tail;
    bks_span items;
    BKS_TRY(take_struct(p, &head, sizeof head, "a record"));
    size_t at = p->reader.position;
    BKS_TRY(take(p, head.location_count, sizeof(bks_raw_location), "a record's locations", &items));
    for (; at < p->reader.position; at += sizeof(bks_raw_location))
        BKS_TRY(check_location(p, at, constant_count));
    BKS_TRY(take_padding(p));
    BKS_TRY(take_struct(p, &tail, sizeof tail, "a count of live-outs"));
    at = p->reader.position;
    BKS_TRY(take(p, tail.count, sizeof(bks_raw_live_out), "a record's live-outs", &items));
    for (; at < p->reader.position; at += sizeof(bks_raw_live_out)) {
        bks_raw_live_out raw;
        memcpy(&raw, p->reader.span.data + at, sizeof raw);
        if (!p->cpu->sites->is_register(raw.number))
            return fail_register(p, raw.number, at);
    }
    return take_padding(p);
}

static bks_status check_functions(parser *p, const bks_raw_table *table, size_t table_at) {
    size_t at = p->reader.position;
    bks_span span;
    BKS_TRY(take(p, table->function_count, sizeof(bks_raw_function), "its functions", &span));
    uint64_t left = table->record_count;
    for (; at < p->reader.position; at += sizeof(bks_raw_function)) {
        bks_raw_function raw;
        memcpy(&raw, p->reader.span.data + at, sizeof raw);
        if (raw.record_count > left)
            return bks_fail_at(p->error, BKS_ERROR_MALFORMED,
                               at + offsetof(bks_raw_function, record_count),
                               "the stack map's functions claim more than its %" PRIu32 " records",
                               table->record_count);
        left -= raw.record_count;
    }
    if (!left)
        return BKS_OK;
    return bks_fail_at(p->error, BKS_ERROR_MALFORMED,
                       table_at + offsetof(bks_raw_table, record_count),
                       "the stack map counts %" PRIu64 " records that no function claims", left);
}

static bks_status check_table(parser *p) {
    size_t at = p->reader.position;
    if (bks_reader_left(&p->reader) && p->reader.span.data[at] != BKS_STACK_MAP_VERSION)
        return bks_fail_at(p->error, BKS_ERROR_UNSUPPORTED, at,
                           "only stack map version %d is supported, and this is version %u",
                           BKS_STACK_MAP_VERSION, p->reader.span.data[at]);
    bks_raw_table table;
    bks_span constants;
    BKS_TRY(take_struct(p, &table, sizeof table, "its header"));
    BKS_TRY(check_functions(p, &table, at));
    BKS_TRY(take(p, table.constant_count, sizeof(uint64_t), "its constants", &constants));
    for (uint32_t i = 0; i < table.record_count; i++)
        BKS_TRY(check_record(p, table.constant_count));
    p->function_count += table.function_count;
    p->record_count += table.record_count;
    return BKS_OK;
}

static uint64_t simple_needs(const bks_cpu *cpu, const bks_record *record) {
    uint64_t needs = 0;
    for (size_t i = (size_t)BKS_STATEPOINT_FIRST_DEOPT + record->view.deopt_count;
         i + 1 < record->view.location_count; i += 2) {
        const uint8_t *pair = record->locations + i * sizeof(bks_raw_location);
        bks_raw_location raw = bks_record_location(record, i);
        bool at_sp = raw.number == cpu->sp;
        if (raw.kind != (at_sp ? BKS_LOCATION_INDIRECT : BKS_LOCATION_REGISTER) ||
            raw.size != sizeof(uint64_t) || raw.number >= cpu->pc ||
            memcmp(pair, pair + sizeof raw, sizeof raw) != 0)
            return UINT64_MAX;
        needs |= at_sp ? 0 : BKS_BIT(raw.number);
    }
    return needs;
}

static void classify(bks_record *record) {
    enum { LAST_CONVENTION = 1023, ALL_FLAGS = 3 };
    bks_site *site = &record->view;
    if (site->location_count < BKS_STATEPOINT_FIRST_DEOPT)
        return;
    const uint32_t limits[] = {LAST_CONVENTION, ALL_FLAGS,
                               (uint32_t)site->location_count - BKS_STATEPOINT_FIRST_DEOPT};
    for (size_t i = 0; i < BKS_COUNT(limits); i++) {
        bks_raw_location raw = bks_record_location(record, i);
        if (raw.kind != BKS_LOCATION_CONSTANT || (uint32_t)raw.offset > limits[i])
            return;
    }
    site->deopt_count = (uint16_t)bks_record_location(record, BKS_STATEPOINT_DEOPT_COUNT).offset;
    site->is_statepoint =
        (bks_record_pairs_end(record) - BKS_STATEPOINT_FIRST_DEOPT - site->deopt_count) % 2 == 0;
    if (!site->is_statepoint)
        site->deopt_count = 0;
}

static void fill_record(const bks_cpu *cpu, bks_reader *reader, bks_mapped_function *function,
                        bks_record *record) {
    bks_raw_record head;
    bks_raw_live_outs tail;
    bks_read_bytes(reader, &head, sizeof head);
    bks_span locations = bks_read_span(reader, head.location_count * sizeof(bks_raw_location));
    bks_reader_align(reader, BKS_STACK_MAP_ALIGNMENT);
    bks_read_bytes(reader, &tail, sizeof tail);
    bks_reader_skip(reader, tail.count * sizeof(bks_raw_live_out));
    bks_reader_align(reader, BKS_STACK_MAP_ALIGNMENT);
    *record = (bks_record){.view = {.id = head.id,
                                    .address = function->view.address + head.offset,
                                    .function = &function->view,
                                    .offset = head.offset,
                                    .location_count = head.location_count,
                                    .live_out_count = tail.count},
                           .locations = locations.data};
    classify(record);
    record->simple_needs = record->view.is_statepoint ? simple_needs(cpu, record) : UINT64_MAX;
    function->has_statepoints |= record->view.is_statepoint;
    function->end = bks_max(function->end, record->view.address);
}

static void fill_table(const bks_cpu *cpu, bks_reader *reader, bks_map_section *section) {
    bks_raw_table table;
    bks_read_bytes(reader, &table, sizeof table);
    bks_reader functions = *reader;
    bks_reader_skip(reader, table.function_count * sizeof(bks_raw_function));
    bks_span constants = bks_read_span(reader, table.constant_count * sizeof(uint64_t));
    for (uint32_t i = 0; i < table.function_count; i++) {
        size_t field = functions.position;
        bks_raw_function raw;
        bks_read_bytes(&functions, &raw, sizeof raw);
        bks_mapped_function *function = &section->functions[section->function_count++];
        *function = (bks_mapped_function){.view = {raw.address, raw.stack_size, NULL},
                                          .constants = constants.data,
                                          .field = field,
                                          .section = section,
                                          .end = raw.address,
                                          .records = section->records + section->record_count,
                                          .record_count = (uint32_t)raw.record_count};
        for (uint64_t k = 0; k < raw.record_count; k++)
            fill_record(cpu, reader, function, &section->records[section->record_count++]);
    }
}

bks_status bks_map_section_parse(bks_span bytes, bks_arch arch, bool copy,
                                 bks_map_section **section, bks_error *error) {
    parser p = {.reader = bks_reader_over(bytes), .cpu = bks_cpu_for(arch, false), .error = error};
    if (!p.cpu || !p.cpu->sites)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "there are no stack maps for this CPU");
    do
        BKS_TRY(check_table(&p));
    while (bks_map_next_table(&p.reader));

    bks_map_section *made =
        malloc(sizeof *made + p.function_count * (sizeof(bks_mapped_function) + sizeof(void *)) +
               p.record_count * sizeof(bks_record) + (copy ? bytes.size : 0));
    if (!made)
        return bks_fail_no_memory(error);
    *made = (bks_map_section){.functions = (bks_mapped_function *)(made + 1)};
    made->records = (bks_record *)(made->functions + p.function_count);
    made->managed = (const bks_mapped_function **)(made->records + p.record_count);
    if (copy)
        bytes.data = memcpy((void *)(made->managed + p.function_count), bytes.data, bytes.size);
    bks_reader reader = bks_reader_over(bytes);
    do
        fill_table(p.cpu, &reader, made);
    while (bks_map_next_table(&reader));
    *section = made;
    return BKS_OK;
}

void bks_mapped_function_move(bks_mapped_function *function, uint64_t address) {
    function->end += address - function->view.address;
    function->view.address = address;
    for (uint32_t i = 0; i < function->record_count; i++)
        function->records[i].view.address = address + function->records[i].view.offset;
}

static int compare_field(const void *field, const void *function) {
    return bks_compare(*(const uint64_t *)field, ((const bks_mapped_function *)function)->field);
}

bks_mapped_function *bks_map_section_function_at(const bks_map_section *section, uint64_t field) {
    return bsearch(&field, section->functions, section->function_count, sizeof *section->functions,
                   compare_field);
}
