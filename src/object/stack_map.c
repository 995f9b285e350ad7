/* An object's stack map covers all of its code, and each run of code gets a map of its own. */
#include "format/stackmap/section.h"
#include "object/format.h"

typedef struct placed_function {
    uint64_t start;
    uint64_t stack_size, record_count;
    bks_span constants, records;
} placed_function;

static const uint8_t *start_of(const bks_record *record) {
    return record->locations - sizeof(bks_raw_record);
}

static bks_span records_of(const bks_mapped_function *function) {
    const bks_record *last = &function->records[function->record_count - 1];
    size_t head = sizeof(bks_raw_record) + last->view.location_count * sizeof(bks_raw_location);
    size_t tail = sizeof(bks_raw_live_outs) + last->view.live_out_count * sizeof(bks_raw_live_out);
    const uint8_t *start = start_of(function->records);
    return (bks_span){start, (size_t)(start_of(last) - start) +
                                 bks_align_up(head, BKS_STACK_MAP_ALIGNMENT) + tail};
}

static bks_status list_functions(bks_object_file *object, const bks_writer *references,
                                 bks_error *error) {
    bks_span constants = {0};
    for (size_t i = 0; i < object->stack_map->function_count; i++) {
        const bks_mapped_function *function = &object->stack_map->functions[i];
        if (!function->record_count)
            continue;
        /* A table's pool ends at its first record. */
        if (constants.data != function->constants)
            constants = (bks_span){function->constants,
                                   (size_t)(start_of(function->records) - function->constants)};
        const bks_file_reference *address =
            bks_reference_within(references, function->field, function->field + 1);
        const placed_function item = {address ? address->target : function->view.address,
                                      function->view.stack_size, function->record_count, constants,
                                      records_of(function)};
        if (!BKS_APPEND(object->mapped_functions, item))
            return bks_fail_no_memory(error);
    }
    bks_sort_by_start(&object->mapped_functions, sizeof(placed_function));
    return BKS_OK;
}

bks_status bks_object_file_read_stack_map(bks_object_file *object, bks_error *error) {
    const bks_file_section *section = bks_object_file_find(object, ".llvm_stackmaps");
    if (!section)
        return BKS_OK;
    bks_writer references = {0};
    bks_status status = bks_object_file_table_references(object, section, &references, error);
    if (status == BKS_OK)
        status = bks_map_section_parse(section->bytes, object->cpu->arch, false, &object->stack_map,
                                       error);
    if (status == BKS_OK)
        status = list_functions(object, &references, error);
    bks_writer_deinit(&references);
    return status;
}

/* The functions share one pool. */
static void write_table(const placed_function *functions, size_t count, bks_writer *out) {
    bks_raw_table table = {.version = BKS_STACK_MAP_VERSION,
                           .function_count = (uint32_t)count,
                           .constant_count =
                               (uint32_t)(functions->constants.size / sizeof(uint64_t))};
    for (size_t i = 0; i < count; i++)
        table.record_count += (uint32_t)functions[i].record_count;
    bks_write_bytes(out, &table, sizeof table);
    for (const placed_function *f = functions; f < functions + count; f++)
        bks_write_bytes(out, &(bks_raw_function){f->start, f->stack_size, f->record_count},
                        sizeof(bks_raw_function));
    bks_write_bytes(out, functions->constants.data, functions->constants.size);
    for (const placed_function *f = functions; f < functions + count; f++) {
        bks_write_bytes(out, f->records.data, f->records.size);
        bks_writer_align(out, BKS_STACK_MAP_ALIGNMENT);
    }
}

bks_status bks_object_describe_stack_map(bks_object_file *object, bks_code_run run,
                                         bks_object_part *part, bks_error *error) {
    const placed_function *all = BKS_ITEMS(object->mapped_functions, placed_function);
    size_t first = bks_count_below(&object->mapped_functions, sizeof *all, run.start);
    size_t end = bks_count_below(&object->mapped_functions, sizeof *all, run.end);
    while (first < end) {
        size_t count = 1;
        while (first + count < end &&
               all[first + count].constants.data == all[first].constants.data)
            count++;
        if (!bks_object_file_spend(object, all[first].constants.size))
            return bks_fail(error, BKS_ERROR_LIMIT,
                            "the stack map's constants would be copied for too many sections");
        write_table(all + first, count, &part->stack_map);
        first += count;
    }
    part->description.stack_map = (bks_bytes){part->stack_map.data, part->stack_map.size, 0};
    return BKS_OK;
}
