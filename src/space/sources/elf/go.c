/* Finds the table of a program or library that Go built.
 *
 * A C linker may have merged its section into another, and newer headers do not say where the code
 * starts. The runtime's own description of the module says both, and lies among its variables. */
#include "space/sources/elf/image.h"

enum { CHUNK_WORDS = 512, LONGEST_SEARCH = 1 << 28 };

static bks_span bytes_at(const void *image, uint64_t address) {
    return bks_image_file_bytes(image, address, true);
}

/* The target's copy has been relocated. The file's serves where a dump lacks that. */
static void read_words(bks_space *space, const bks_image *image, uint64_t address, uint64_t *words,
                       size_t size) {
    if (bks_memory_read(&space->own_memory, address, words, size) != BKS_OK &&
        (image->module.base || !bks_span_copy(bytes_at(image, address), 0, words, size)))
        memset(words, 0, size);
}

static bool search_section(bks_space *space, bks_image *image, const char *name) {
    bks_elf_section section;
    if (!bks_elf_find_section(&image->elf, name, &section))
        return false;
    uint64_t start = image->module.base + section.address;
    uint64_t words[CHUNK_WORDS + BKS_GO_MODULE_WORDS];
    uint64_t count =
        bks_min(bks_min(section.size, bytes_at(image, start).size), LONGEST_SEARCH) / sizeof *words;
    for (uint64_t first = 0; first < count; first += CHUNK_WORDS) {
        size_t size = bks_min(count - first, BKS_COUNT(words));
        read_words(space, image, start + first * sizeof *words, words, size * sizeof *words);
        for (size_t i = 0; i + BKS_GO_MODULE_WORDS <= size; i++)
            if (bks_go_table_init(&image->go, words + i, bytes_at, image))
                return true;
    }
    return false;
}

void bks_image_find_go_table(bks_space *space, bks_image *image) {
    if (search_section(space, image, ".go.module") || search_section(space, image, ".noptrdata"))
        image->detail.go = &image->go;
}
