/* Where an image's functions begin, for code that has no table. */
#include "base/ranges.h"
#include "image/elf/symtab.h"
#include "space/sources/elf/image.h"

/* No call arrives at a cold part: it runs in the frame of the function that jumps to it. */
static bool is_cold(const char *name) {
    enum { LONGEST_SEARCHED = 1024 };
    static const char mark[] = ".cold";
    for (size_t i = 0; i < LONGEST_SEARCHED && name[i]; i++)
        if (name[i] == '.' && !strncmp(name + i, mark, sizeof mark - 1))
            return true;
    return false;
}

/* Ranges at link-time addresses, each with the index of its symbol. */
static const bks_writer *functions_of(bks_image *image, const bks_symtab *table) {
    const bks_writer *known = bks_file_index(image->indexes, BKS_INDEX_FUNCTIONS, 0);
    if (known)
        return known;
    bks_ranges functions = {0};
    bks_symtab_entry symbol;
    for (size_t i = 0; bks_symtab_at(table, i, &symbol); i++)
        if (symbol.type == BKS_STT_FUNC)
            bks_ranges_add(&functions, symbol.address, symbol.size, i);
    if (!bks_ranges_sort(&functions))
        return NULL;
    return bks_file_index_add(image->indexes, BKS_INDEX_FUNCTIONS, 0, functions.list);
}

uint64_t bks_image_find_entry(bks_space *space, bks_image *image, uint64_t address) {
    bks_symtab table;
    if (bks_image_locate(space, image) != BKS_OK || !image->elf.file.size ||
        !(bks_symtab_open(&image->elf, BKS_SHT_SYMTAB, &table) ||
          bks_symtab_open(&image->elf, BKS_SHT_DYNSYM, &table)))
        return 0;
    const bks_writer *functions = functions_of(image, &table);
    const bks_range *found =
        functions ? bks_item_holding(functions, sizeof *found, address - image->module.base) : NULL;
    bks_symtab_entry symbol;
    if (!found || !bks_symtab_at(&table, found->value, &symbol) || is_cold(symbol.name))
        return 0;
    return image->module.base + found->start;
}
