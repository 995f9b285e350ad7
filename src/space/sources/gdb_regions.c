#include "space/sources/gdb_regions.h"

#include "image/elf/gdb_list.h"
#include "jit/describe.h"
#include "object/object.h"
#include "registry/record.h"
#include "space/target.h"

typedef struct visit {
    const bks_section *object;
    bks_scratch *records;
    const bks_listing *listing;
    bks_status verdict; /* the visitor's */
} visit;

bool bks_gdb_object_holds(bks_space *space, uint64_t object_address, uint64_t address) {
    bks_module module;
    return bks_target_find_module(space->target, address, &module) == BKS_OK &&
           !module.sections[BKS_SECTION_REGION].size &&
           module.sections[BKS_SECTION_OBJECT].address == object_address;
}

/* The record that a commit would have made, but for its ID and the checks on the host's tables. */
static bks_status write_record(bks_code_run run, const bks_description *description,
                               bks_writer *record, bks_error *error) {
    const bks_region region = {.code = {bks_pointer(run.start), NULL, run.end - run.start}};
    const char *name = description->name ? description->name : BKS_GDB_MODULE_NAME;
    (void)bks_write_zeros(record, sizeof(bks_registry_region));
    bks_write_item(record, BKS_ITEM_NAME, (bks_span){(const uint8_t *)name, strlen(name) + 1});
    BKS_TRY(bks_describe_names(&region, description, record, error));
    bks_write_placed_item(record, BKS_ITEM_EH_FRAME, &description->eh_frame);
    bks_write_placed_item(record, BKS_ITEM_STACK_MAP, &description->stack_map);
    const bks_registry_region header = {.start = run.start,
                                        .code_size = (uint32_t)region.code.size,
                                        .record_size = (uint32_t)record->size};
    bks_writer_patch(record, 0, &header, sizeof header);
    return record->failed ? bks_fail_no_memory(error) : BKS_OK;
}

static bks_status visit_record(visit *v, bks_span record, bks_error *error) {
    uint8_t *kept = bks_scratch_take(v->records, record.size);
    if (!kept)
        return bks_fail_no_memory(error);
    bks_module module = {0};
    if (!bks_record_describe((bks_span){memcpy(kept, record.data, record.size), record.size},
                             &module))
        return bks_fail(error, BKS_ERROR_LIMIT, "its description is too large");
    module.sections[BKS_SECTION_OBJECT] = *v->object;
    v->verdict = v->listing->visit(v->listing->context, &module);
    return v->verdict;
}

static bks_status visit_run(visit *v, bks_object_file *file, bks_code_run run, bks_error *error) {
    bks_object_part part = {0};
    bks_writer record = {0};
    bks_status status = bks_object_file_describe(file, run, &part, error);
    if (status == BKS_OK)
        status = write_record(run, &part.description, &record, error);
    if (status == BKS_OK)
        status = visit_record(v, bks_writer_span(&record), error);
    bks_writer_deinit(&record);
    bks_object_part_deinit(&part);
    return status;
}

static bks_status visit_runs(visit *v, bks_space *space, bks_object_file *file, bks_error *error) {
    BKS_TRY(bks_object_file_open(file, bks_section_span(v->object), error));
    if (file->cpu->arch != bks_target_arch(space->target))
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "it is for %s", file->cpu->name);
    BKS_TRY(bks_object_file_place(file, error));
    BKS_TRY(bks_object_file_read_source(file, error));
    BKS_TRY(bks_object_file_read_tables(file, error));
    BKS_FOR_EACH (const bks_code_run, run, file->runs)
        if (bks_gdb_object_holds(space, v->object->address, run->start))
            BKS_TRY(visit_run(v, file, *run, error));
    return BKS_OK;
}

bks_status bks_gdb_object_each_region(bks_space *space, const bks_section *object,
                                      bks_scratch *records, const bks_listing *listing) {
    visit v = {object, records, listing, BKS_OK};
    bks_object_file file = {0};
    bks_error cause;
    bks_status status = visit_runs(&v, space, &file, &cause);
    bks_object_file_deinit(&file);
    BKS_TRY(v.verdict);
    if (status == BKS_ERROR_NO_MEMORY)
        return bks_fail_no_memory(listing->error);
    if (status != BKS_OK)
        bks_warn(&space->warnings, "the GDB JIT object at 0x%" PRIx64 " is left out: %s",
                 object->address, cause.message);
    return BKS_OK;
}
