/* A Win64 function table, its unwind info and the code whose epilogs it hides: walked, and checked
 * and moved as a commit on Windows does.
 * Covers: src/format/win64/epilog.c src/format/win64/info.? src/format/win64/row.c
 * src/format/win64/table.c */
#include "format/win64/win64.h"

#include "format/win64/epilog.h"
#include "format/win64/table.h"
#include "support/scene.h"

enum { XDATA = FUZZ_TABLE_1, PDATA = FUZZ_TABLE_2 };
enum { MAX_ENTRIES = 8, MAX_ROWS = 10, MOVED_BY = 0x100 };

static void check_rows(const bks_win64_tables *tables, bks_win64_entry entry) {
    uint64_t pc = tables->base + entry.begin, end = tables->base + entry.end;
    bks_row row, last;
    bks_fault fault = {0};
    for (int count = 0; count < MAX_ROWS && entry.begin < entry.end && pc < end; count++) {
        if (bks_win64_table_row(tables, entry, pc, &row, &fault) != BKS_OK) {
            FUZZ_CHECK(fault.what);
            return;
        }
        fuzz_check_row(&row, pc);
        FUZZ_CHECK(bks_win64_table_row(tables, entry, row.end - 1, &last, &fault) == BKS_OK);
        FUZZ_CHECK(fuzz_rows_agree(&row, &last));
        pc = row.end;
    }
}

static uint64_t thunk_to(void *context, uint64_t handler) {
    return handler ? *(const uint64_t *)context + MOVED_BY : 0;
}

static void check_move(const bks_win64_tables *tables) {
    uint64_t base = tables->base - MOVED_BY;
    const bks_win64_destination to = {base,
                                      tables->xdata->address + MOVED_BY,
                                      (void *)fuzz_copy(bks_section_span(tables->pdata)).data,
                                      (void *)fuzz_copy(bks_section_span(tables->xdata)).data,
                                      thunk_to,
                                      &base};
    bks_error error = {0};
    bks_status status = bks_win64_move(tables, &to, &error);
    fuzz_check_error(status, &error);
    for (size_t i = 0; status == BKS_OK && i < bks_win64_entry_count(tables); i++) {
        const bks_win64_entry *old = tables->pdata->data, *moved = to.pdata;
        FUZZ_CHECK(base + moved[i].begin == tables->base + old[i].begin);
        FUZZ_CHECK(base + moved[i].info == tables->base + old[i].info + MOVED_BY);
    }
}

static void check_clean(const fuzz_scene *scene, bks_win64_tables tables) {
    bks_writer entries = {0};
    bks_error error = {0};
    bks_write_bytes(&entries, scene->parts[PDATA].data, scene->parts[PDATA].size);
    bks_status status =
        bks_win64_clean(&tables, scene->module.start, scene->module.end, &entries, &error);
    fuzz_check_error(status, &error);
    const bks_section pdata = {0, entries.size, entries.data};
    tables.pdata = &pdata;
    for (size_t i = 0; status == BKS_OK && i < bks_win64_entry_count(&tables); i++) {
        bks_win64_entry entry = ((const bks_win64_entry *)entries.data)[i], found;
        bks_fault fault;
        FUZZ_CHECK(bks_win64_find_entry(&tables, tables.base + entry.end - 1, &found, &fault) ==
                   BKS_OK);
        FUZZ_CHECK(found.begin == entry.begin);
    }
    if (status == BKS_OK && bks_win64_is_movable(&tables))
        check_move(&tables);
    bks_writer_deinit(&entries);
}

void fuzz_one(bks_span input) {
    fuzz_scene scene;
    fuzz_scene_init(&scene, input, &bks_cpu_win64);
    scene.module.flags |= BKS_MODULE_WIN64;
    scene.module.sections[BKS_SECTION_XDATA] = fuzz_scene_section(&scene, XDATA);
    scene.module.sections[BKS_SECTION_PDATA] = fuzz_scene_section(&scene, PDATA);
    const bks_win64_tables tables = bks_win64_tables_of(&scene.module, &scene.memory);
    bks_win64_entry entry;
    bks_fault fault;
    for (size_t i = 0; i < MAX_ENTRIES && bks_win64_entry_at(&tables, i, &entry, &fault) == BKS_OK;
         i++) {
        check_rows(&tables, entry);
        /* Epilogs lie near the end. */
        uint64_t pc = tables.base + entry.end - 1 - scene.setup.variant;
        bks_row row;
        if (bks_win64_find_row(&scene.module, &scene.memory, pc, false, &row, &fault) == BKS_OK)
            fuzz_check_row(&row, pc);
    }
    check_clean(&scene, tables);
    fuzz_scene_walk(&scene, scene.module.start + scene.setup.pc);
    size_t pop_count;
    if (bks_win64_pops_and_returns(scene.parts[FUZZ_CODE], &pop_count))
        FUZZ_CHECK(pop_count <= BKS_WIN64_MAX_POPS && pop_count < scene.parts[FUZZ_CODE].size);
    fuzz_scene_deinit(&scene);
}
