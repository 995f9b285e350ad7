/* starved_readers own|large|all KIND OPERAND [FOLDER]
 *
 * Opens and uses a target or a file while each call for a resource fails in turn: our own calls, or
 * the large allocations or all of them, those within libc, libelf, libdw and libbpf too. */
#include <backstair/open.h>
#include <backstair/stackmap.h>
#include <backstair/symbol.h>
#include <backstair/tables.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef HAVE_libdw
#include <backstair/libdw.h>
#endif
#ifdef HAVE_kernel
#include <backstair/kernel.h>
#endif

#include "support/faults.h"
#include "trial.h"

static const char *kind, *operand, *folder;
static bks_error error;

static bool is(const char *name) { return strcmp(kind, name) == 0; }

static void name_frame(bks_symbolizer *symbolizer, const bks_cursor *cursor) {
    uint64_t address = bks_cursor_pc(cursor) - bks_cursor_at_return_address(cursor);
    bks_module module;
    /* Inflating the C library's debug file in each run would take minutes. */
    if (bks_target_find_module(bks_cursor_target(cursor), address, &module) ==
        BKS_ERROR_NO_MEMORY) {
        trial_ok(BKS_ERROR_NO_MEMORY, NULL);
        return;
    }
    if (module.name && strstr(module.name, "/libc.so"))
        return;
    const bks_symbol *symbol;
    if (!trial_ok(bks_symbolizer_find(symbolizer, address, &symbol), NULL))
        return;
    for (; symbol; symbol = symbol->outer) {
        /* Neither a name that stays mangled is false, nor "f.isra.0" in place of "f". */
        if (symbol->function && strncmp(symbol->function, "_Z", 2) != 0)
            trial_fact("%" PRIx64 " %s %.*s", address, symbol->outer ? "inlines" : "is",
                       (int)strcspn(symbol->function, "."), symbol->function);
        if (symbol->file)
            trial_fact("%" PRIx64 " at %s:%" PRIu32, address, symbol->file, symbol->line);
    }
}

static void walk(bks_target *target, const bks_thread *thread, bks_symbolizer *symbolizer) {
    bks_cursor cursor;
    bks_cursor_init_thread(&cursor, target, thread, BKS_WALK_GUESS);
    if (bks_cursor_stop(&cursor, NULL, NULL) == BKS_STOP_NO_REGISTERS)
        return;
    if (thread->name)
        trial_fact("thread %" PRIu64 " is %s", thread->id, thread->name);
    bks_status status = BKS_OK;
    for (int depth = 0; status == BKS_OK; depth++, status = bks_cursor_step(&cursor)) {
        /* A guess says that it may be wrong. */
        if (!bks_cursor_guessed(&cursor))
            trial_fact("thread %" PRIu64 " #%d %" PRIx64, thread->id, depth,
                       bks_cursor_pc(&cursor));
        if (symbolizer)
            name_frame(symbolizer, &cursor);
    }
    if (status == BKS_END && !bks_cursor_guessed(&cursor))
        trial_fact("thread %" PRIu64 " is whole", thread->id);
    if (status != BKS_END)
        trial_complaint(bks_stop_name(bks_cursor_stop(&cursor, NULL, NULL)));
}

static void walk_all(bks_target *target) {
    bks_symbolizer_options options = {
        .size = sizeof options, .search = &folder, .search_count = folder != NULL};
#ifdef HAVE_libdw
    options.provider = bks_libdw_provider();
#endif
    bks_symbolizer *symbolizer = NULL;
    trial_ok(bks_symbolizer_create(target, &options, &symbolizer, &error), &error);
    bks_thread thread = {.size = sizeof thread};
    bks_status status;
    for (size_t i = 0; (status = bks_target_thread(target, i, &thread)) == BKS_OK; i++)
        walk(target, &thread, symbolizer);
    if (status != BKS_END)
        trial_ok(status, NULL);
    for (size_t i = 0; symbolizer && bks_symbolizer_warning(symbolizer, i); i++)
        trial_complaint(bks_symbolizer_warning(symbolizer, i));
    bks_symbolizer_destroy(symbolizer);
}

static bks_status list_module(void *context, const bks_module *module) {
    trial_fact("%s %" PRIx64, (const char *)context, module->start);
    return BKS_OK;
}

static void list_sites(bks_stack_map *map) {
    const bks_site *site;
    for (size_t i = 0; (site = bks_stack_map_site(map, i)); i++) {
        trial_fact("site %" PRIu64 " %" PRIx64, site->id, site->address);
        if (site->function->name)
            trial_fact("site %" PRIu64 " in %s", site->id, site->function->name);
    }
    bks_stack_map_destroy(map);
}

static void use(bks_target *target) {
    walk_all(target);
    trial_ok(bks_target_each_module(target, list_module, "module", &error), &error);
    trial_ok(bks_target_each_region(target, list_module, "region", &error), &error);
    bks_stack_map *map;
    if (trial_ok(bks_stack_map_open_target(target, &map, &error), &error))
        list_sites(map);
    for (size_t i = 0; bks_target_warning(target, i); i++)
        trial_complaint(bks_target_warning(target, i));
}

/* While our thread is its tracer, the process may be stopped. */
static void expect_released(void) {
    char path[64], status[4096] = "";
    faults_disarm();
    snprintf(path, sizeof path, "/proc/%s/status", operand);
    FILE *file = fopen(path, "re");
    TRIAL_EXPECT(file && fread(status, 1, sizeof status - 1, file));
    fclose(file);
    TRIAL_EXPECT(strstr(status, "TracerPid:\t0\n") && !strstr(status, "stop"));
}

static bks_status open_target(bks_target **target) {
    const bks_open_options options = {
        .size = sizeof options, .search = &folder, .search_count = folder != NULL};
#ifdef HAVE_kernel
    const bks_kernel_options for_kernel = {
        .size = sizeof for_kernel, .search = &folder, .search_count = folder != NULL};
    if (is("kernel"))
        return bks_target_open_kernel(operand, &for_kernel, target, &error);
#endif
    if (is("process"))
        return bks_target_open_process(strtoull(operand, NULL, 10), &options, target, &error);
    return (is("core") ? bks_target_open_core : bks_target_open_minidump)(operand, &options, target,
                                                                          &error);
}

static void read_target(void) {
    bks_target *target = NULL;
    if (trial_ok(open_target(&target), &error)) {
        use(target);
        if (is("process") && trial_ok(bks_target_refresh(target, &error), &error))
            trial_ok(bks_target_each_region(target, list_module, "still", &error), &error);
    }
    if (is("process"))
        expect_released();
    bks_target_destroy(target);
}

/* The caller's own accessors, which here pass on to a core that was opened beforehand. */
static bks_target *core;

static bks_status read_core(void *context, uint64_t address, void *buffer, size_t length) {
    return bks_target_read(context, address, buffer, length);
}

/* Without local copies the walk needs views, and without a header an index. */
static bks_status find_in_core(void *context, uint64_t pc, bks_module *module) {
    bks_status status = bks_target_find_module(context, pc, module);
    module->sections[BKS_SECTION_EH_FRAME_HDR] = (bks_section){0};
    if (!(module->flags & BKS_MODULE_JIT))
        module->sections[BKS_SECTION_EH_FRAME].data = NULL;
    return status;
}

static bks_status thread_of_core(void *context, size_t index, bks_thread *thread) {
    return bks_target_thread(context, index, thread);
}

static void read_custom(void) {
    const bks_accessors accessors = {.size = sizeof accessors,
                                     .arch = bks_target_arch(core),
                                     .read = read_core,
                                     .find_module = find_in_core,
                                     .thread_at = thread_of_core};
    bks_target *target = NULL;
    if (trial_ok(bks_target_create(&accessors, core, &target, &error), &error))
        use(target);
    bks_target_destroy(target);
}

static void read_tables(void) {
    bks_tables *tables;
    if (!trial_ok(bks_tables_open(operand, &tables, &error), &error))
        return;
    const bks_table_row *row;
    uint64_t last = 0;
    for (bks_status status; (status = bks_tables_next(tables, &row, &error)) != BKS_END;)
        if (trial_ok(status, &error))
            trial_fact("row %" PRIx64 " %" PRId32, last = row->start, row->cfa.offset);
    if (trial_ok(bks_tables_find(tables, last, &row, &error), &error))
        trial_fact("row %" PRIx64 " %" PRId32, row->start, row->cfa.offset);
    bks_tables_destroy(tables);
}

static void read_stack_map(void) {
    bks_stack_map *map;
    if (trial_ok(bks_stack_map_open_file(operand, 0, &map, &error), &error))
        list_sites(map);
}

int main(int count, char **arguments) {
    if (count < 4)
        return 2;
    kind = arguments[2];
    operand = arguments[3];
    folder = arguments[4];
    if (is("custom") && bks_target_open_core(operand, NULL, &core, NULL) != BKS_OK)
        return 2;
    unsigned kinds = strcmp(arguments[1], "own") == 0 ? FAULT_MEMORY | FAULT_MAPPING | FAULT_FILE
                     : strcmp(arguments[1], "large") == 0 ? FAULT_LARGE_BLOCK
                                                          : FAULT_LARGE_BLOCK | FAULT_SMALL_BLOCK;
    return trial_run(&(trial){.scenario = is("tables")     ? read_tables
                                          : is("stackmap") ? read_stack_map
                                          : is("custom")   ? read_custom
                                                           : read_target,
                              .kinds = kinds,
                              .may_lose_scratch = kinds == FAULT_LARGE_BLOCK});
}
