/* .eh_frame, .eh_frame_hdr and .debug_frame of either CPU, from their rows to a cursor's steps.
 * Covers: src/format/dwarf/[ip]*.c src/format/dwarf/entry.c src/format/dwarf/search.c
 * src/format/dwarf/usual*.c src/unwind/evaluate.c src/arch/?*_landing.c src/unwind/procedure.c */
#include "format/dwarf/cfi.h"

#include "format/dwarf/constants.h"
#include "support/scene.h"

enum { EH_FRAME = FUZZ_TABLE_1, HEADER = FUZZ_TABLE_2, DEBUG_FRAME = FUZZ_TABLE_3 };
enum { HEADER_ALONE = 1 }; /* a variant */
enum { MAX_FDES = 8, MAX_ROWS = 12 };

static bks_status moved_row(bks_cfi cfi, bks_fde fde, uint64_t pc, uint64_t by, bks_row *row) {
    bks_fault fault;
    cfi.section.address += by;
    fde.start += by;
    fde.end += by;
    return bks_cfi_row(&cfi, &fde, pc + by, row, &fault);
}

/* The shortcut for common instructions is not taken in the upper half of the address space. */
static void check_shortcut(const bks_cfi *cfi, const bks_fde *fde, uint64_t pc) {
    const uint64_t low = BKS_BIT(40), half = BKS_BIT(63);
    if (cfi->is_debug_frame || fde->cie.fde_encoding != (DW_EH_PE_pcrel | DW_EH_PE_sdata4) ||
        fde->cie.code_alignment > UINT16_MAX || fde->end > low || cfi->section.address > low)
        return;
    bks_row fast, slow;
    bks_status status = moved_row(*cfi, *fde, pc, low, &fast);
    FUZZ_CHECK(moved_row(*cfi, *fde, pc, low + half, &slow) == status);
    if (status == BKS_OK)
        FUZZ_CHECK(fuzz_rows_agree(&fast, &slow) && fast.start + half == slow.start &&
                   fast.end + half == slow.end);
}

/* Returns where the last row that could be decoded begins. */
static uint64_t check_rows(const bks_cfi *cfi, const bks_fde *fde) {
    bks_row row = {.start = fde->start, .end = fde->start};
    bks_fault fault = {0};
    for (int count = 0; count < MAX_ROWS && row.end < fde->end; count++) {
        uint64_t pc = row.end;
        bks_row last;
        check_shortcut(cfi, fde, pc);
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

/* Whether a header in the linkers' layout would be sorted, and would begin at or before `pc`. */
static bool is_sorted(const bks_section *header, uint64_t pc) {
    bks_reader reader = bks_reader_over(bks_section_span(header));
    bks_reader_skip(&reader, 2 * sizeof(uint32_t));
    uint32_t count = bks_read_u32(&reader);
    int32_t last = INT32_MIN;
    for (uint32_t i = 0; i < count && !reader.failed; i++) {
        int32_t start = (int32_t)bks_read_u64(&reader);
        if (start < last || (!i && start > (int64_t)(pc - header->address)))
            return false;
        last = start;
    }
    return header->address - BKS_BIT(32) < BKS_BIT(62);
}

/* A header in local memory has a faster search than one that is read from the target. */
static void check_search(const fuzz_scene *scene, uint64_t pc) {
    const bks_cfi cfi = {.cpu = scene->cpu,
                         .memory = &scene->memory,
                         .section = fuzz_scene_section(scene, EH_FRAME)};
    bks_section header = fuzz_scene_section(scene, HEADER);
    bool must_agree = is_sorted(&header, pc);
    bks_fde local, remote;
    bks_fault fault;
    bks_status status = bks_cfi_find_fde(&cfi, &header, pc, &local, &fault);
    header.data = NULL;
    if (bks_cfi_find_fde(&cfi, &header, pc, &remote, &fault) != status)
        FUZZ_CHECK(!must_agree);
    else if (status == BKS_OK && must_agree)
        FUZZ_CHECK(local.offset == remote.offset);
}

void fuzz_one(bks_span input) {
    fuzz_scene scene;
    fuzz_scene_init(&scene, input, NULL);
    scene.setup.flags &= (uint8_t)~FUZZ_GUESS; /* guesses would take nearly all the time */
    bks_section *sections = scene.module.sections;
    if (!(scene.setup.variant & HEADER_ALONE))
        sections[BKS_SECTION_EH_FRAME] = fuzz_scene_section(&scene, EH_FRAME);
    sections[BKS_SECTION_EH_FRAME_HDR] = fuzz_scene_section(&scene, HEADER);
    sections[BKS_SECTION_DEBUG_FRAME] = fuzz_scene_section(&scene, DEBUG_FRAME);
    check_section(&scene, EH_FRAME);
    check_section(&scene, DEBUG_FRAME);

    uint64_t pc = scene.module.start + scene.setup.pc;
    check_search(&scene, pc);
    fuzz_scene_walk(&scene, pc);
    bks_procedure procedure = {.size = sizeof procedure};
    if (bks_target_find_procedure(scene.target, pc, &procedure) == BKS_OK)
        FUZZ_CHECK(procedure.start <= pc && pc < procedure.row_end &&
                   procedure.row_end <= procedure.end);
    fuzz_scene_deinit(&scene);
}
