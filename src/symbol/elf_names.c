#include "symbol/elf_names.h"

#include "base/array.h"

/* Many symbols may share one long name. Those that agree this far count as one function's. */
enum { LONGEST_STEM = 1024 };

typedef struct candidate {
    const char *name;
    uint64_t start, end;
    uint8_t binding;
    bool is_open; /* it has no size, so `end` is its section's, and the next symbol ends it */
    bool is_versioned;
} candidate;

static bool open_table(const bks_elf *elf, bks_symtab *table, bool *is_whole) {
    *is_whole = bks_symtab_open(elf, BKS_SHT_SYMTAB, table);
    return *is_whole || bks_symtab_open(elf, BKS_SHT_DYNSYM, table);
}

/* In a table that omits local symbols, what follows an unsized one may be anybody's code. */
static bool next_candidate(const bks_symtab *table, bool is_whole, size_t *index, candidate *next) {
    bool is_object = table->elf && table->elf->header.type == BKS_ET_REL;
    bks_symtab_entry entry;
    while (bks_symtab_at(table, (*index)++, &entry)) {
        bool is_function = entry.type == BKS_STT_FUNC || entry.type == BKS_STT_GNU_IFUNC;
        /* "$x" and "$d" mark AArch64's code and data, and ".L" an assembler's own labels. */
        bool is_label = entry.type == BKS_STT_NOTYPE && *entry.name != '$' && *entry.name != '.';
        if (!(is_function || is_label) || !(entry.section.flags & BKS_SHF_EXECINSTR) ||
            !*entry.name || (is_object && !entry.section.address))
            continue;
        *next = (candidate){.name = entry.name,
                            .start = entry.address,
                            .end = entry.address + (entry.size ? entry.size : 1),
                            .binding = entry.binding,
                            .is_open = !entry.size && is_whole,
                            .is_versioned = !is_object};
        if (next->is_open)
            next->end = entry.section.address + entry.section.size;
        if (next->end > next->start)
            return true;
    }
    return false;
}

/* Among aliases, the name that a programmer would call: exported, and without underscores. */
static unsigned obscurity(const candidate *symbol) {
    unsigned underscores = symbol->name[0] != '_' ? 0 : symbol->name[1] != '_' ? 1 : 2;
    return (symbol->binding == BKS_STB_LOCAL ? 8U : 0U) + 2 * underscores +
           (symbol->binding == BKS_STB_WEAK);
}

static bool is_better(const candidate *symbol, const candidate *best) {
    if (symbol->is_open != best->is_open)
        return best->is_open;
    if (symbol->start != best->start)
        return symbol->start > best->start;
    if (obscurity(symbol) != obscurity(best))
        return obscurity(symbol) < obscurity(best);
    return strcmp(symbol->name, best->name) < 0;
}

static void consider(const candidate *symbol, uint64_t address, candidate *best) {
    if (address < symbol->end && (!best->name || is_better(symbol, best)))
        *best = *symbol;
}

/* `nearest` is the last start of any symbol up to the address. */
static bool conclude(const candidate *best, uint64_t nearest, bks_elf_name *name) {
    if (!best->name || (best->is_open && best->start != nearest))
        return false;
    *name = (bks_elf_name){best->name, strlen(best->name), best->start};
    const char *version = best->is_versioned ? memchr(name->text, '@', name->length) : NULL;
    if (version && version != name->text)
        name->length = (size_t)(version - name->text);
    return true;
}

static bool scan(const bks_symtab *table, bool is_whole, uint64_t address, bks_elf_name *name) {
    candidate best = {0}, symbol;
    uint64_t nearest = 0;
    for (size_t i = 0; next_candidate(table, is_whole, &i, &symbol);) {
        if (symbol.start <= address) {
            nearest = bks_max(nearest, symbol.start);
            consider(&symbol, address, &best);
        }
    }
    return conclude(&best, nearest, name);
}

bool bks_elf_names_scan(const bks_elf *elf, uint64_t address, bks_elf_name *name) {
    bks_symtab table;
    bool is_whole;
    return open_table(elf, &table, &is_whole) && scan(&table, is_whole, address, name);
}

bool bks_elf_names_scan_loaded(const bks_module *module, uint64_t address, bks_elf_name *name) {
    bks_symtab table;
    return module->end && !(module->flags & (BKS_MODULE_JIT | BKS_MODULE_WIN64)) &&
           bks_symtab_open_loaded(module->start, module->base, &table) &&
           scan(&table, false, address, name);
}

void bks_elf_names_add(bks_elf_names *names, const bks_elf *elf) {
    bks_symtab table;
    bool is_whole;
    candidate symbol;
    if (!open_table(elf, &table, &is_whole))
        return;
    for (size_t i = 0; next_candidate(&table, is_whole, &i, &symbol);) {
        bks_ranges_add(&names->ranges, symbol.start, symbol.is_open ? 1 : symbol.end - symbol.start,
                       names->symbols.size / sizeof symbol);
        bks_write_bytes(&names->symbols, &symbol, sizeof symbol);
    }
    names->is_sorted = false;
    bks_map_deinit(&names->stems, NULL);
}

bks_status bks_elf_names_find(bks_elf_names *names, uint64_t address, bks_elf_name *name) {
    if (!names->is_sorted && !bks_ranges_sort(&names->ranges))
        names->symbols.failed = true;
    names->is_sorted = true;
    if (names->symbols.failed)
        return BKS_ERROR_NO_MEMORY;
    size_t i = bks_ranges_rank(&names->ranges, address);
    uint64_t nearest = i ? bks_ranges_at(&names->ranges, i - 1)->start : 0;
    candidate best = {0};
    while (i--) {
        const bks_range *range = bks_ranges_at(&names->ranges, i);
        if (range->start != nearest && range->reach <= address)
            break;
        consider((const candidate *)names->symbols.data + range->value, address, &best);
    }
    return conclude(&best, nearest, name) ? BKS_OK : BKS_ERROR_NOT_FOUND;
}

static uint64_t stem_key(const char *name) {
    size_t length = 0;
    while (length < LONGEST_STEM && name[length] && name[length] != '.' && name[length] != '@')
        length++;
    return bks_hash_bytes(name, length);
}

static void index_stems(bks_elf_names *names) {
    static candidate several;
    BKS_FOR_EACH (candidate, symbol, names->symbols) {
        /* A cold part is no function of its own. */
        const char *name = symbol->name;
        if (strnlen(name, LONGEST_STEM) < LONGEST_STEM && strstr(name, ".cold"))
            continue;
        uint64_t key = stem_key(name);
        const candidate *known = bks_map_get(&names->stems, key);
        bool is_alone = !known || known->start == symbol->start;
        if (!bks_map_put(&names->stems, key, is_alone ? symbol : &several)) {
            bks_map_deinit(&names->stems, NULL);
            return;
        }
    }
}

bool bks_elf_names_is_sole_clone(bks_elf_names *names, const bks_elf_name *name) {
    if (!memchr(name->text, '.', name->length))
        return false;
    if (!names->stems.count)
        index_stems(names);
    const candidate *only = bks_map_get(&names->stems, stem_key(name->text));
    return only && only->start == name->start;
}

void bks_elf_names_deinit(bks_elf_names *names) {
    bks_map_deinit(&names->stems, NULL);
    bks_writer_deinit(&names->symbols);
    bks_ranges_deinit(&names->ranges);
}
