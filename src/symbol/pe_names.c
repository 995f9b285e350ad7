#include "symbol/pe_names.h"

#include "base/bisect.h"
#include "format/win64/info.h"

void bks_pe_names_deinit(bks_pe_names *names) {
    bks_ranges_deinit(&names->starts);
    bks_writer_deinit(&names->texts);
}

static bool follow_chain(const bks_pe *pe, bks_win64_entry *entry) {
    if (entry->info & BKS_WIN64_INDIRECT)
        return bks_pe_read(pe, entry->info - BKS_WIN64_INDIRECT, entry, sizeof *entry);
    bks_win64_header header;
    if (!bks_pe_read(pe, entry->info, &header, sizeof header) ||
        !(header.version_and_flags >> BKS_WIN64_FLAGS_SHIFT & BKS_WIN64_CHAINED))
        return false;
    size_t codes_size = bks_align_up(header.slot_count, 2) * BKS_WIN64_SLOT_SIZE;
    return bks_pe_read(pe, entry->info + sizeof header + codes_size, entry, sizeof *entry);
}

bool bks_pe_function_start(const bks_pe *pe, uint32_t rva, uint32_t *start) {
    bks_span table = {NULL, 0};
    if (pe->header.magic)
        (void)bks_pe_directory_bytes(pe, BKS_PE_DIRECTORY_EXCEPTION, &table);
    bks_win64_entry before = {0};
    const bks_section pdata = {0, table.size, table.data};
    bks_fault ignored;
    if (bks_win64_find_entry(&(bks_win64_tables){.pdata = &pdata}, rva, &before, &ignored) !=
        BKS_OK) {
        *start = bks_copy_last_up_to(table, rva, &before, sizeof before) ? before.end : 0;
        return false;
    }
    for (unsigned depth = 0; depth < BKS_WIN64_MAX_CHAIN && follow_chain(pe, &before); depth++)
        continue;
    *start = before.begin;
    return true;
}

/* Where several names share an address, the highest rank wins. */
enum { RANK_LABEL, RANK_FUNCTION, RANK_EXPORT, RANK_SHIFT = 32 };

static void add_name(bks_pe_names *names, uint64_t rva, bks_coff_name name, uint64_t rank) {
    bks_coff_section section;
    if (!name.length || names->texts.size > bks_coff_name_budget(&names->pe.coff) ||
        !bks_pe_section_of(&names->pe, rva, &section) || !(section.flags & BKS_SCN_EXECUTE))
        return;
    bks_ranges_add(&names->starts, rva, 1, rank << RANK_SHIFT | (UINT32_MAX - names->texts.size));
    bks_write_bytes(&names->texts, name.text, (size_t)name.length);
    bks_write_u8(&names->texts, 0);
}

static void index_names(bks_pe_names *names) {
    const bks_pe *pe = &names->pe;
    bks_coff_symbol symbol;
    for (size_t i = 0; bks_coff_symbol_at(&pe->coff, i, &symbol); i += 1U + symbol.aux_count) {
        bks_coff_section section;
        bool is_function = symbol.type == BKS_COFF_TYPE_FUNCTION;
        if ((is_function || symbol.storage_class == BKS_COFF_CLASS_EXTERNAL) &&
            symbol.section > 0 &&
            bks_coff_section_at(&pe->coff, (size_t)symbol.section - 1, &section))
            add_name(names, (uint64_t)section.rva + symbol.value, symbol.name,
                     is_function ? RANK_FUNCTION : RANK_LABEL);
    }
    bks_pe_exports exports = bks_pe_find_exports(pe);
    bks_pe_export found;
    for (size_t i = 0; bks_pe_export_at(pe, &exports, i, &found); i++)
        add_name(names, found.rva, (bks_coff_name){found.name, (int)strlen(found.name)},
                 RANK_EXPORT);
    names->texts.failed |= !bks_ranges_sort(&names->starts);
    names->is_indexed = true;
}

const char *bks_pe_names_find(bks_pe_names *names, uint32_t rva, uint32_t *start) {
    /* Unexported leaves lie unseen between exports. This much covers a system call's stub. */
    enum { EXPORTED_LEAF_SIZE = 32 };
    if (!names->pe.header.magic)
        return NULL;
    if (!names->is_indexed)
        index_names(names);
    if (names->texts.failed) /* the nearest that is left may be another function's */
        return NULL;
    uint32_t lowest;
    bool is_framed = bks_pe_function_start(&names->pe, rva, &lowest);
    size_t rank = bks_ranges_rank(&names->starts, is_framed ? lowest : rva);
    if (!rank)
        return NULL;
    *start = (uint32_t)bks_ranges_at(&names->starts, rank - 1)->start;
    const bks_range *best = bks_ranges_find(&names->starts, *start);
    if (!best || *start < lowest ||
        (!is_framed && !names->pe.coff.symbol_count && rva - *start >= EXPORTED_LEAF_SIZE))
        return NULL;
    return bks_span_string(bks_writer_span(&names->texts), UINT32_MAX - (uint32_t)best->value);
}

bool bks_undecorate(const char *symbol, bks_writer *out) {
    if (*symbol++ != '?')
        return false;
    /* "?0" and "?1" stand for the constructor and destructor of the class that follows. */
    bool is_special = symbol[0] == '?' && (symbol[1] == '0' || symbol[1] == '1');
    const char *first = is_special ? symbol + 2 : symbol;
    const char *end = strstr(first, "@@");
    if (!end || end == first)
        return false;
    while (end > first) { /* the names run from the innermost outward */
        const char *name = end;
        while (name > first && name[-1] != '@')
            name--;
        if (*name == '?' || (*name >= '0' && *name <= '9'))
            return false; /* a template, or a reference to an earlier name */
        bks_write_bytes(out, name, (size_t)(end - name));
        if (name > first || is_special)
            bks_write_bytes(out, "::", 2);
        end = name > first ? name - 1 : first;
    }
    if (is_special) {
        bks_write_bytes(out, "~", symbol[1] == '1');
        bks_write_bytes(out, first, strcspn(first, "@"));
    }
    bks_write_u8(out, 0);
    return !out->failed;
}
