/* A PDB to read, or a COFF object whose CodeView is made into one.
 *
 * Covers: src/image/pdb/[bcfhmopt]*.c */
#include "image/pdb/pdb.h"

#include "containers/checks.h"
#include "image/pdb/builder.h"
#include "image/pe/coff.h"

/* Where the seeds have their code and data. */
enum { CODE = 0x1000, CODE_SIZE = 0x200, DATA = 0x2000, STRIDE = 13 };

static void check_rva(bks_pdb *pdb, uint32_t rva, bool is_ours) {
    const bks_pdb_frame *frames;
    size_t count;
    bks_error error = {0};
    bks_status status = bks_pdb_find(pdb, rva, &frames, &count, &error);
    FUZZ_CHECK(!is_ours || status == BKS_OK || status == BKS_ERROR_NOT_FOUND);
    if (!check_outcome(status, &error))
        return;
    FUZZ_CHECK(count && (count == 1 || !frames->is_public));
    for (size_t i = 0; i < count; i++) {
        FUZZ_CHECK(frames[i].is_inlined == (i + 1 < count) && frames[i].start == frames->start);
        FUZZ_CHECK(frames[i].line || !frames[i].file);
        fuzz_touch_text(frames[i].scope);
        fuzz_touch_text(frames[i].name);
        fuzz_touch_text(frames[i].file);
    }
}

/* Whatever the object held, a PDB that we wrote must be sound. */
static void check_pdb(bks_span file, const bks_pdb_plan *ours) {
    bks_pdb *pdb;
    bks_error error = {0};
    if (!check_outcome(bks_pdb_open(file, &pdb, &error), &error)) {
        FUZZ_CHECK(!ours);
        return;
    }
    FUZZ_CHECK(!ours || bks_pdb_matches(pdb, ours->guid, ours->age));
    for (uint32_t rva = CODE; rva < CODE + CODE_SIZE; rva += STRIDE)
        check_rva(pdb, rva, ours);
    check_rva(pdb, DATA, ours);
    bks_pdb_close(pdb);
}

static void check_object(bks_span object) {
    static const bks_pdb_plan plan = {
        .module_name = "input",
        .guid = {1},
        .age = 1,
        .sections = {{".text", CODE, CODE_SIZE, BKS_SCN_CODE}, {".data", DATA, CODE_SIZE, 0}},
        .section_count = 2};
    bks_pdb_builder builder = {.plan = &plan};
    bks_writer file = {0};
    bks_error error = {0};
    bks_status status = bks_pdb_add_object(&builder, object, &error);
    if ((check_outcome(status, &error) || status == BKS_ERROR_NOT_FOUND) &&
        check_outcome(bks_pdb_finish(&builder, &file, &error), &error))
        check_pdb(bks_writer_span(&file), &plan);
    bks_pdb_builder_deinit(&builder);
    bks_writer_deinit(&file);
}

void fuzz_one(bks_span input) {
    if (bks_is_coff(input))
        check_object(input);
    else
        check_pdb(input, NULL);
}
