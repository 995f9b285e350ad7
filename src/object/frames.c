/* An object's .eh_frame. Its pointers are mostly 32-bit distances, which cannot reach sections that
 * lie far apart. So each is taken from its relocation, and the entries are written anew with
 * absolute ones. */
#include "format/dwarf/constants.h"
#include "format/dwarf/emit.h"
#include "object/format.h"

enum { START_FIELD = 8 }; /* after an FDE's length and the distance to its CIE */

typedef struct placed_fde {
    uint64_t start;
    bks_fde fde;
} placed_fde;

/* Returns false if the pointer has a relocation whose target is unknown. */
static bool follow(bks_object_file *object, const bks_file_reference *reference,
                   uint64_t *pointer) {
    if (!reference)
        return true;
    *pointer = reference->target;
    if (!reference->target && !object->unresolved)
        object->unresolved = bks_reference_name(reference);
    return reference->target != 0;
}

static void place_fde(bks_object_file *object, const bks_writer *references, bks_fde *fde) {
    const bks_file_reference *start =
        bks_reference_within(references, fde->offset, fde->program_offset);
    if (start) {
        fde->end += start->target - fde->start;
        fde->start = start->target;
    }
    const bks_code_run *run = bks_last_at_or_below(&object->runs, sizeof *run, fde->start);
    if (!run || fde->start >= run->end || fde->end <= fde->start)
        return; /* its code was discarded */
    const bks_file_reference *personality =
        bks_reference_within(references, fde->cie.offset, fde->cie.program_offset);
    uint64_t after_start = (start ? start->offset : fde->offset + START_FIELD) + 1;
    const bks_file_reference *data =
        bks_reference_within(references, after_start, fde->program_offset);
    if (!follow(object, personality, &fde->cie.personality) || !follow(object, data, &fde->lsda))
        fde->cie.personality_encoding = fde->cie.lsda_encoding = DW_EH_PE_omit;
    const placed_fde item = {fde->start, *fde};
    (void)BKS_APPEND(object->fdes, item);
}

static bks_status list_fdes(bks_object_file *object, const bks_writer *references,
                            bks_error *error) {
    uint64_t offset = 0;
    bks_fde fde;
    bks_fault fault;
    bks_status status;
    while ((status = bks_cfi_next_fde(&object->frames, &offset, &fde, &fault)) == BKS_OK &&
           (status = bks_cfi_check(&object->frames, &fde, &fault)) == BKS_OK)
        place_fde(object, references, &fde);
    if (status != BKS_END)
        return bks_fail_at(error, status, fault.where, "broken .eh_frame: %s", fault.what);
    bks_sort_by_start(&object->fdes, sizeof(placed_fde));
    return object->fdes.failed || object->scratch.failed ? bks_fail_no_memory(error) : BKS_OK;
}

bks_status bks_object_read_frames(bks_object_file *object, bks_error *error) {
    const bks_file_section *section = bks_object_file_find(object, ".eh_frame");
    if (!section || !object->runs.size)
        return BKS_OK;
    /* Only an entry without relocations depends on where the section really lies. */
    uint64_t address = BKS_ITEMS(object->runs, bks_code_run)->start;
    if (!section->relocations.size && bks_file_section_is_placed(section))
        address = section->address;
    bks_span bytes = bks_object_file_copy(object, section, address);
    object->frames = (bks_cfi){.cpu = object->cpu, .section = {address, bytes.size, bytes.data}};
    bks_writer references = {0};
    bks_status status = bks_object_file_table_references(object, section, &references, error);
    if (status == BKS_OK)
        status = list_fdes(object, &references, error);
    bks_writer_deinit(&references);
    return status;
}

void bks_object_describe_frames(const bks_object_file *object, bks_code_run run,
                                bks_object_part *part) {
    const placed_fde *all = BKS_ITEMS(object->fdes, placed_fde);
    size_t end = bks_count_below(&object->fdes, sizeof *all, run.end);
    bks_eh_writer writer = {.out = &part->eh_frame};
    for (size_t i = bks_count_below(&object->fdes, sizeof *all, run.start); i < end; i++)
        bks_eh_copy_fde(&writer, &object->frames, &all[i].fde);
    bks_eh_finish(&writer);
    part->description.eh_frame = (bks_bytes){part->eh_frame.data, part->eh_frame.size, 0};
}
