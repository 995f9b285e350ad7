#include "lookup.h"

#include <dwarf.h>
#include <limits.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/map.h"
#include "demangle.h"
#include "discarded.h"
#include "entries.h"
#include "os/linux/regular_file.h"

enum { MAX_DEPTH = 256 };

typedef struct extent {
    Dwarf_Addr low, high;
    Dwarf_Die die;
    Dwarf_Addr entry;   /* the start of the DIE's first range, where compilers put the entry */
    const void *origin; /* see origin_of() */
} extent;

typedef struct unit {
    Dwarf_Die die;        /* has the line table */
    Dwarf_Die tree;       /* has the functions: the same, or the split unit */
    bks_writer code;      /* its own extents */
    bks_writer functions; /* extents */
    bool has_nested;      /* `functions` includes those that are declared within others */
    const void *last;     /* see next_sibling() */
} unit;

struct lookup {
    const image *file;
    uint64_t bias, first_code;
    bks_writer units; /* extents; filled only if .debug_aranges fails to answer */
    bool has_units;
    size_t ranges_left; /* see next_range() */
    bool is_spoilt;     /* libdw was left in the middle of its work */
    bks_map opened;     /* units, by the address of their entry */
};

/* The inlined calls at an address, outermost first. */
typedef struct call_path {
    Dwarf_Addr address, first_code;
    Dwarf_Die calls[MAX_DEPTH];
    size_t count;
    const void *last;
    size_t ranges_left;
    bool is_cut; /* deeper scopes hold the address too */
} call_path;

static _Thread_local jmp_buf *way_out;

/* libdw's own handler for a lack of memory would end the process. */
__attribute__((noreturn)) static void leave_libdw(void) { _longjmp(*way_out, 1); }

static extent *find_extent(const bks_writer *list, Dwarf_Addr address) {
    return bks_item_holding(list, sizeof(extent), address);
}

/* The entry from which a function takes its name, if that is another. Clones share theirs. */
static const void *origin_of(Dwarf_Die *die) {
    Dwarf_Attribute attribute;
    Dwarf_Die origin;
    if (!dwarf_formref_die(dwarf_attr(die, DW_AT_abstract_origin, &attribute), &origin) ||
        dwarf_hasattr(die, DW_AT_linkage_name))
        return NULL;
    return origin.addr;
}

/* gold's address for a discarded function may be that of any other code, so a function counts only
 * `within` its unit's extents. */
static void add_extents(lookup *index, bks_writer *list, Dwarf_Die *die, const bks_writer *within) {
    extent found = {.die = *die};
    bool is_first = true;
    for (range_walk range = {0}; next_range(die, &range, &index->ranges_left);) {
        if (is_discarded(range.low, index->first_code) || range.high <= range.low)
            continue;
        if (within && !(find_extent(within, range.low) && find_extent(within, range.high - 1)))
            continue;
        found.low = range.low;
        found.high = range.high;
        if (is_first) {
            found.entry = range.low;
            found.origin = origin_of(die);
            is_first = false;
        }
        if (!BKS_APPEND(*list, found))
            return;
    }
}

static void sort_extents(bks_symbol_sink *sink, const lookup *index, bks_writer *list) {
    if (list->failed)
        warn(sink, "%s: out of memory; some lines are left out", index->file->name);
    if (!index->ranges_left)
        warn(sink, "%s: its DWARF is damaged: it has more ranges than bytes", index->file->name);
    bks_sort_by_start(list, sizeof(extent));
}

static bool may_declare_functions(int tag) {
    return tag == DW_TAG_namespace || tag == DW_TAG_module || tag == DW_TAG_class_type ||
           tag == DW_TAG_structure_type || tag == DW_TAG_union_type ||
           tag == DW_TAG_enumeration_type || tag == DW_TAG_subprogram ||
           tag == DW_TAG_lexical_block;
}

static void add_functions(lookup *index, unit *u, Dwarf_Die *parent, size_t depth) {
    Dwarf_Die die;
    if (depth == MAX_DEPTH || dwarf_child(parent, &die) != 0)
        return;
    do {
        int tag = dwarf_tag(&die);
        if (tag == DW_TAG_subprogram)
            add_extents(index, &u->functions, &die, u->code.size ? &u->code : NULL);
        if (u->has_nested ? may_declare_functions(tag) : tag == DW_TAG_namespace)
            add_functions(index, u, &die, depth + 1);
    } while (next_sibling(&die, &u->last));
}

static void index_functions(bks_symbol_sink *sink, lookup *index, unit *u) {
    u->functions.size = 0;
    u->last = NULL;
    add_functions(index, u, &u->tree, 0);
    sort_extents(sink, index, &u->functions);
}

/* Nearly all functions are declared at the top, and types and bodies are most of a unit. */
static extent *find_function(bks_symbol_sink *sink, lookup *index, unit *u, Dwarf_Addr address) {
    extent *function = find_extent(&u->functions, address);
    if (function || u->has_nested)
        return function;
    u->has_nested = true;
    index_functions(sink, index, u);
    return find_extent(&u->functions, address);
}

static const char *string_of(Dwarf_Die *die, unsigned name) {
    Dwarf_Attribute attribute;
    return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

static bool is_special_file(const char *first, const char *second, const char *third) {
    char path[PATH_MAX];
    struct stat about;
    if (snprintf(path, sizeof path, "%s%s%s", first, second, third) >= PATH_MAX)
        return true;
    int file = bks_open_regular(path, false, &about);
    if (file >= 0)
        close(file);
    return file < 0 && errno != ENOENT && errno != ENOTDIR && errno != EACCES;
}

/* libdw opens these paths unchecked, and would hang on a FIFO. */
static bool is_safe_to_seek(const image *file, const char *folder, const char *name) {
    char home[PATH_MAX], within[PATH_MAX];
    if (!realpath(file->name, home))
        *home = 0;
    if (is_special_file(home, ".dwp", "") ||
        snprintf(within, sizeof within, "%s/%s", folder ? folder : ".", name) >= PATH_MAX)
        return false;
    if (*name == '/')
        return !is_special_file(name, "", "");
    if (*home)
        *strrchr(home, '/') = 0;
    return !is_special_file(home, "/", name) &&
           !is_special_file(*within == '/' ? "" : home, "/", within);
}

static void find_split_unit(bks_symbol_sink *sink, const lookup *index, unit *u) {
    Dwarf_Attribute attribute;
    const char *name = dwarf_formstring(dwarf_attr(&u->die, DW_AT_dwo_name, &attribute));
    if (!name && !(name = dwarf_formstring(dwarf_attr(&u->die, DW_AT_GNU_dwo_name, &attribute))))
        return;
    const char *folder = dwarf_formstring(dwarf_attr(&u->die, DW_AT_comp_dir, &attribute));
    Dwarf_Die split = {0};
    warn_of_shortage(sink);
    if (!is_safe_to_seek(index->file, folder, name) ||
        dwarf_cu_info(u->die.cu, NULL, NULL, NULL, &split, NULL, NULL, NULL) != 0 || !split.addr) {
        warn(sink, "%s needs %s, which is missing or does not match; inlined calls are left out",
             index->file->name, name);
        return;
    }
    u->tree = split;
    end_string_sections(dwarf_cu_getdwarf(split.cu));
    dwarf_new_oom_handler(dwarf_cu_getdwarf(split.cu), leave_libdw);
    /* No real .dwo has a .gnu_debugaltlink, and libdw would follow a forged one unchecked. */
    dwarf_setalt(dwarf_cu_getdwarf(split.cu), dwarf_cu_getdwarf(split.cu));
}

static bool holds_address(call_path *path, Dwarf_Die *die) {
    for (range_walk range = {0}; next_range(die, &range, &path->ranges_left);)
        if (range.low <= path->address && path->address < range.high &&
            !is_discarded(range.low, path->first_code))
            return true;
    return false;
}

static bool find_unit_die(bks_symbol_sink *sink, lookup *index, call_path *path, Dwarf_Die *die) {
    Dwarf_Addr address = path->address;
    Dwarf *dwarf = index->file->dwarf;
    Dwarf_Aranges *table;
    Dwarf_Off offset;
    /* clang leaves its units out of .debug_aranges, so a miss there proves nothing. */
    if (!index->has_units && dwarf_getaranges(dwarf, &table, NULL) == 0 &&
        dwarf_getarangeinfo(dwarf_getarange_addr(table, address), NULL, NULL, &offset) == 0 &&
        dwarf_offdie(dwarf, offset, die) && holds_address(path, die))
        return true;
    if (!index->has_units) {
        index->has_units = true;
        int result;
        for (Dwarf_CU *at = NULL;
             !(result = dwarf_get_units(dwarf, at, &at, NULL, NULL, die, NULL));)
            if (die->addr)
                add_extents(index, &index->units, die, NULL);
        if (result < 0)
            warn(sink, "%s: its DWARF is damaged: %s", index->file->name, dwarf_errmsg(-1));
        sort_extents(sink, index, &index->units);
    }
    const extent *found = find_extent(&index->units, address);
    if (found)
        *die = found->die;
    return found != NULL;
}

static unit *find_unit(bks_symbol_sink *sink, lookup *index, call_path *path) {
    Dwarf_Die die = {0};
    if (!find_unit_die(sink, index, path, &die))
        return NULL;
    unit *u = bks_map_get_or_add(&index->opened, bks_address(die.addr), sizeof *u);
    if (!u)
        warn(sink, "%s: out of memory; some lines are left out", index->file->name);
    if (!u || u->die.addr)
        return u;
    u->die = u->tree = die;
    move_discarded_lines(index->file, &u->die, index->first_code);
    add_extents(index, &u->code, &u->die, NULL);
    sort_extents(sink, index, &u->code);
    find_split_unit(sink, index, u);
    index_functions(sink, index, u);
    return u;
}

/* Returns whether a scope within `parent` holds the address. */
static bool descend(call_path *path, Dwarf_Die *parent, size_t depth) {
    Dwarf_Die die;
    if (depth > MAX_DEPTH || dwarf_child(parent, &die) != 0)
        return false;
    do {
        int tag = dwarf_tag(&die);
        if (tag != DW_TAG_inlined_subroutine && tag != DW_TAG_lexical_block)
            continue;
        if (holds_address(path, &die)) {
            if (depth == MAX_DEPTH)
                return path->is_cut = true;
            if (tag == DW_TAG_inlined_subroutine)
                path->calls[path->count++] = die;
            descend(path, &die, depth + 1);
            return true;
        }
        bool is_placed = dwarf_hasattr(&die, DW_AT_low_pc) || dwarf_hasattr(&die, DW_AT_ranges);
        if (tag == DW_TAG_lexical_block && !is_placed && descend(path, &die, depth + 1))
            return true;
    } while (next_sibling(&die, &path->last));
    return false;
}

/* A mangled name has the scope and parameters. Any other linkage name is an assembler's alias. */
static const char *name_of(Dwarf_Die *die) {
    const char *linkage = string_of(die, DW_AT_linkage_name);
    if (!linkage)
        linkage = string_of(die, DW_AT_MIPS_linkage_name);
    const char *name = linkage && looks_mangled(linkage) ? NULL : string_of(die, DW_AT_name);
    return name ? name : linkage;
}

static uint32_t find_call_site(unit *u, Dwarf_Die *call, const char **file) {
    Dwarf_Attribute attribute;
    Dwarf_Word number, line;
    Dwarf_Files *files;
    *file = NULL;
    if (dwarf_formudata(dwarf_attr(call, DW_AT_call_line, &attribute), &line) != 0)
        return 0;
    if (dwarf_formudata(dwarf_attr(call, DW_AT_call_file, &attribute), &number) == 0 &&
        dwarf_getsrcfiles(&u->die, &files, NULL) == 0)
        *file = dwarf_filesrc(files, number, NULL, NULL);
    return (uint32_t)line;
}

static uint32_t find_line(unit *u, Dwarf_Addr address, const char **file) {
    Dwarf_Line *row = dwarf_getsrc_die(&u->die, address);
    int line;
    if (!row || dwarf_lineno(row, &line) != 0 || line <= 0)
        return 0;
    *file = dwarf_linesrc(row, NULL, NULL);
    return (uint32_t)line;
}

/* The address that the function's name stands for, or 0 if clones give it several. */
static uint64_t start_of(const lookup *index, const unit *u, const extent *function) {
    const extent *all = BKS_ITEMS(u->functions, extent);
    for (size_t i = 0; function->origin && i < BKS_ITEM_COUNT(u->functions, extent); i++)
        if (all[i].origin == function->origin && all[i].entry != function->entry)
            return 0;
    return function->entry + index->bias;
}

static void add_frames(bks_symbol_sink *sink, lookup *index, uint64_t address) {
    call_path path;
    path.address = address - index->bias;
    path.first_code = index->first_code;
    path.count = 0;
    path.is_cut = false;
    path.last = NULL;
    path.ranges_left = range_budget(index->file);
    unit *u = find_unit(sink, index, &path);
    if (!u)
        return;
    const char *file = NULL;
    uint32_t line = find_line(u, path.address, &file);
    extent *function = find_function(sink, index, u, path.address);
    if (function)
        descend(&path, &function->die, 0);
    if (path.is_cut) { /* the line belongs to a call that is left out */
        warn(sink, "%s: inlined calls past the limit of %d scopes are left out", index->file->name,
             MAX_DEPTH);
        file = NULL;
        line = 0;
    }
    while (path.count) {
        Dwarf_Die *call = &path.calls[--path.count];
        sink->add_frame(sink, name_of(call), 0, file, line);
        line = find_call_site(u, call, &file);
    }
    sink->add_frame(sink, function ? name_of(&function->die) : NULL,
                    function ? start_of(index, u, function) : 0, file, line);
}

void lookup_find(bks_symbol_sink *sink, lookup *index, uint64_t address) {
    jmp_buf here;
    way_out = &here;
    if (_setjmp(here)) {
        index->is_spoilt = true;
        errno = ENOMEM;
        /* An inlined call that is already added must not pass for the function itself. */
        sink->add_frame(sink, NULL, 0, NULL, 0);
    } else if (!index->is_spoilt) {
        add_frames(sink, index, address);
    }
    way_out = NULL;
}

lookup *lookup_create(const image *file, uint64_t bias) {
    dwarf_new_oom_handler(file->dwarf, leave_libdw);
    if (dwarf_getalt(file->dwarf))
        dwarf_new_oom_handler(dwarf_getalt(file->dwarf), leave_libdw);
    lookup *index = malloc(sizeof *index);
    if (index)
        *index = (lookup){.file = file,
                          .bias = bias,
                          .first_code = first_code_address(file),
                          .ranges_left = range_budget(file)};
    return index;
}

static void free_unit(void *u) {
    bks_writer_deinit(&((unit *)u)->code);
    bks_writer_deinit(&((unit *)u)->functions);
    free(u);
}

void lookup_destroy(lookup *index) {
    if (!index)
        return;
    bks_map_deinit(&index->opened, free_unit);
    bks_writer_deinit(&index->units);
    free(index);
}
