/* The line tables say which line each address has, and the tree of entries which inlined call it
 * lies in. Each is made a list of changes by address, and the two lists are merged. */
#include "base/array.h"
#include "format/dwarf/unit.h"

enum { TAG_INLINED_SUBROUTINE = 0x1d, TAG_SUBPROGRAM = 0x2e };
enum { MAX_DEPTH = 512, MAX_REFERENCES = 8, STEPS_PER_BYTE = 64, LEAST_STEPS = 1 << 20 };

/* Code that belongs to an inlined call. */
typedef struct call_range {
    uint64_t start, end;
    uint32_t call; /* as in bks_line.inlined */
} call_range;

typedef struct reading {
    bks_dwarf dwarf;
    bks_writer units;  /* bks_dwarf_unit */
    bks_writer rows;   /* bks_source_line, without calls */
    bks_writer ranges; /* call_range */
    bks_writer calls;  /* bks_source_line, with calls alone */
} reading;

static void read_units(reading *r) {
    bks_reader reader = bks_reader_over(r->dwarf.sections[BKS_DEBUG_INFO]);
    while (bks_reader_left(&reader) && r->dwarf.budget) {
        bks_dwarf_unit unit;
        if (!bks_dwarf_read_unit(&r->dwarf, &reader, &unit) || !BKS_APPEND(r->units, unit))
            bks_map_deinit(&unit.abbreviations, NULL);
    }
}

/* The name that a linker would give the function, or else its plain one. */
static const char *name_of(reading *r, const bks_dwarf_unit *unit, bks_dwarf_entry entry) {
    const char *name = NULL;
    for (unsigned i = 0; i < MAX_REFERENCES; i++) {
        if (entry.linkage_name.form)
            return bks_dwarf_text(&r->dwarf, unit, entry.linkage_name);
        if (!name)
            name = bks_dwarf_text(&r->dwarf, unit, entry.name);
        uint64_t offset = bks_dwarf_reference(unit, entry.origin);
        unit = bks_last_at_or_below(&r->units, sizeof *unit, offset);
        if (!unit || !bks_dwarf_read_entry(&r->dwarf, unit, &offset, &entry))
            break;
    }
    return name;
}

static uint32_t call_count(const reading *r) {
    return (uint32_t)BKS_ITEM_COUNT(r->dwarf.map->inlines, bks_inline);
}

static void add_range(void *context, uint64_t start, uint64_t end) {
    reading *r = context;
    const call_range range = {start, end, call_count(r)};
    (void)BKS_APPEND(r->ranges, range);
}

static uint32_t add_call(reading *r, const bks_dwarf_unit *unit, const bks_dwarf_entry *entry,
                         const bks_writer *files, uint32_t parent) {
    const bks_inline call = {name_of(r, unit, *entry),
                             bks_dwarf_path(files, entry->call_file.number),
                             (uint32_t)entry->call_line.number, parent};
    if (!BKS_APPEND(r->dwarf.map->inlines, call))
        return parent;
    bks_dwarf_each_range(&r->dwarf, unit, entry, add_range, r);
    return call_count(r);
}

static void read_calls(reading *r, const bks_dwarf_unit *unit, const bks_writer *files) {
    uint32_t holders[MAX_DEPTH] = {0}; /* the innermost call around the entries at each depth */
    uint64_t offset = unit->children;
    size_t depth = unit->root.has_children;
    bks_dwarf_entry entry;
    while (depth && depth < MAX_DEPTH - 1 &&
           bks_dwarf_read_entry(&r->dwarf, unit, &offset, &entry)) {
        uint32_t holder = entry.tag == TAG_SUBPROGRAM ? 0 : holders[depth];
        if (entry.tag == TAG_INLINED_SUBROUTINE)
            holder = add_call(r, unit, &entry, files, holder);
        if (!entry.tag)
            depth--;
        else if (entry.has_children)
            holders[++depth] = holder;
    }
}

/* A call comes after the one that holds it. */
static int by_start_then_call(const void *a, const void *b) {
    const call_range *left = a;
    const call_range *right = b;
    int order = bks_compare(left->start, right->start);
    return order ? order : bks_compare(left->call, right->call);
}

static void mark_call(reading *r, uint64_t address, uint32_t call) {
    const bks_source_line mark = {.address = address, .inlined = call};
    (void)BKS_APPEND(r->calls, mark);
}

/* Sweeps over the ranges with a stack of those that are open. The stack lies in the part of their
 * array that the sweep has passed. */
static void flatten_calls(reading *r) {
    bks_sort(&r->ranges, sizeof(call_range), by_start_then_call);
    call_range *all = BKS_ITEMS(r->ranges, call_range);
    size_t count = BKS_ITEM_COUNT(r->ranges, call_range);
    size_t open = 0;
    for (size_t i = 0; i <= count; i++) {
        while (open && (i == count || all[open - 1].end <= all[i].start)) {
            uint64_t end = all[open - 1].end;
            while (open && all[open - 1].end <= end)
                open--;
            mark_call(r, end, open ? all[open - 1].call : 0);
        }
        if (i < count) {
            mark_call(r, all[i].start, all[i].call);
            all[open++] = all[i];
        }
    }
}

/* Where one sequence ends and another begins, the end comes first. */
static int by_address_then_line(const void *a, const void *b) {
    const bks_source_line *left = a;
    const bks_source_line *right = b;
    int order = bks_compare(left->address, right->address);
    return order ? order : bks_compare(left->line, right->line);
}

static void merge(reading *r) {
    bks_sort(&r->rows, sizeof(bks_source_line), by_address_then_line);
    const bks_source_line *rows = BKS_ITEMS(r->rows, bks_source_line);
    const bks_source_line *calls = BKS_ITEMS(r->calls, bks_source_line);
    size_t row_count = BKS_ITEM_COUNT(r->rows, bks_source_line);
    size_t mark_count = BKS_ITEM_COUNT(r->calls, bks_source_line);
    bks_source_line now = {0};
    for (size_t row = 0, mark = 0; row < row_count || mark < mark_count;) {
        now.address = bks_min(row < row_count ? rows[row].address : UINT64_MAX,
                              mark < mark_count ? calls[mark].address : UINT64_MAX);
        for (; row < row_count && rows[row].address == now.address; row++) {
            now.file = rows[row].file;
            now.line = rows[row].line;
        }
        for (; mark < mark_count && calls[mark].address == now.address; mark++)
            now.inlined = calls[mark].inlined;
        (void)BKS_APPEND(r->dwarf.map->lines, now);
    }
}

bks_status bks_source_map_read(const bks_span sections[BKS_DEBUG_SECTION_COUNT],
                               bks_source_map *map) {
    reading r = {.dwarf = {.sections = sections, .map = map, .budget = LEAST_STEPS}};
    for (size_t i = 0; i < BKS_DEBUG_SECTION_COUNT; i++)
        r.dwarf.budget += STEPS_PER_BYTE * (uint64_t)sections[i].size;
    read_units(&r);
    BKS_FOR_EACH (bks_dwarf_unit, unit, r.units) {
        bks_writer files = {0};
        bks_dwarf_read_lines(&r.dwarf, unit, &r.rows, &files);
        read_calls(&r, unit, &files);
        bks_writer_deinit(&files);
    }
    flatten_calls(&r);
    /* Without all of its calls, a function would be shown at another's line. */
    if (r.dwarf.budget)
        merge(&r);
    BKS_FOR_EACH (bks_dwarf_unit, unit, r.units)
        bks_map_deinit(&unit->abbreviations, NULL);
    bool failed =
        r.dwarf.is_out_of_memory || map->lines.failed || map->inlines.failed || map->paths.failed;
    bks_writer *lists[] = {&r.units, &r.rows, &r.ranges, &r.calls};
    for (size_t i = 0; i < BKS_COUNT(lists); i++) {
        failed |= lists[i]->failed;
        bks_writer_deinit(lists[i]);
    }
    return failed ? BKS_ERROR_NO_MEMORY : BKS_OK;
}

void bks_source_map_deinit(bks_source_map *map) {
    bks_writer_deinit(&map->lines);
    bks_writer_deinit(&map->inlines);
    bks_scratch_deinit(&map->paths);
}
