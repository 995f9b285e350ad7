/* Fills in an image's sections, from its file where there is one and else from the target. */
#include "space/sources/elf/image.h"

#include "locate/debug_frame.h"
#include "os/file.h"

enum { LARGEST_VDSO = 1 << 20, LARGEST_STACK_MAP = 1 << 30 };

static bks_status copy_from_target(bks_space *space, bks_image *image, uint64_t address,
                                   size_t size) {
    bks_writer_deinit(&image->copy);
    if (!bks_write_zeros(&image->copy, size))
        return BKS_ERROR_NO_MEMORY;
    return bks_memory_read(&space->own_memory, address, image->copy.data, size);
}

/* The vDSO is mapped whole, with its section headers. */
static bks_status copy_vdso(bks_space *space, bks_image *image) {
    bks_module *module = &image->module;
    bks_elf_header header;
    BKS_TRY(bks_memory_read(&space->own_memory, module->start, &header, sizeof header));
    uint64_t size = header.sections_offset + header.section_count * sizeof(bks_elf_section);
    size = bks_max(size, module->end - module->start);
    if (size > LARGEST_VDSO)
        return BKS_ERROR_LIMIT;
    BKS_TRY(copy_from_target(space, image, module->start, size));
    bks_elf elf;
    BKS_TRY(bks_elf_parse(bks_writer_span(&image->copy), &elf, NULL));
    image->elf = elf;
    module->sections[BKS_SECTION_OBJECT] = (bks_section){module->start, size, image->copy.data};
    return BKS_OK;
}

static bks_section in_file(const bks_image *image, uint64_t address, uint64_t size) {
    bks_span bytes = bks_image_file_bytes(image, address, true);
    return (bks_section){address, bks_min(size, bytes.size), bytes.data};
}

static void set_eh_frame(const bks_space *space, bks_image *image) {
    bks_section *header = &image->module.sections[BKS_SECTION_EH_FRAME_HDR];
    bks_section *frames = &image->module.sections[BKS_SECTION_EH_FRAME];
    const bks_loaded_elf loaded = bks_image_loaded(space, image);
    const bks_elf_segment *segment = bks_loaded_segment(&loaded, BKS_PT_GNU_EH_FRAME);
    if (segment)
        *header = (bks_section){image->module.base + segment->address, segment->memory_size, NULL};
    if (!image->elf.file.size)
        return;
    *header = in_file(image, header->address, header->size);
    bks_elf_section section;
    uint64_t address;
    bks_fault ignored;
    /* The header goes first: a rewritten binary may keep its old section under the name. */
    bool has_section = bks_elf_find_section(&image->elf, ".eh_frame", &section);
    if (header->size && bks_cfi_header_target(header, NULL, &address, &ignored) == BKS_OK) {
        bool is_section = has_section && image->module.base + section.address == address;
        *frames = in_file(image, address, is_section ? section.size : UINT64_MAX);
    } else if (has_section) {
        *frames = in_file(image, image->module.base + section.address, section.size);
    }
}

/* Itanium's table, whose offsets count from the segment that holds it. A core leaves both to the
 * file. */
static void set_function_table(const bks_space *space, bks_image *image) {
    const bks_loaded_elf loaded = bks_image_loaded(space, image);
    uint32_t type = space->target->cpu->table_segment;
    const bks_elf_segment *table = type ? bks_loaded_segment(&loaded, type) : NULL;
    const bks_elf_segment *holder =
        table ? bks_loaded_segment_of(&loaded, loaded.bias + table->address) : NULL;
    if (!holder)
        return;
    bks_section *sections = image->module.sections;
    sections[BKS_SECTION_IA64_UNWIND] =
        (bks_section){loaded.bias + table->address, table->memory_size, NULL};
    sections[BKS_SECTION_IA64_SEGMENT] =
        (bks_section){loaded.bias + holder->address, holder->memory_size, NULL};
}

/* The loader has relocated the target's copy. The file's is right only where nothing moved. */
static bks_status set_stack_map(bks_space *space, bks_image *image) {
    bks_elf_section section;
    if (!bks_elf_find_section(&image->elf, ".llvm_stackmaps", &section) ||
        !(section.flags & BKS_SHF_ALLOC))
        return BKS_OK;
    bks_section map = in_file(image, image->module.base + section.address, section.size);
    bks_status status = map.size > LARGEST_STACK_MAP
                            ? BKS_ERROR_LIMIT
                            : copy_from_target(space, image, map.address, map.size);
    if (status == BKS_ERROR_NO_MEMORY)
        return status;
    if (status == BKS_OK)
        map.data = image->copy.data;
    if (status == BKS_OK || image->elf.header.type == BKS_ET_EXEC)
        image->module.sections[BKS_SECTION_STACK_MAP] = map;
    else
        bks_warn(&space->warnings, "the relocated stack map of %s cannot be read: %s", image->name,
                 bks_status_name(status));
    return BKS_OK;
}

static uint64_t hash_text(uint64_t hash, const char *text) {
    return hash * BKS_HASH_FACTOR + (text ? bks_hash_bytes(text, strlen(text)) : 0);
}

static uint64_t hash_places(const bks_debug_search *search) {
    uint64_t hash = search->process_root ? bks_os_file_key(search->process_root) : 0;
    for (size_t i = 0; i < search->folder_count; i++)
        hash = hash_text(hash, search->folders[i]);
    return hash_text(hash_text(hash, search->sysroot), search->name);
}

static bool find_debug_file(bks_space *space, const bks_image *image, bks_debug_file *found) {
    const bks_locator *locator = &space->locator;
    char root[sizeof locator->proc + sizeof "/root"];
    (void)snprintf(root, sizeof root, "%s/root", locator->proc);
    const bks_debug_search search = {.name = image->name,
                                     .path = image->file.path,
                                     .build_id = {image->build_id, image->module.build_id_size},
                                     .link = bks_elf_debug_link(&image->elf),
                                     .sysroot = locator->sysroot,
                                     .folders = locator->search,
                                     .folder_count = locator->search_count,
                                     .process_root = bks_locator_is_live(locator) ? root : NULL,
                                     .is_useful = bks_has_debug_frame,
                                     .warnings = &space->warnings};
    if (!image->code_key)
        return bks_debug_file_find(&search, found);
    /* A profiler meets the file in process after process, and the search would be most of what each
     * costs it. Others search anew, since their user may have fetched the file meanwhile. */
    uint64_t places = hash_places(&search);
    if (bks_file_index(image->indexes, BKS_INDEX_NO_DEBUG_FRAME, places))
        return false;
    if (bks_debug_file_find(&search, found))
        return true;
    (void)bks_file_index_add(image->indexes, BKS_INDEX_NO_DEBUG_FRAME, places, (bks_writer){0});
    return false;
}

/* For code that was built without .eh_frame. It may have been split off. */
static bks_status set_debug_frame(bks_space *space, bks_image *image) {
    bks_debug_file separate;
    const bks_elf *elf = &image->elf;
    if (!bks_has_debug_frame(elf) && find_debug_file(space, image, &separate)) {
        elf = &separate.elf;
        bks_os_unmap_file(image->debug_file); /* of a try that ran out of memory */
        image->debug_file = elf->file;
    }
    bks_span frames;
    bks_error error;
    bks_status status = bks_read_debug_frame(elf, &frames, &image->unpacked, &error);
    if (status == BKS_ERROR_NO_MEMORY)
        return status;
    if (status != BKS_OK)
        bks_warn(&space->warnings, "the .debug_frame of %s is not used: %s", image->name,
                 error.message);
    image->module.sections[BKS_SECTION_DEBUG_FRAME] = (bks_section){0, frames.size, frames.data};
    return BKS_OK;
}

static bool target_has_tables(bks_space *space, const bks_image *image) {
    const bks_section *header = &image->module.sections[BKS_SECTION_EH_FRAME_HDR];
    uint8_t last;
    return bks_locator_is_live(&space->locator) && header->size &&
           bks_memory_read(&space->own_memory, header->address + header->size - 1, &last, 1) ==
               BKS_OK;
}

bks_status bks_image_load(bks_space *space, bks_image *image) {
    if (image->is_loaded)
        return BKS_OK;
    bks_module *module = &image->module;
    if (image->held_warning)
        bks_warn(&space->warnings, "%s", image->held_warning);
    BKS_TRY(bks_image_locate(space, image));
    image->detail.indexes = image->indexes;
    if (!strcmp(image->name, BKS_VDSO_NAME)) {
        bks_status status = copy_vdso(space, image);
        if (status == BKS_ERROR_NO_MEMORY)
            return status;
        if (status == BKS_ERROR_NOT_IN_DUMP && (space->map_flags & BKS_MAP_CROSS_MISSING))
            module->file_status = BKS_ERROR_MISSING_FILE;
    } else {
        BKS_TRY(set_stack_map(space, image));
        bks_image_find_go_table(space, image);
        if (!image->detail.go) /* Go makes its .debug_frame from that table */
            BKS_TRY(set_debug_frame(space, image));
    }
    set_eh_frame(space, image);
    set_function_table(space, image);
    if (module->file_status != BKS_OK && target_has_tables(space, image))
        module->file_status = BKS_OK;
    image->is_loaded = true;
    return BKS_OK;
}
