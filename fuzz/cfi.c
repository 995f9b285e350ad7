/* .eh_frame, .eh_frame_hdr and .debug_frame of either CPU, from their rows to a cursor's steps.
 * Covers: src/format/dwarf/entry.c src/format/dwarf/index.c src/format/dwarf/pointer.c
 * src/format/dwarf/program.c src/format/dwarf/search.c src/unwind/evaluate.c
 * src/unwind/procedure.c */
#include "format/dwarf/cfi.h"

#include "support/scene.h"

enum { EH_FRAME = FUZZ_TABLE_1, HEADER = FUZZ_TABLE_2, DEBUG_FRAME = FUZZ_TABLE_3 };
enum { HEADER_ALONE = 1 }; /* a variant */
enum { MAX_FDES = 8, MAX_ROWS = 12 };

/* Returns where the last row that could be decoded begins. */
static uint64_t check_rows(const bks_cfi *cfi, const bks_fde *fde) {
    bks_row row = {.start = fde->start, .end = fde->start};
    bks_fault fault = {0};
    for (int count = 0; count < MAX_ROWS && row.end < fde->end; count++) {
        uint64_t pc = row.end;
        bks_row last;
        if (bks_cfi_row(cfi, fde, pc, &row, &fault) != BKS_OK) {
            FUZZ_CHECK(fault.what);
            return pc;
        }
        fuzz_check_row(&row, pc);
        FUZZ_CHECK(row.start >= fde->start && row.end <= fde->end);
        FUZZ_CHECK(bks_cfi_row(cfi, fde, row.end - 1, &last, &fault) == BKS_OK);
        FUZZ_CHECK(fuzz_rows_agree(&row, &last));
    }
    return row.start;
}

/* Of several FDEs with one start, the search may find any. */
static void check_index(const bks_cfi *cfi, const bks_section *index, const bks_fde *fde) {
    bks_fde found;
    bks_fault fault;
    FUZZ_CHECK(bks_cfi_find_fde(cfi, index, fde->start, &found, &fault) == BKS_OK);
    FUZZ_CHECK(found.start == fde->start);
}

static void check_section(fuzz_scene *scene, unsigned part) {
    const bks_cfi cfi = {.cpu = scene->cpu,
                         .memory = &scene->memory,
                         .section = fuzz_scene_section(scene, part),
                         .is_debug_frame = part == DEBUG_FRAME,
                         .bias = scene->module.base};
    bks_writer index = {0};
    bks_fault fault = {0};
    bool is_indexed = bks_cfi_build_header(&cfi, &index, &fault) == BKS_OK;
    FUZZ_CHECK(is_indexed || fault.what);
    uint64_t offset = 0;
    bks_fde fde;
    for (int n = 0; n < MAX_FDES && bks_cfi_next_fde(&cfi, &offset, &fde, &fault) == BKS_OK; n++) {
        FUZZ_CHECK(fde.offset < offset && fde.start <= fde.end);
        FUZZ_CHECK(fuzz_is_within(fde.program, scene->parts[part]));
        FUZZ_CHECK(fuzz_is_within(fde.cie.program, scene->parts[part]));
        if (is_indexed && fde.start < fde.end)
            check_index(&cfi, &(bks_section){0, index.size, index.data}, &fde);
        (void)bks_cfi_check(&cfi, &fde, &fault);
        uint64_t pc = check_rows(&cfi, &fde);
        if (n == scene->setup.pc % MAX_FDES)
            fuzz_scene_walk(scene, pc);
    }
    bks_writer_deinit(&index);
}

void fuzz_one(bks_span input) {
    fuzz_scene scene;
    fuzz_scene_init(&scene, input, NULL);
    bks_section *sections = scene.module.sections;
    if (!(scene.setup.variant & HEADER_ALONE))
        sections[BKS_SECTION_EH_FRAME] = fuzz_scene_section(&scene, EH_FRAME);
    sections[BKS_SECTION_EH_FRAME_HDR] = fuzz_scene_section(&scene, HEADER);
    sections[BKS_SECTION_DEBUG_FRAME] = fuzz_scene_section(&scene, DEBUG_FRAME);
    check_section(&scene, EH_FRAME);
    check_section(&scene, DEBUG_FRAME);

    uint64_t pc = scene.module.start + scene.setup.pc;
    fuzz_scene_walk(&scene, pc);
    bks_procedure procedure = {.size = sizeof procedure};
    if (bks_target_find_procedure(scene.target, pc, &procedure) == BKS_OK)
        FUZZ_CHECK(procedure.start <= pc && pc < procedure.row_end &&
                   procedure.row_end <= procedure.end);
    fuzz_scene_deinit(&scene);
}
