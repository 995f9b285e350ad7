/* The images that the dynamic loader has mapped. */
#include <dlfcn.h>
#include <link.h>
#include <sys/auxv.h>

#include "image/elf/layout.h"
#include "image/elf/note.h"
#include "os/self.h"

static bks_section loaded(uint64_t address, uint64_t size) {
    return (bks_section){address, size, bks_pointer(address)};
}

static void describe(const char *name, uint64_t bias, const ElfW(Phdr) * segments, size_t count,
                     bks_module *module) {
    module->start = UINT64_MAX;
    module->base = bias;
    module->name = module->path = name && *name ? name : "/proc/self/exe";
    for (const ElfW(Phdr) *segment = segments; segment < segments + count; segment++) {
        uint64_t address = bias + segment->p_vaddr;
        bks_span id;
        if (segment->p_type == PT_LOAD) {
            module->start = bks_min(module->start, address);
            module->end = bks_max(module->end, address + segment->p_memsz);
        } else if (segment->p_type == PT_GNU_EH_FRAME) {
            module->sections[BKS_SECTION_EH_FRAME_HDR] = loaded(address, segment->p_memsz);
        } else if (segment->p_type == PT_NOTE &&
                   bks_elf_find_note((bks_span){bks_pointer(address), segment->p_filesz},
                                     segment->p_align, "GNU", BKS_NT_GNU_BUILD_ID, &id)) {
            module->build_id = id.data;
            module->build_id_size = (uint32_t)id.size;
        }
    }
    const bks_section *header = &module->sections[BKS_SECTION_EH_FRAME_HDR];
    if (header->size < 8)
        return;
    int32_t distance;
    memcpy(&distance, (const uint8_t *)header->data + 4, 4);
    uint64_t frames = header->address + 4 + (uint64_t)distance;
    for (const ElfW(Phdr) *segment = segments; segment < segments + count; segment++) {
        uint64_t into = frames - (bias + segment->p_vaddr);
        if (segment->p_type == PT_LOAD && into < segment->p_memsz)
            module->sections[BKS_SECTION_EH_FRAME] = loaded(frames, segment->p_memsz - into);
    }
}

bks_status bks_os_find_module(uint64_t pc, bks_module *module) {
    struct dl_find_object found;
    if (_dl_find_object(bks_pointer(pc), &found) != 0)
        return BKS_ERROR_NOT_FOUND;
    const struct link_map *map = found.dlfo_link_map;
    if (!*map->l_name) {
        describe(NULL, map->l_addr, bks_pointer(getauxval(AT_PHDR)), getauxval(AT_PHNUM), module);
        return BKS_OK;
    }
    const ElfW(Ehdr) *header = found.dlfo_map_start;
    describe(map->l_name, map->l_addr, bks_pointer(bks_address(header) + header->e_phoff),
             header->e_phnum, module);
    return BKS_OK;
}

typedef struct search {
    size_t left;
    bks_module *module;
} search;

static int take_nth(struct dl_phdr_info *image, size_t size, void *context) {
    search *s = context;
    (void)size;
    if (s->left--)
        return 0;
    describe(image->dlpi_name, image->dlpi_addr, image->dlpi_phdr, image->dlpi_phnum, s->module);
    return 1;
}

bks_status bks_os_module_at(size_t index, bks_module *module) {
    search s = {index, module};
    return dl_iterate_phdr(take_nth, &s) ? BKS_OK : BKS_END;
}
