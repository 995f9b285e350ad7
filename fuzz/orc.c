/* ORC tables in each layout, from their rows to a cursor's steps.
 * Covers: src/format/orc/row.c */
#include "format/orc/orc.h"

#include "support/scene.h"

enum { ADDRESSES = FUZZ_TABLE_1, ENTRIES = FUZZ_TABLE_2 };
enum { ADDRESS_SIZE = 4, ENTRY_SIZE = 6, SEED_ENTRIES = 12, MAX_ROWS = 16 };

void fuzz_one(bks_span input) {
    fuzz_scene scene;
    fuzz_scene_init(&scene, input, &bks_cpu_x86_64);
    scene.module.table_version = scene.setup.variant;
    scene.module.sections[BKS_SECTION_ORC_IP] = fuzz_scene_section(&scene, ADDRESSES);
    scene.module.sections[BKS_SECTION_ORC] = fuzz_scene_section(&scene, ENTRIES);
    /* Without code, the tables are as good as cut off at the end of a dump. */
    if (!scene.parts[FUZZ_CODE].size)
        scene.module.sections[BKS_SECTION_ORC] = (bks_section){0, scene.parts[ENTRIES].size, NULL};
    bks_reader addresses = bks_reader_over(scene.parts[ADDRESSES]);
    for (int i = 0; i < MAX_ROWS && bks_reader_left(&addresses); i++) {
        uint64_t pc = fuzz_scene_address(&scene, ADDRESSES) + addresses.position;
        pc += (uint64_t)(int32_t)bks_read_u32(&addresses);
        bks_row row;
        bks_fault fault = {0};
        bks_status status = bks_orc_find_row(&scene.module, &scene.memory, pc, &row, &fault);
        FUZZ_CHECK(status == BKS_OK || status == BKS_ERROR_NOT_FOUND || fault.what);
        if (status != BKS_OK)
            continue;
        fuzz_check_row(&row, pc);
        FUZZ_CHECK((row.flags & BKS_ROW_OUTERMOST) || bks_row_has(&row, BKS_X86_RIP));
    }
    fuzz_scene_walk(&scene, scene.module.start + scene.setup.pc);
    fuzz_scene_deinit(&scene);
}

/* An entry for each byte of code, with each base register in turn. */
static void add_seed(uint8_t layout, uint8_t type) {
    static const uint8_t code[SEED_ENTRIES];
    int32_t addresses[SEED_ENTRIES];
    uint8_t entries[SEED_ENTRIES][ENTRY_SIZE];
    uint8_t cfa = layout == BKS_ORC_7 ? 8 : 1;
    for (int i = 0; i < SEED_ENTRIES; i++) {
        addresses[i] = i - FUZZ_SPACING - i * ADDRESS_SIZE;
        uint8_t bases = (uint8_t)(i | (i % 2 ? cfa : 0) << 4);
        memcpy(entries[i], (uint8_t[]){16, 0, 0xf0, 0xff, bases, type}, ENTRY_SIZE);
    }
    fuzz_add_scene_seed((fuzz_setup){.variant = layout, .pc = 4},
                        (bks_span[FUZZ_PART_COUNT]){{code, sizeof code},
                                                    {(uint8_t *)addresses, sizeof addresses},
                                                    {(uint8_t *)entries, sizeof entries}});
}

void fuzz_make_seeds(void) {
    for (unsigned layout = BKS_ORC_4_14; layout <= BKS_ORC_7; layout++)
        for (uint8_t type = 0; type < 5; type++)
            add_seed((uint8_t)layout, type);
}
