#include "space/sources/list_sites.h"

#include "image/elf/gdb_list.h"
#include "image/elf/symtab.h"

enum { WORD = 8, GDB_DESCRIPTOR_SIZE = 3 * WORD };

/* A libgcc_s has under 1 KB of variables. An image that has far more is not just an unwinder. */
enum { MOST_LIBGCC_VARIABLES = 4096, MOST_LLVM_VARIABLES = 1 << 16 };

void bks_add_site(bks_list_sites *sites, bks_list_kind kind, uint64_t address, uint64_t size) {
    for (const bks_list_site *site = sites->all; site < sites->all + sites->count; site++)
        if (site->kind == kind && address - site->address < site->size)
            return;
    if (sites->count < BKS_MAX_LIST_SITES)
        sites->all[sites->count++] =
            (bks_list_site){address, (uint32_t)size, (uint16_t)kind, false};
}

static const bks_elf_segment *last_writable(const bks_loaded_elf *image) {
    for (size_t i = image->segment_count; i--;)
        if (image->segments[i].type == BKS_PT_LOAD && (image->segments[i].flags & BKS_PF_W))
            return &image->segments[i];
    return NULL;
}

/* LLVM's pointers have initial values, and libgcc's do not. */
void bks_add_exported_sites(bks_list_sites *sites, const bks_loaded_elf *image) {
    uint64_t address;
    if (bks_loaded_find_export(image, BKS_GDB_DESCRIPTOR, &address))
        bks_add_site(sites, BKS_LIST_GDB, address, GDB_DESCRIPTOR_SIZE);
    const bks_elf_segment *data = last_writable(image);
    if (!data || !bks_loaded_find_export(image, "__register_frame", &address))
        return;
    uint64_t start = bks_align_up(image->bias + data->address, WORD);
    uint64_t zeros = bks_align_up(image->bias + data->address + data->file_size, WORD);
    uint64_t end = image->bias + data->address + data->memory_size;
    if (bks_loaded_find_export(image, "unw_iterate_dwarf_unwind_cache", &address)) {
        uint64_t size = bks_min(zeros - start, MOST_LLVM_VARIABLES);
        bks_add_site(sites, BKS_LIST_LLVM, zeros - size, size);
    } else if (end - zeros <= MOST_LIBGCC_VARIABLES) {
        bks_add_site(sites, BKS_LIST_LIBGCC, zeros, end - zeros);
    }
}

static const struct {
    const char *name;
    bks_list_kind kind;
    uint8_t symbol_size; /* at least, since ASan pads it */
    uint8_t site_size;
} variables[] = {
    {"unseen_objects", BKS_LIST_LIBGCC, WORD, WORD},
    {"seen_objects", BKS_LIST_LIBGCC, WORD, WORD},
    {"registered_frames", BKS_LIST_LIBGCC, 3 * WORD, WORD},
    {"_ZN9libunwind13DwarfFDECacheINS_17LocalAddressSpaceEE7_bufferE", BKS_LIST_LLVM, WORD,
     3 * WORD},
    {BKS_GDB_DESCRIPTOR, BKS_LIST_GDB, GDB_DESCRIPTOR_SIZE, GDB_DESCRIPTOR_SIZE},
};

static bool is_named(const bks_symtab *table, const bks_elf_symbol *symbol, const char *name) {
    bks_span text;
    size_t size = strlen(name) + 1;
    return bks_span_slice(table->names, symbol->name, size, &text) &&
           memcmp(text.data, name, size) == 0;
}

void bks_add_private_sites(bks_list_sites *sites, const bks_elf *file, uint64_t bias) {
    bks_symtab table;
    bks_elf_symbol symbol;
    if (!bks_symtab_open(file, BKS_SHT_SYMTAB, &table))
        return;
    for (size_t at = 0; bks_span_copy(table.entries, at, &symbol, sizeof symbol);
         at += sizeof symbol)
        for (size_t i = 0; i < BKS_COUNT(variables); i++)
            if ((symbol.info & BKS_STT_MASK) == BKS_STT_OBJECT &&
                symbol.size >= variables[i].symbol_size &&
                is_named(&table, &symbol, variables[i].name))
                bks_add_site(sites, variables[i].kind, bias + symbol.value, variables[i].site_size);
}
