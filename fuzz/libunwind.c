/* What the libunwind stand-in parses by itself: a table that is given to _U_dyn_register(), and the
 * names in a region's record or in an ELF image.
 * Covers: adapters/libunwind/dynamic.c adapters/libunwind/files.c adapters/libunwind/names.c */
#include <sys/mman.h>

#include "files.h"
#include "standin.h"
#include "support/scene.h"

enum { EH_FRAME = FUZZ_TABLE_1, HEADER = FUZZ_TABLE_2, NAMES = FUZZ_TABLE_3 };
enum { AS_OBJECT = 1, AS_FILE = 2 }; /* variants; otherwise the names are a record */
enum { HEADER_FIELDS = 12 };         /* in .eh_frame_hdr, before the table */

/* NOLINTBEGIN(*-reserved-identifier,cert-dcl*,readability-identifier-naming): libunwind's */
void _U_dyn_register(unw_dyn_info *info);
void _U_dyn_cancel(unw_dyn_info *info);
/* NOLINTEND(*-reserved-identifier,cert-dcl*,readability-identifier-naming) */

/* The table's offsets are read as addresses of this process, so all that they can reach, but for
 * one writable part, is kept empty. */
static uint8_t *place_of_frames(void) {
    static uint8_t *place;
    const size_t reach = (size_t)8 << 30;
    if (!place) {
        uint8_t *all = mmap(NULL, 2 * reach, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        FUZZ_CHECK(all != MAP_FAILED);
        place = all + reach;
        FUZZ_CHECK(mprotect(place, FUZZ_SPACING, PROT_READ | PROT_WRITE) == 0);
    }
    return place;
}

static void check_registration(const fuzz_scene *scene) {
    bks_span frames = scene->parts[EH_FRAME], header = scene->parts[HEADER];
    if (header.size < HEADER_FIELDS)
        return;
    uint8_t *place = memcpy(place_of_frames(), frames.data, frames.size);
    unw_dyn_info info = {.start_ip = bks_address(place) - FUZZ_SPACING,
                         .end_ip = bks_address(place),
                         .format = UNW_INFO_FORMAT_REMOTE_TABLE,
                         .segbase = bks_address(place) + FUZZ_SPACING,
                         .table_words = (header.size - HEADER_FIELDS) / sizeof(unw_table_entry),
                         .table = bks_address(header.data + HEADER_FIELDS)};
    uint64_t pc = info.start_ip + scene->setup.pc;
    bks_procedure procedure = {.size = sizeof procedure};
    _U_dyn_register(&info);
    if (bks_target_find_procedure(bks_target_self(), pc, &procedure) == BKS_OK)
        FUZZ_CHECK(info.start_ip <= procedure.start && procedure.end <= info.end_ip);
    _U_dyn_cancel(&info);
    FUZZ_CHECK(bks_target_find_procedure(bks_target_self(), pc, &procedure) != BKS_OK);
    memset(place, 0, frames.size);
}

static void check_name(fuzz_scene *scene) {
    bks_section_kind kind = scene->setup.variant ? BKS_SECTION_OBJECT : BKS_SECTION_REGION;
    scene->module.sections[kind] = fuzz_scene_section(scene, NAMES);
    if (scene->setup.variant == AS_FILE)
        scene->module.path = fuzz_file(scene->parts[NAMES]);
    char name[6];
    uint64_t offset = 0;
    int result = standin_name(scene->target, scene->module.start + scene->setup.pc, name,
                              sizeof name, &offset);
    FUZZ_CHECK(memchr(name, 0, sizeof name) && !name[0] == (result == -UNW_ENOINFO));
    FUZZ_CHECK(offset <= scene->setup.pc);
}

static void check_debug_link(bks_span file) {
    /* No file can lie below this path, whatever the link says. */
    const bks_module module = {.path = "/dev/null/a", .build_id = file.data, .build_id_size = 1};
    bks_elf own;
    if (bks_elf_parse(file, &own, NULL) == BKS_OK)
        FUZZ_CHECK(!standin_map_debug_file(&own, &module).file.size);
}

void fuzz_one(bks_span input) {
    fuzz_scene scene;
    fuzz_scene_init(&scene, input, &bks_cpu_x86_64);
    check_registration(&scene);
    check_name(&scene);
    check_debug_link(scene.parts[NAMES]);
    fuzz_scene_deinit(&scene);
}
