/* An image's layout and identity, from its program headers, and its file. */
#include "space/sources/elf/image.h"

#include <stdlib.h>

#include "image/elf/note.h"
#include "os/file.h"

enum { LARGEST_NOTES = 4096 };

bool bks_image_rename(bks_image *image, const char *name) {
    size_t length = strlen(name) - (bks_is_deleted(name) ? strlen(BKS_DELETED) : 0);
    free(image->name);
    image->module.name = image->name = bks_copy_text(name, bks_min(length, BKS_LONGEST_PATH));
    return image->name != NULL;
}

bks_image *bks_image_create(const char *name) {
    bks_image *image = calloc(1, sizeof *image);
    if (image && bks_image_rename(image, name))
        return image;
    free(image);
    return NULL;
}

void bks_image_destroy(bks_image *image) {
    if (!image)
        return;
    bks_located_deinit(&image->file);
    bks_os_unmap_file(image->debug_file);
    bks_references_deinit(&image->references);
    bks_writer_deinit(&image->segments);
    bks_writer_deinit(&image->copy);
    bks_writer_deinit(&image->exports);
    bks_file_indexes_release(image->indexes);
    bks_writer_deinit(&image->export_names);
    free(image->held_warning);
    free(image->unpacked);
    free(image->name);
    free(image);
}

static void set_extent(bks_image *image, uint64_t bias) {
    bks_module *module = &image->module;
    module->base = bias;
    module->start = UINT64_MAX;
    module->end = 0;
    BKS_FOR_EACH (bks_elf_segment, segment, image->segments) {
        if (segment->type != BKS_PT_LOAD)
            continue;
        module->start = bks_min(module->start, bias + segment->address);
        module->end = bks_max(module->end, bias + segment->address + segment->memory_size);
    }
    module->end = bks_align_up(module->end, BKS_SMALLEST_PAGE);
}

void bks_image_set_build_id(bks_image *image, bks_span id) {
    if (!id.size || id.size > sizeof image->build_id)
        return;
    memcpy(image->build_id, id.data, id.size);
    image->module.build_id = image->build_id;
    image->module.build_id_size = (uint32_t)id.size;
}

static void take_notes(bks_image *image, const bks_elf_segment *segment, bks_span notes) {
    bks_span id;
    if (bks_elf_find_note(notes, segment->alignment, "GNU", BKS_NT_GNU_BUILD_ID, &id))
        bks_image_set_build_id(image, id);
    if (!image->anchor)
        image->anchor =
            bks_elf_find_anchor(notes, segment->alignment, image->module.base + segment->address);
}

static void read_notes(bks_space *space, bks_image *image) {
    BKS_FOR_EACH (bks_elf_segment, segment, image->segments) {
        if (segment->type != BKS_PT_NOTE)
            continue;
        uint8_t notes[LARGEST_NOTES];
        uint64_t address = image->module.base + segment->address;
        size_t size = bks_min(segment->file_size, sizeof notes);
        bks_status status = bks_memory_read(&space->own_memory, address, notes, size);
        if (status != BKS_OK) { /* a core may hold the first page alone */
            size = bks_min(size, BKS_SMALLEST_PAGE - address % BKS_SMALLEST_PAGE);
            status = bks_memory_read(&space->own_memory, address, notes, size);
        }
        if (status == BKS_OK)
            take_notes(image, segment, (bks_span){notes, size});
    }
}

bks_status bks_image_read_headers(bks_space *space, bks_image *image, uint64_t address) {
    bks_elf_header header;
    BKS_TRY(bks_memory_read(&space->own_memory, address, &header, sizeof header));
    if (!bks_elf_is_loadable(&header, space->target->cpu->elf_machine))
        return BKS_ERROR_MALFORMED;
    size_t size = header.segment_count * sizeof(bks_elf_segment);
    if (!bks_write_zeros(&image->segments, size))
        return BKS_ERROR_NO_MEMORY;
    bks_status status = bks_memory_read(&space->own_memory, address + header.segments_offset,
                                        image->segments.data, size);
    const bks_loaded_elf loaded = bks_image_loaded(space, image);
    const bks_elf_segment *first = bks_loaded_segment(&loaded, BKS_PT_LOAD);
    uint64_t bias = first ? address - (first->address - first->offset) : 0;
    if (status == BKS_OK && (!first || (header.type == BKS_ET_EXEC && bias)))
        status = BKS_ERROR_MALFORMED;
    if (status != BKS_OK) {
        image->segments.size = 0;
        return status;
    }
    image->has_own_header = true;
    set_extent(image, bias);
    image->is_program = space->auxiliary.entry && bks_image_covers(image, space->auxiliary.entry);
    read_notes(space, image);
    return BKS_OK;
}

bks_status bks_image_adopt_headers(bks_image *image, uint64_t bias) {
    image->module.base = bias;
    image->segments.size = 0;
    bks_elf_segment segment;
    for (size_t i = 0; bks_elf_segment_at(&image->elf, i, &segment); i++) {
        bks_span notes;
        bks_write_bytes(&image->segments, &segment, sizeof segment);
        if (segment.type == BKS_PT_NOTE &&
            bks_span_slice(image->elf.file, segment.offset, segment.file_size, &notes))
            take_notes(image, &segment, notes);
    }
    set_extent(image, bias);
    return image->segments.failed ? BKS_ERROR_NO_MEMORY : BKS_OK;
}

bool bks_image_covers(const bks_image *image, uint64_t address) {
    /* A damaged segment can wrap around, or lie askew of the pages. */
    if (address >= image->module.end)
        return false;
    BKS_FOR_EACH (bks_elf_segment, segment, image->segments) {
        uint64_t lead = segment->address % BKS_SMALLEST_PAGE;
        if (segment->type == BKS_PT_LOAD &&
            address - image->module.base - segment->address + lead <
                bks_align_up(lead + segment->memory_size, BKS_SMALLEST_PAGE))
            return true;
    }
    return !image->segments.size && address >= image->module.start;
}

/* Within a tick of the clock a file can be rewritten unseen, so its build ID counts too. */
static void hold_indexes(bks_image *image) {
    bks_span id = bks_elf_build_id(&image->elf);
    uint64_t file = image->file.key ? image->file.key ^ bks_hash_bytes(id.data, id.size) : 0;
    image->indexes = bks_file_indexes_hold(file, &image->own_indexes);
}

bks_status bks_image_locate(bks_space *space, bks_image *image) {
    if (image->indexes)
        return BKS_OK;
    if (!strcmp(image->name, BKS_VDSO_NAME)) {
        hold_indexes(image);
        return BKS_OK;
    }
    const bks_elf_evidence shown = {.name = image->name,
                                    .machine = space->target->cpu->elf_machine,
                                    .build_id = {image->build_id, image->module.build_id_size},
                                    .loaded = bks_image_loaded(space, image),
                                    .mapping = &image->backed,
                                    .mappings = &space->mappings,
                                    .is_code_only = image->code_key != 0,
                                    .dynamic = image->dynamic,
                                    .entry = image->is_program ? space->auxiliary.entry : 0};
    BKS_TRY(bks_locate_elf(&space->locator, &shown, &image->file));
    if (image->file.path)
        (void)bks_elf_parse(image->file.bytes, &image->elf, NULL);
    image->module.path = image->file.path;
    image->module.file_status = image->file.status;
    hold_indexes(image);
    return BKS_OK;
}

bks_status bks_image_locate_quietly(bks_space *space, bks_image *image) {
    size_t count = bks_warnings_count(&space->warnings);
    bks_status status = bks_image_locate(space, image);
    const char *warning = bks_warning_at(&space->warnings, count);
    if (warning)
        image->held_warning = bks_copy_text(warning, strlen(warning));
    if (image->held_warning)
        bks_warnings_keep(&space->warnings, count);
    return status;
}

bks_span bks_image_file_bytes(const bks_image *image, uint64_t address, bool writable_too) {
    bks_span file = image->elf.file;
    bks_elf_segment segment;
    for (size_t i = 0; bks_elf_segment_at(&image->elf, i, &segment); i++) {
        if (segment.type != BKS_PT_LOAD || ((segment.flags & BKS_PF_W) && !writable_too))
            continue;
        /* Whole pages are mapped, and a look at the code around a PC may run past its segment. */
        uint64_t lead = segment.address % BKS_SMALLEST_PAGE;
        uint64_t size = bks_align_up(lead + segment.file_size, BKS_SMALLEST_PAGE);
        uint64_t into = address - image->module.base - segment.address + lead;
        uint64_t offset = segment.offset - lead + into;
        if (into < size && offset < file.size)
            return (bks_span){file.data + offset, bks_min(size - into, file.size - offset)};
    }
    return (bks_span){NULL, 0};
}
