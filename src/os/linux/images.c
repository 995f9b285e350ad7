/* A loaded ELF image as a module. */
#include <link.h>

#include "base/atomic.h"
#include "format/dwarf/cfi.h"
#include "image/elf/note.h"
#include "os/linux/loader.h"
#include "os/self.h"

static bks_section loaded(uint64_t address, uint64_t size) {
    return (bks_section){address, size, bks_pointer(address)};
}

/* From `address` to the end of its segment: all that can be loaded from without a fault. */
static bks_section rest_of_segment(const bks_loaded_image *image, uint64_t address) {
    for (size_t i = 0; i < image->segment_count; i++) {
        const bks_elf_segment *segment = &image->segments[i];
        uint64_t into = address - image->bias - segment->address;
        if (segment->type == PT_LOAD && (segment->flags & PF_R) && into < segment->memory_size)
            return loaded(address, segment->memory_size - into);
    }
    return (bks_section){0};
}

static bks_span build_id_of(const bks_loaded_image *image) {
    bks_span id = {NULL, 0};
    for (size_t i = 0; i < image->segment_count && !id.size; i++) {
        const bks_elf_segment *segment = &image->segments[i];
        bks_span notes = {bks_pointer(image->bias + segment->address), segment->file_size};
        if (segment->type == PT_NOTE)
            (void)bks_elf_find_note(notes, segment->alignment, "GNU", BKS_NT_GNU_BUILD_ID, &id);
    }
    return id;
}

static void find_eh_frame(const bks_loaded_image *image, bks_module *module) {
    const bks_section *header = &module->sections[BKS_SECTION_EH_FRAME_HDR];
    bks_section *frames = &module->sections[BKS_SECTION_EH_FRAME];
    uint64_t address;
    uint64_t size;
    bks_fault ignored;
    if (header->size && bks_cfi_header_target(header, NULL, &address, &ignored) == BKS_OK) {
        *frames = rest_of_segment(image, address);
    } else if (!header->size && !image->name && bks_executable_eh_frame(&address, &size)) {
        *frames = rest_of_segment(image, image->bias + address);
        frames->size = bks_min(frames->size, size);
    }
}

static void describe(const bks_loaded_image *image, bks_module *module) {
    module->start = UINT64_MAX;
    module->base = image->bias;
    module->name = image->name ? image->name : bks_executable_name();
    module->path = !image->name               ? BKS_OWN_EXECUTABLE
                   : strchr(image->name, '/') ? image->name
                                              : NULL;
    for (size_t i = 0; i < image->segment_count; i++) {
        const bks_elf_segment *segment = &image->segments[i];
        uint64_t address = image->bias + segment->address;
        if (segment->type == PT_LOAD) {
            module->start = bks_min(module->start, address);
            module->end = bks_max(module->end, address + segment->memory_size);
        } else if (segment->type == PT_GNU_EH_FRAME) {
            module->sections[BKS_SECTION_EH_FRAME_HDR] = loaded(address, segment->memory_size);
        }
    }
    bks_span id = build_id_of(image);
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

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * UINT64_C(0xbf58476d1ce4e5b9);
    return hash ^ hash >> 29;
}

/* Where the build ID of an unloadable image was last seen, by its program headers' address. A walk
 * asks again for each such image that it meets, so this saves most of the work. */
static const uint8_t *remembered_id(const bks_loaded_image *image, const uint8_t *found) {
    static bks_atomic_word hints[64];
    static const uint32_t note_tail[] = {BKS_NT_GNU_BUILD_ID, 0x554e47 /* "GNU" */};
    uint64_t page = bks_align_down(bks_address(image->segments), BKS_SMALLEST_PAGE);
    bks_atomic_word *hint = &hints[mix(0, page) % BKS_COUNT(hints)];
    if (found)
        atomic_store_explicit(hint, bks_address(found), memory_order_relaxed);
    uint64_t id = atomic_load_explicit(hint, memory_order_relaxed);
    bool is_id = id - page - 16 < BKS_SMALLEST_PAGE - 64 &&
                 !memcmp(bks_pointer(id - sizeof note_tail), note_tail, sizeof note_tail);
    return is_id ? bks_pointer(id) : NULL;
}

/* After dlclose(), the next library gets the same address, link map and table pointer. */
bool bks_os_image_stamp(uint64_t pc, uint64_t *stamp) {
    bks_loaded_image image;
    if (!bks_loader_find(pc, &image))
        return false;
    *stamp = 0;
    const uint8_t *id = image.link_map ? remembered_id(&image, NULL) : NULL;
    if (!id) {
        if (bks_loader_never_unloads(&image))
            return true;
        bks_span found = build_id_of(&image);
        if (found.size < sizeof(uint64_t))
            return false;
        id = found.data;
        (void)remembered_id(&image, id);
    }
    uint64_t word;
    memcpy(&word, id, sizeof word);
    *stamp = mix(mix(0, image.bias), word) | 1;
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
    const bks_loaded_image image = {*info->dlpi_name ? info->dlpi_name : NULL, info->dlpi_addr,
                                    (const bks_elf_segment *)info->dlpi_phdr, info->dlpi_phnum,
                                    NULL};
    describe(&image, s->module);
    return 1;
}

bks_status bks_os_module_at(size_t index, bks_module *module) {
    search s = {index, module};
    return dl_iterate_phdr(take_nth, &s) ? BKS_OK : BKS_END;
}
