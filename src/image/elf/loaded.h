/* An ELF image as a loader laid it out, in this process or any other. Signal-safe if its memory
 * is. */
#ifndef BKS_IMAGE_ELF_LOADED_H
#define BKS_IMAGE_ELF_LOADED_H

#include "base/memory.h"
#include "image/elf/elf.h"

enum { BKS_MAX_IMAGE_SEGMENTS = 256, BKS_MAX_DYNAMIC_SYMBOLS = 1 << 22 };

typedef struct bks_loaded_elf {
    const bks_memory *memory;
    uint64_t bias;
    const bks_elf_segment *segments; /* a local copy or mapping of its program headers */
    size_t segment_count;
} bks_loaded_elf;

/* The first segment of this type, or NULL. */
const bks_elf_segment *bks_loaded_segment(const bks_loaded_elf *image, uint32_t type);

/* The loaded segment that holds `address`, or NULL. */
static inline const bks_elf_segment *bks_loaded_segment_of(const bks_loaded_elf *image,
                                                           uint64_t address) {
    for (size_t i = 0; i < image->segment_count; i++) {
        const bks_elf_segment *segment = &image->segments[i];
        if (segment->type == BKS_PT_LOAD &&
            address - image->bias - segment->address < segment->memory_size)
            return segment;
    }
    return NULL;
}

/* The value of a dynamic tag as memory has it, or 0. */
uint64_t bks_loaded_dynamic_value(const bks_loaded_elf *image, uint64_t tag);

/* Where the dynamic symbols and their names lie in memory. */
typedef struct bks_dynamic_symbols {
    uint64_t symbols, count;
    uint64_t names, names_size;
} bks_dynamic_symbols;

/* Returns false if the image has none. */
bool bks_loaded_symbols(const bks_loaded_elf *image, bks_dynamic_symbols *table);

/* The gABI's hash of a symbol's name, for DT_HASH. */
uint32_t bks_elf_hash(const char *name);

/* The run-time address of a symbol that the image defines and exports. */
bool bks_loaded_find_export(const bks_loaded_elf *image, const char *name, uint64_t *address);

/* The rest is for an image of this process, which the caller knows to stay loaded. */

/* Loads directly, and so may fault. */
extern const bks_memory bks_direct_memory;

/* Describes the image whose ELF header lies at `start`. It does not touch the program headers. */
bool bks_loaded_here(uint64_t start, uint64_t bias, bks_loaded_elf *image);

/* From `address` to the end of its segment, or nothing if that is not readable. */
bks_section bks_loaded_rest(const bks_loaded_elf *image, uint64_t address);

/* Empty if there is none. */
bks_span bks_loaded_build_id(const bks_loaded_elf *image);

#endif
