#include "containers/checks.h"

#include <backstair/crash.h>
#include <backstair/stackmap.h>
#include <backstair/tables.h>

#include "base/map.h"

/* More of each would slow the fuzzer, and reach nothing new. */
enum { MAX_ROWS = 256, MAX_SITES = 64, MAX_THREADS = 16, MAX_FRAMES = 24, MAX_MODULES = 16 };

bool check_outcome(bks_status status, bks_error *error) {
    FUZZ_CHECK(status != BKS_ERROR_NO_MEMORY);
    if (status != BKS_END)
        fuzz_check_error(status, error);
    error->status = BKS_OK;
    return status == BKS_OK;
}

void check_within(bks_span part, bks_span whole) { FUZZ_CHECK(fuzz_is_within(part, whole)); }

static void check_row(const bks_table_row *row) {
    FUZZ_CHECK(row->start < row->end);
    fuzz_touch_text(row->table);
    fuzz_touch(row->cfa.expression, row->cfa.expression_size);
    for (size_t i = 0; i < row->rule_count; i++)
        fuzz_touch(row->rules[i].expression, row->rules[i].expression_size);
}

void check_tables_of_input(void) {
    bks_tables *tables;
    bks_error error = {0};
    if (!check_outcome(bks_tables_open(SANDBOX_INPUT, &tables, &error), &error))
        return;
    bks_status status = BKS_OK;
    for (size_t i = 0; i < MAX_ROWS && status != BKS_END; i++) {
        const bks_table_row *row;
        if (!check_outcome(status = bks_tables_next(tables, &row, &error), &error))
            continue;
        check_row(row);
        if (check_outcome(bks_tables_find(tables, row->end - 1, &row, &error), &error))
            check_row(row);
    }
    bks_tables_destroy(tables);
}

static void check_stack_map(bks_stack_map *map) {
    const bks_site *site;
    for (size_t i = 0; i < MAX_SITES && (site = bks_stack_map_site(map, i)); i++) {
        fuzz_touch_text(site->function->name);
        FUZZ_CHECK(site->address == site->function->address + site->offset);
        const bks_site *found = NULL;
        while ((found = bks_stack_map_find_site(map, site->id, found)) != site)
            FUZZ_CHECK(found && found->id == site->id);
        bks_location location;
        for (size_t j = 0; j < site->location_count; j++)
            FUZZ_CHECK(bks_site_location(site, j, &location) == BKS_OK);
    }
    bks_stack_map_destroy(map);
}

void check_stack_map_of_input(void) {
    bks_stack_map *map;
    bks_error error = {0};
    if (check_outcome(bks_stack_map_open_file(SANDBOX_INPUT, 0, &map, &error), &error))
        check_stack_map(map);
}

bool check_symbol(bks_symbolizer *symbolizer, uint64_t address) {
    const bks_symbol *symbol;
    FUZZ_CHECK(bks_symbolizer_find(symbolizer, address, &symbol) == BKS_OK);
    for (;; symbol = symbol->outer) {
        fuzz_touch_text(symbol->function);
        fuzz_touch_text(symbol->module);
        fuzz_touch_text(symbol->file);
        FUZZ_CHECK(symbol->outer ? !symbol->start : symbol->start <= address);
        if (!symbol->outer)
            return symbol->function != NULL;
    }
}

typedef struct visit {
    bks_target *target;
    bks_symbolizer *symbolizer;
    size_t left;
} visit;

/* A read across a page's edge gives what its two halves give. */
static void check_read(bks_target *target, uint64_t address) {
    enum { HALF = 16, PAGE = 4096 };
    address = bks_align_down(address + PAGE / 2, PAGE);
    uint8_t whole[2 * HALF];
    uint8_t halves[2 * HALF];
    bks_status status = bks_target_read(target, address - HALF, whole, sizeof whole);
    FUZZ_CHECK(status == BKS_OK || status == BKS_ERROR_UNMAPPED || status == BKS_ERROR_NOT_IN_DUMP);
    if (status == BKS_OK)
        FUZZ_CHECK(bks_target_read(target, address - HALF, halves, HALF) == BKS_OK &&
                   bks_target_read(target, address, halves + HALF, HALF) == BKS_OK &&
                   !memcmp(whole, halves, sizeof whole));
}

static void touch_module(const bks_module *module) {
    fuzz_touch_text(module->name);
    fuzz_touch_text(module->path);
    fuzz_touch(module->build_id, module->build_id_size);
    for (size_t i = 0; i < BKS_SECTION_CAPACITY; i++)
        if (module->sections[i].data)
            fuzz_touch(module->sections[i].data, module->sections[i].size);
}

static void check_address(const visit *v, uint64_t address) {
    bks_module module;
    if (bks_target_find_module(v->target, address, &module) == BKS_OK) {
        FUZZ_CHECK(module.start <= address && address < module.end);
        touch_module(&module);
    }
    (void)check_symbol(v->symbolizer, address);
    check_read(v->target, address);
}

static uint64_t check_thread(const visit *v, const bks_thread *thread) {
    fuzz_touch_text(thread->name);
    fuzz_touch_text(thread->state);
    bks_cursor cursor;
    bks_cursor_init_thread(&cursor, v->target, thread, BKS_WALK_GUESS);
    uint64_t trace[MAX_FRAMES + 1] = {thread->id};
    for (size_t depth = 1; depth <= MAX_FRAMES; depth++) {
        const uint64_t pc = trace[depth] = bks_cursor_pc(&cursor);
        const uint64_t sp = bks_cursor_sp(&cursor);
        const bool was_guessed = bks_cursor_guessed(&cursor);
        check_address(v, pc - bks_cursor_at_return_address(&cursor));
        check_read(v->target, sp);
        bks_status status = bks_cursor_step(&cursor);
        const char *detail = NULL;
        bks_stop stop = bks_cursor_stop(&cursor, &detail, NULL);
        FUZZ_CHECK((status == BKS_OK) == (stop == BKS_STOP_NONE));
        FUZZ_CHECK((status == BKS_END) == (stop == BKS_STOP_END_OF_STACK));
        FUZZ_CHECK(bks_cursor_guessed(&cursor) >= was_guessed);
        if (status != BKS_OK) {
            FUZZ_CHECK(status != BKS_ERROR_NO_MEMORY && detail && *detail);
            FUZZ_CHECK(bks_cursor_pc(&cursor) == pc && bks_cursor_sp(&cursor) == sp);
            break;
        }
    }
    return bks_hash_bytes(trace, sizeof trace);
}

static bks_status visit_module(void *context, const bks_module *module) {
    visit *v = context;
    touch_module(module);
    check_address(v, module->start + (module->end - module->start) / 2);
    return --v->left ? BKS_OK : BKS_END;
}

static bks_status visit_range(void *context, uint64_t address, uint64_t size) {
    visit *v = context;
    check_read(v->target, address + size);
    return --v->left ? BKS_OK : BKS_END;
}

static void check_lists(visit *v) {
    bks_error error = {0};
    bks_stack_map *map;
    v->left = MAX_MODULES;
    (void)check_outcome(bks_target_each_module(v->target, visit_module, v, &error), &error);
    v->left = MAX_MODULES;
    (void)check_outcome(bks_target_each_region(v->target, visit_module, v, &error), &error);
    v->left = MAX_MODULES;
    (void)bks_crash_each_range(v->target, visit_range, v);
    if (check_outcome(bks_stack_map_open_target(v->target, &map, &error), &error))
        check_stack_map(map);
}

uint64_t check_target(bks_target *target) {
    const bks_symbolizer_options options = {.size = sizeof options,
                                            .sysroot = SANDBOX_FOLDER,
                                            .search = (const char *[]){SANDBOX_FOLDER},
                                            .search_count = 1};
    visit v = {.target = target};
    FUZZ_CHECK(bks_symbolizer_create(target, &options, &v.symbolizer, NULL) == BKS_OK);
    uint64_t hash = 0;
    bks_thread thread = {.size = sizeof thread};
    for (size_t i = 0; i < MAX_THREADS && bks_target_thread(target, i, &thread) == BKS_OK; i++)
        hash += check_thread(&v, &thread);
    check_lists(&v);
    const char *text;
    for (size_t i = 0; (text = bks_target_warning(target, i)); i++)
        fuzz_touch_text(text);
    for (size_t i = 0; (text = bks_symbolizer_warning(v.symbolizer, i)); i++)
        fuzz_touch_text(text);
    bks_symbolizer_destroy(v.symbolizer);
    return hash;
}
