/* An Itanium kernel's .IA_64.unwind covers its image alone. The table of each module's text, and
 * of its init text, hangs on the list unw.tables. */
#include "base/map.h"
#include "cpu/arch.h"

enum { MAX_TABLES = 1 << 16, MAX_ENTRIES = 1 << 24, ENTRY_SIZE = 24, LARGEST_LOCK = 256 };

/* struct unw_table */
typedef struct listed_table {
    uint64_t next, name, gp, segment_base, start, end, array, length;
} listed_table;

/* `unw` has a type without a name, and begins with a lock whose size varies. But the list's head
 * comes next, and always points to the image's own entry, further on in `unw`. */
static bool find_head(const symbols *known, uint64_t *head) {
    listed_table first;
    for (uint64_t offset = 0; known->at.unw && offset <= LARGEST_LOCK; offset += WORD) {
        *head = memory_peek(known->memory, known->at.unw + offset, WORD);
        if (within(*head, known->at.unw, known->at.unw + PAGE) &&
            memory_read(known->memory, *head, &first, sizeof first) == BKS_OK &&
            first.array == known->at.__start_unwind)
            return true;
    }
    return false;
}

static void attach(code_map *map, const listed_table *table) {
    code *unit = code_at(map, table->start);
    if (!unit || unit->kind != CODE_MODULE)
        return;
    bks_section *sections = unit->module.sections;
    const bks_section entries = {table->array, bks_min(table->length, MAX_ENTRIES) * ENTRY_SIZE,
                                 NULL};
    sections[BKS_SECTION_IA64_SEGMENT] =
        (bks_section){table->segment_base, UINT64_MAX - table->segment_base, NULL};
    if (within(table->start, unit->init_start, unit->init_end))
        unit->init_table = entries;
    else
        sections[BKS_SECTION_IA64_UNWIND] = entries;
}

/* Sets *problem to what ended the list early, if anything did. */
static bks_status follow(code_map *map, uint64_t *place, bks_map *seen, const char **problem) {
    for (listed_table table; *place; *place = table.next) {
        if (bks_map_get(seen, *place))
            *problem = "loops";
        else if (seen->count == MAX_TABLES)
            *problem = "is too long";
        else if (memory_read(map->memory, *place, &table, sizeof table) != BKS_OK)
            *problem = "cannot be read";
        if (*problem)
            break;
        if (!bks_map_put(seen, *place, map))
            return BKS_ERROR_NO_MEMORY;
        attach(map, &table);
    }
    return BKS_OK;
}

/* The interruption vectors come first, and have no entries though they are no leaves. The code that
 * switches tasks has entries that hold at none but its ends: it is entered by jumps, and changes
 * the two stacks one at a time. */
static void exclude_what_misleads(code_map *map) {
    enum { LONGEST = 4096, BUNDLE = 16 };
    static const char *const names[MAX_UNDESCRIBED - 1] = {"ia64_switch_to", "save_switch_stack",
                                                           "load_switch_stack"};
    const landmarks *at = &map->symbols->at;
    for (size_t i = 0; i < BKS_COUNT(names); i++) {
        uint64_t start = functions_address_of(&map->symbols->functions, names[i]);
        uint64_t end = start;
        while (start && end - start < LONGEST && code_function_start(map, end) == start)
            end += BUNDLE;
        map->undescribed[i].start = start;
        map->undescribed[i].end = end;
    }
    map->undescribed[BKS_COUNT(names)].start = at->_stext;
    map->undescribed[BKS_COUNT(names)].end =
        at->_stext + memory_peek(map->memory, at->__start_unwind, WORD);
}

bks_status ia64_load_tables(code_map *map) {
    symbols *known = map->symbols;
    exclude_what_misleads(map);
    if (!map->loaded.size)
        return BKS_OK;
    uint64_t place;
    if (!find_head(known, &place)) {
        bks_warn(known->warnings, "unw.tables cannot be found, so modules have no unwind tables");
        return BKS_OK;
    }
    bks_map seen = {0};
    const char *problem = NULL;
    bks_status status = follow(map, &place, &seen, &problem);
    bks_map_deinit(&seen, NULL);
    if (problem) {
        known->has_broken_list = true;
        bks_warn(known->warnings,
                 "the list unw.tables %s at 0x%" PRIx64 "; some modules may have no unwind table",
                 problem, place);
    }
    return status;
}
