/* Itanium's unwind records, from their text and rows to a cursor's steps.
 * Covers: src/format/ia64/[rt]*.c src/unwind/rows/ia64.c */
#include "format/ia64/ia64.h"

#include "format/ia64/records.h"
#include "support/scene.h"

enum { TABLE = FUZZ_TABLE_1, INFO = FUZZ_TABLE_2 };
enum { HEADER_SIZE = 8, CODE_SIZE = 0x200, MAX_ROWS = 32, MAX_FRAMES = 12 };

/* A row must hold for as long as it says. */
static void check_rows(bks_span records, uint64_t predicates) {
    const bks_ia64_entry entry = {
        .start = FUZZ_SPACING, .end = 2 * FUZZ_SPACING, .records = records};
    bks_row row = {.end = entry.start};
    for (int i = 0; i < MAX_ROWS && row.end < entry.end; i++) {
        uint64_t ip = row.end;
        bks_ia64_remarks remarks;
        bks_fault fault = {0};
        if (bks_ia64_row(&entry, ip, &predicates, &row, &remarks, &fault) != BKS_OK) {
            FUZZ_CHECK(fault.what);
            return;
        }
        FUZZ_CHECK(row.start == ip && ip < row.end && row.end <= entry.end);
        FUZZ_CHECK(bks_row_has(&row, BKS_IA64_IP) && bks_row_has(&row, BKS_IA64_CFM));
        uint64_t last = row.end % BKS_IA64_BUNDLE_SIZE
                            ? row.end - 1
                            : row.end - BKS_IA64_BUNDLE_SIZE + BKS_IA64_BUNDLE_SLOTS - 1;
        bks_row later;
        FUZZ_CHECK(bks_ia64_row(&entry, last, &predicates, &later, &remarks, &fault) == BKS_OK);
        FUZZ_CHECK(fuzz_rows_agree(&row, &later));
    }
}

static void check_text(bks_span records) {
    bks_writer text = {0};
    bks_fault fault = {0};
    FUZZ_CHECK(bks_ia64_print_records(records, &text, &fault) == BKS_OK || fault.what);
    FUZZ_CHECK(strlen((const char *)text.data) == text.size - 1);
    bks_writer_deinit(&text);
}

/* Unlike fuzz_walk(), this lets the SP stay where it is. */
static void walk(const fuzz_scene *scene) {
    bks_cursor cursor;
    fuzz_scene_cursor(scene, scene->module.start + scene->setup.pc, &cursor);
    bks_cursor_set(&cursor, BKS_IA64_CFM, scene->setup.unused);
    for (int depth = 0; depth < MAX_FRAMES; depth++) {
        uint64_t ip = bks_cursor_pc(&cursor);
        bks_status status = bks_cursor_step(&cursor);
        const char *detail;
        FUZZ_CHECK((status == BKS_OK) ==
                   (bks_cursor_stop(&cursor, &detail, NULL) == BKS_STOP_NONE));
        if (status != BKS_OK) {
            FUZZ_CHECK(detail[0] && bks_cursor_pc(&cursor) == ip);
            return;
        }
    }
}

void fuzz_one(bks_span input) {
    fuzz_scene scene;
    fuzz_scene_init(&scene, input, &bks_cpu_ia64);
    scene.module.sections[BKS_SECTION_IA64_UNWIND] = fuzz_scene_section(&scene, TABLE);
    scene.module.sections[BKS_SECTION_IA64_SEGMENT] =
        (bks_section){scene.module.start, FUZZ_STACK * FUZZ_SPACING, NULL};
    bks_span records;
    if (bks_span_slice(scene.parts[INFO], HEADER_SIZE, scene.parts[INFO].size - HEADER_SIZE,
                       &records)) {
        check_text(records);
        check_rows(records, scene.setup.variant);
    }
    walk(&scene);
    fuzz_scene_deinit(&scene);
}

static void add_seed(const char *records, size_t size) {
    static const uint8_t code[CODE_SIZE];
    const uint64_t table[] = {0, CODE_SIZE, INFO * FUZZ_SPACING};
    uint64_t info[8] = {BKS_BIT(48) | (BKS_COUNT(info) - 1)};
    memcpy(info + 1, records, size);
    fuzz_add_scene_seed((fuzz_setup){.variant = 2, .pc = 0x41, .unused = 0x40a},
                        (bks_span[FUZZ_PART_COUNT]){{code, sizeof code},
                                                    {(const uint8_t *)table, sizeof table},
                                                    {(uint8_t *)info, sizeof info}});
}

#define ADD_SEED(records) add_seed(records, sizeof(records) - 1)

void fuzz_make_seeds(void) {
    /* A frame with a spill area, and two exits. */
    ADD_SEED("\x46\x20\x08\xe6\0\xe0\1\4\xe4\2\xe2\4\xb9\x90\0\1\x83\xb8\x29\xf0"
             "\x2c\x81\xc2\x61\x50\xa1\xe0\1\0");
    /* Registers kept in registers, some on a predicate. */
    ADD_SEED("\x06\xe1\0\xb0\x02\xb0\x84\xb1\x22\xf1\3\x23\xa1\x25\xb3\6\xf0\x10\1\x3f"
             "\xfc\1\x60\x26\2\xfa\4\0\3\xfb\x81\x6a\1\4\xf9\5\1\6\xf0\x50\xf8\x50");
    /* A signal frame, an interruption, and a switch of backing stores. */
    ADD_SEED("\0\xff\3s\xf0\1\x0e\xf0\2\x10\xe3\x4e\xf0\x09\x16\x61\x60");
    ADD_SEED("\0\xff\3i\xe0\0\x1a\xf9\xe3\0\x16\xf9\xe9\0\x18\xf9\xe0\0\x24\x61\x60");
    ADD_SEED("\x46\x20\0\xb4\x22\xb4\xa3\x61\x60");
}
