/* The raw .eh_frame, stack map and object that a commit is given. What it accepts, it hands on to
 * libgcc, which aborts on a bad table.
 * Covers: src/format/dwarf/emit.c src/format/stackmap/index.c src/jit/describe_tables.c
 * src/jit/sites.c */
#include <backstair/stackmap.h>

#include "format/dwarf/cfi.h"
#include "os/self.h"
#include "support/scene.h"

enum { EH_FRAME = FUZZ_TABLE_1, STACK_MAP = FUZZ_TABLE_2, OBJECT = FUZZ_TABLE_3 };
enum { MAX_FDES = 8, MAX_ROWS = 8 };

typedef struct gcc_bases {
    void *text, *data, *function;
} gcc_bases;

/* NOLINTNEXTLINE(*-reserved-identifier,cert-dcl*,readability-identifier-naming): libgcc's */
const void *_Unwind_Find_FDE(void *pc, gcc_bases *bases);

/* The record's table is a rewritten one, which must say the same. */
static void compare_fde(const bks_cfi *raw, const bks_fde *given, const bks_module *module) {
    const bks_cfi cfi = {.cpu = raw->cpu, .section = module->sections[BKS_SECTION_EH_FRAME]};
    bks_fde kept;
    bks_fault fault;
    FUZZ_CHECK(bks_cfi_find_fde(&cfi, &module->sections[BKS_SECTION_EH_FRAME_HDR], given->start,
                                &kept, &fault) == BKS_OK);
    FUZZ_CHECK(kept.start == given->start && kept.end == given->end && kept.lsda == given->lsda);
    FUZZ_CHECK(kept.cie.personality == given->cie.personality);
    bks_row before = {.end = given->start}, after;
    for (int count = 0; count < MAX_ROWS && before.end < given->end; count++) {
        uint64_t pc = before.end;
        bks_status status = bks_cfi_row(raw, given, pc, &before, &fault);
        FUZZ_CHECK(bks_cfi_row(&cfi, &kept, pc, &after, &fault) == status);
        if (status != BKS_OK)
            break;
        FUZZ_CHECK(fuzz_rows_agree(&before, &after) && before.end == after.end);
    }
    gcc_bases bases;
    FUZZ_CHECK(_Unwind_Find_FDE(bks_pointer(given->end - 1), &bases));
    FUZZ_CHECK(bases.function == bks_pointer(given->start));
}

static void check_frames(const fuzz_scene *scene) {
    bks_module module;
    FUZZ_CHECK(bks_target_find_module(bks_target_self(), FUZZ_SPACING, &module) == BKS_OK);
    const bks_cfi raw = {.cpu = &BKS_HOST_CPU, .section = fuzz_scene_section(scene, EH_FRAME)};
    uint64_t offset = 0;
    bks_fde fde;
    bks_fault fault;
    for (int n = 0; n < MAX_FDES && bks_cfi_next_fde(&raw, &offset, &fde, &fault) == BKS_OK; n++)
        if (fde.start < fde.end)
            compare_fde(&raw, &fde, &module);
}

static void check_sites(const fuzz_scene *scene, bks_jit *jit, bool is_live) {
    bks_stack_map *map;
    bks_span bytes = scene->parts[STACK_MAP];
    if (bks_stack_map_parse(bytes.data, bytes.size, BKS_HOST_ARCH, &map, NULL) != BKS_OK) {
        FUZZ_CHECK(!is_live || !bytes.size);
        return;
    }
    const bks_site *site;
    for (size_t i = 0; (site = bks_stack_map_site(map, i)); i++) {
        FUZZ_CHECK(!bks_site_at_address(NULL, site->address, NULL) == !is_live);
        FUZZ_CHECK(!bks_jit_find_site(jit, site->id, NULL) == !is_live);
        FUZZ_CHECK(!is_live || site->address - FUZZ_SPACING <= FUZZ_SPACING);
    }
    bks_stack_map_destroy(map);
}

static bks_bytes bytes_of(const fuzz_scene *scene, unsigned part) {
    return (bks_bytes){scene->parts[part].data, scene->parts[part].size,
                       fuzz_scene_address(scene, part)};
}

void fuzz_one(bks_span input) {
    static bks_jit *jit;
    const bks_jit_options options = {.size = sizeof options, .publish = BKS_PUBLISH_GDB};
    FUZZ_CHECK(jit || bks_jit_create(&options, &jit, NULL) == BKS_OK);
    fuzz_scene scene;
    fuzz_scene_init(&scene, input, &BKS_HOST_CPU);
    scene.setup.shift = 0;
    const bks_function function = {"f", scene.setup.pc, scene.setup.variant, NULL};
    const bks_description description = {
        .size = sizeof description,
        .flags = scene.setup.flags & FUZZ_FRAME_POINTERS ? BKS_REGION_FRAME_POINTERS : 0,
        .functions = &function,
        .function_count = function.size != 0,
        .eh_frame = bytes_of(&scene, EH_FRAME),
        .stack_map = bytes_of(&scene, STACK_MAP),
        .object = bytes_of(&scene, OBJECT)};
    /* Nothing is mapped there, and the code is never run. */
    bks_region region;
    FUZZ_CHECK(bks_jit_adopt(jit, bks_pointer(FUZZ_SPACING), FUZZ_SPACING, &region, NULL) ==
               BKS_OK);
    bks_error error = {0};
    bks_status status = bks_jit_commit(jit, &region, &description, 1, &error);
    fuzz_check_error(status, &error);
    if (status == BKS_OK)
        check_frames(&scene);
    check_sites(&scene, jit, status == BKS_OK);

    FUZZ_CHECK(bks_jit_retire(jit, &region, 1, NULL) == BKS_OK);
    bks_module module;
    FUZZ_CHECK(bks_target_find_module(bks_target_self(), FUZZ_SPACING, &module) != BKS_OK);
    check_sites(&scene, jit, false);
    fuzz_scene_deinit(&scene);
}
