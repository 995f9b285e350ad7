/* A loaded ELF image as a module. */
#include <link.h>

#include "base/atomic.h"
#include "format/dwarf/cfi.h"
#include "os/linux/loader.h"
#include "os/self.h"

#define MIXER UINT64_C(0xbf58476d1ce4e5b9)

static void find_eh_frame(const bks_loaded_image *image, bks_module *module) {
    const bks_section *header = &module->sections[BKS_SECTION_EH_FRAME_HDR];
    bks_section *frames = &module->sections[BKS_SECTION_EH_FRAME];
    uint64_t address;
    uint64_t size;
    bks_fault ignored;
    if (header->size && bks_cfi_header_target(header, NULL, &address, &ignored) == BKS_OK) {
        *frames = bks_loaded_rest(&image->elf, address);
    } else if (!header->size && !image->name && bks_executable_eh_frame(&address, &size)) {
        *frames = bks_loaded_rest(&image->elf, image->elf.bias + address);
        frames->size = bks_min(frames->size, size);
    }
}

static void describe(const bks_loaded_image *image, bks_module *module) {
    module->start = UINT64_MAX;
    module->base = image->elf.bias;
    module->name = image->name ? image->name : bks_executable_name();
    module->path = !image->name               ? BKS_OWN_EXECUTABLE
                   : strchr(image->name, '/') ? image->name
                                              : NULL;
    for (size_t i = 0; i < image->elf.segment_count; i++) {
        const bks_elf_segment *segment = &image->elf.segments[i];
        uint64_t address = image->elf.bias + segment->address;
        if (segment->type == PT_LOAD) {
            module->start = bks_min(module->start, address);
            module->end = bks_max(module->end, address + segment->memory_size);
        } else if (segment->type == PT_GNU_EH_FRAME) {
            module->sections[BKS_SECTION_EH_FRAME_HDR] =
                (bks_section){address, segment->memory_size, bks_pointer(address)};
        }
    }
    bks_span id = bks_loaded_build_id(&image->elf);
    module->build_id = id.data;
    module->build_id_size = (uint32_t)id.size;
    find_eh_frame(image, module);
}

bks_status bks_os_find_module(uint64_t pc, bks_module *module) {
    bks_loaded_image image;
    if (!bks_loader_find(pc, &image))
        return BKS_ERROR_NOT_FOUND;
    describe(&image, module);
    return BKS_OK;
}

/* Where the build ID of an unloadable image was last seen, by the page of its headers. A walk asks
 * again for each such image that it meets, so this saves most of the work. */
static bks_atomic_word *id_hint(uint64_t page) {
    enum { HINT_BITS = 6 };
    static bks_atomic_word hints[1 << HINT_BITS] BKS_RESIDENT;
    return &hints[page * MIXER >> (64 - HINT_BITS)];
}

static inline const uint8_t *remembered_id(uint64_t page) {
    static const uint32_t note_tail[] = {BKS_NT_GNU_BUILD_ID, 0x554e47 /* "GNU" */};
    uint64_t id = atomic_load_explicit(id_hint(page), memory_order_relaxed);
    bool is_id = id - page - 16 < BKS_SMALLEST_PAGE - 64 &&
                 !memcmp(bks_pointer(id - sizeof note_tail), note_tail, sizeof note_tail);
    return is_id ? bks_pointer(id) : NULL;
}

static uint64_t identity_of(uint64_t page, const uint8_t *id) {
    uint64_t word;
    memcpy(&word, id, sizeof word);
    uint64_t hash = (page * MIXER ^ word) * MIXER;
    return (hash ^ hash >> 32) | BKS_BIT(63);
}

BKS_NOINLINE static bool find_identity(uint64_t pc, uint64_t *identity) {
    bks_loaded_image image;
    if (!bks_loader_find(pc, &image))
        return false;
    *identity = 0;
    uint64_t page = bks_align_down(bks_address(image.elf.segments), BKS_SMALLEST_PAGE);
    const uint8_t *id = image.link_map ? remembered_id(page) : NULL;
    if (!id) {
        if (bks_loader_never_unloads(&image))
            return true;
        bks_span found = bks_loaded_build_id(&image.elf);
        if (found.size < sizeof(uint64_t))
            return false;
        id = found.data;
        atomic_store_explicit(id_hint(page), bks_address(id), memory_order_relaxed);
    }
    *identity = identity_of(page, id);
    return true;
}

/* After dlclose(), the next library gets the same address, link map and table pointer. */
bool bks_os_image_identity(uint64_t pc, uint64_t *identity) {
    uint64_t page = bks_loader_first_page(pc);
    const uint8_t *id = page ? remembered_id(page) : NULL;
    if (!id)
        return find_identity(pc, identity);
    *identity = identity_of(page, id);
    return true;
}

typedef struct search {
    size_t left;
    bks_module *module;
} search;

static int take_nth(struct dl_phdr_info *info, size_t size, void *context) {
    search *s = context;
    (void)size;
    if (s->left--)
        return 0;
    const bks_loaded_image image = {.name = *info->dlpi_name ? info->dlpi_name : NULL,
                                    .elf = {&bks_direct_memory, info->dlpi_addr,
                                            (const bks_elf_segment *)info->dlpi_phdr,
                                            info->dlpi_phnum}};
    describe(&image, s->module);
    return 1;
}

bks_status bks_os_module_at(size_t index, bks_module *module) {
    search s = {index, module};
    return dl_iterate_phdr(take_nth, &s) ? BKS_OK : BKS_END;
}
