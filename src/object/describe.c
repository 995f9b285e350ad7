/* The description of one run of an object's code. */
#include "base/map.h"
#include "object/format.h"

enum { MAX_CALL_DEPTH = 512 }; /* DWARF's reader gives no more */

static void add_functions(const bks_object_file *object, bks_code_run run, bks_object_part *part) {
    const bks_file_function *all = BKS_ITEMS(object->functions, bks_file_function);
    size_t end = bks_count_below(&object->functions, sizeof *all, run.end);
    for (size_t i = bks_count_below(&object->functions, sizeof *all, run.start); i < end; i++) {
        const bks_function function = {all[i].name, (uint32_t)(all[i].start - run.start),
                                       (uint32_t)all[i].size, NULL};
        (void)BKS_APPEND(part->functions, function);
    }
    /* With no list at all, the whole run would count as one function. */
    if (!part->functions.size)
        (void)bks_write_zeros(&part->functions, sizeof(bks_function));
    part->description.functions = BKS_ITEMS(part->functions, bks_function);
    part->description.function_count = BKS_ITEM_COUNT(part->functions, bks_function);
}

/* The part's number for one of the object's inlined calls. It takes in that call and those around
 * it, unless `numbers` has them. */
static uint32_t number_call(const bks_object_file *object, uint32_t call, bks_map *numbers,
                            bks_object_part *part) {
    const bks_inline *all = BKS_ITEMS(object->source.inlines, bks_inline);
    uint32_t missing[MAX_CALL_DEPTH];
    size_t count = 0;
    for (; call && !bks_map_get(numbers, call) && count < MAX_CALL_DEPTH;
         call = all[call - 1].parent)
        missing[count++] = call;
    uint32_t number = (uint32_t)bks_address(bks_map_get(numbers, call));
    while (count-- > 0) {
        bks_inline copy = all[missing[count] - 1];
        copy.parent = number;
        if (!BKS_APPEND(part->inlines, copy))
            return 0;
        number = (uint32_t)BKS_ITEM_COUNT(part->inlines, bks_inline);
        part->inlines.failed |= !bks_map_put(numbers, missing[count], bks_pointer(number));
    }
    return number;
}

static void add_lines(const bks_object_file *object, bks_code_run run, bks_object_part *part) {
    const bks_source_line *all = BKS_ITEMS(object->source.lines, bks_source_line);
    size_t end = bks_count_below(&object->source.lines, sizeof *all, run.end);
    bks_map numbers = {0};
    for (size_t i = bks_count_below(&object->source.lines, sizeof *all, run.start); i < end; i++) {
        const bks_line line = {(uint32_t)(all[i].address - run.start), all[i].file, all[i].line,
                               number_call(object, all[i].inlined, &numbers, part)};
        if (line.line || line.inlined || part->lines.size)
            (void)BKS_APPEND(part->lines, line);
    }
    bks_map_deinit(&numbers, NULL);
    part->description.lines = BKS_ITEMS(part->lines, bks_line);
    part->description.line_count = BKS_ITEM_COUNT(part->lines, bks_line);
    part->description.inlines = BKS_ITEMS(part->inlines, bks_inline);
    part->description.inline_count = BKS_ITEM_COUNT(part->inlines, bks_inline);
}

#define LISTS_OF(part)                                                                             \
    {&(part)->functions, &(part)->lines, &(part)->inlines,  &(part)->eh_frame,                     \
     &(part)->pdata,     &(part)->xdata, &(part)->stack_map}

bks_status bks_object_file_describe(bks_object_file *object, bks_code_run run,
                                    bks_object_part *part, bks_error *error) {
    if (run.end - run.start > INT32_MAX)
        return bks_fail(error, BKS_ERROR_LIMIT, "the code at 0x%" PRIx64 " is over 2 GiB",
                        run.start);
    part->description = (bks_description){.size = sizeof part->description, .name = object->name};
    add_functions(object, run, part);
    add_lines(object, run, part);
    bks_object_describe_frames(object, run, part);
    BKS_TRY(bks_object_describe_win64(object, run, part, error));
    BKS_TRY(bks_object_describe_stack_map(object, run, part, error));
    const bks_writer *lists[] = LISTS_OF(part);
    uint64_t size = object->name ? strlen(object->name) : 0;
    for (size_t i = 0; i < BKS_COUNT(lists); i++) {
        if (lists[i]->failed)
            return bks_fail_no_memory(error);
        size += lists[i]->size;
    }
    if (!bks_object_file_spend(object, size))
        return bks_fail(error, BKS_ERROR_LIMIT,
                        "the object's description is too large for its size");
    return BKS_OK;
}

void bks_object_part_deinit(bks_object_part *part) {
    bks_writer *lists[] = LISTS_OF(part);
    for (size_t i = 0; i < BKS_COUNT(lists); i++)
        bks_writer_deinit(lists[i]);
}
