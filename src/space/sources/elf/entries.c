/* Where an image's functions begin, for code that has no table. */
#include "image/elf/symtab.h"
#include "space/sources/elf/image.h"

typedef struct function {
    uint64_t start, size;
} function;

/* No call arrives at a cold part: it runs in the frame of the function that jumps to it. */
static bool is_cold(const char *name) {
    enum { LONGEST_SEARCHED = 1024 };
    static const char mark[] = ".cold";
    for (size_t i = 0; i < LONGEST_SEARCHED && name[i]; i++)
        if (name[i] == '.' && !strncmp(name + i, mark, sizeof mark - 1))
            return true;
    return false;
}

static void list_functions(bks_image *image) {
    bks_symtab table;
    bks_symtab_entry symbol;
    if (!bks_symtab_open(&image->elf, BKS_SHT_SYMTAB, &table) &&
        !bks_symtab_open(&image->elf, BKS_SHT_DYNSYM, &table))
        return;
    for (size_t i = 0; bks_symtab_at(&table, i, &symbol); i++) {
        const function found = {image->module.base + symbol.address, symbol.size};
        if (symbol.type == BKS_STT_FUNC && symbol.size && !is_cold(symbol.name))
            (void)BKS_APPEND(image->functions, found);
    }
    bks_sort_by_start(&image->functions, sizeof(function));
}

uint64_t bks_image_find_entry(bks_space *space, bks_image *image, uint64_t address) {
    if (!image->has_functions && bks_image_locate(space, image) == BKS_OK && image->elf.file.size)
        list_functions(image);
    image->has_functions = true;
    const function *found = bks_last_at_or_below(&image->functions, sizeof *found, address);
    return found && address - found->start < found->size ? found->start : 0;
}
