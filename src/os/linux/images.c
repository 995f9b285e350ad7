/* A loaded ELF image as a module. */
#include <link.h>

#include "base/map.h"
#include "format/dwarf/cfi.h"
#include "format/dwarf/constants.h"
#include "os/linux/headerless.h"
#include "os/linux/loader.h"
#include "os/self.h"

/* A linker that cannot make sense of some FDE writes the header without its table. */
static bool has_table(const bks_section *header) {
    enum { COUNT_ENCODING = 2, TABLE_ENCODING };
    const uint8_t *bytes = header->data;
    return header->size > TABLE_ENCODING && bytes[COUNT_ENCODING] != DW_EH_PE_omit &&
           bytes[TABLE_ENCODING] != DW_EH_PE_omit;
}

static void find_eh_frame(const bks_loaded_image *image, bks_module *module) {
    const bks_section *header = &module->sections[BKS_SECTION_EH_FRAME_HDR];
    uint64_t address;
    bks_fault ignored;
    if (header->size && bks_cfi_header_target(header, NULL, &address, &ignored) == BKS_OK)
        module->sections[BKS_SECTION_EH_FRAME] = bks_loaded_rest(&image->elf, address);
    if (!has_table(header))
        bks_supply_header(&image->elf, module);
}

static void describe(const bks_loaded_image *image, bks_module *module) {
    module->start = UINT64_MAX;
    module->base = image->elf.bias;
    module->name = image->name ? image->name : bks_executable_name();
    module->path = image->name ? image->name : BKS_OWN_EXECUTABLE;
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
    find_eh_frame(image, module);
}

static void identify(const bks_loaded_image *image, bks_module *module) {
    bks_span id = bks_loaded_build_id(&image->elf);
    module->build_id = id.data;
    module->build_id_size = (uint32_t)id.size;
}

bks_status bks_os_find_module(uint64_t pc, bool wants_build_id, bks_module *module) {
    bks_loaded_image image;
    if (!bks_loader_find(pc, &image))
        return BKS_ERROR_NOT_FOUND;
    describe(&image, module);
    if (wants_build_id)
        identify(&image, module);
    return BKS_OK;
}

bool bks_os_image_identity(uint64_t pc, uint64_t *identity) {
    uint64_t serial;
    if (!bks_loader_serial(pc, &serial))
        return false;
    uint64_t hash = serial * BKS_HASH_FACTOR;
    *identity = serial ? (hash ^ hash >> 32) | BKS_BIT(63) : 0;
    return true;
}

bool bks_os_is_image_code(uint64_t address) {
    bks_loaded_image image;
    if (!bks_loader_find(address, &image))
        return false;
    const bks_elf_segment *segment = bks_loaded_segment_of(&image.elf, address);
    return segment && (segment->flags & PF_X);
}

BKS_NOINLINE static bool is_in_eh_frame(const bks_loaded_image *image, uint64_t address) {
    bks_module module = {0};
    describe(image, &module);
    const bks_section *frames = &module.sections[BKS_SECTION_EH_FRAME];
    return address - frames->address < frames->size;
}

bool bks_os_is_program_table(uint64_t address) {
    bks_loaded_image program;
    bks_loader_program(&program);
    const bks_elf_segment *segment = bks_loaded_segment_of(&program.elf, address);
    return segment && !(segment->flags & PF_W) && !bks_loaded_segment(&program.elf, PT_INTERP) &&
           is_in_eh_frame(&program, address);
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
    identify(&image, s->module);
    return 1;
}

bks_status bks_os_module_at(size_t index, bks_module *module) {
    search s = {index, module};
    return dl_iterate_phdr(take_nth, &s) ? BKS_OK : BKS_END;
}
