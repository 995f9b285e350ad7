/* An image's layout and identity, from its program headers. */
#include "target/elf/image.h"

#include <stdlib.h>

#include "arch/cpu.h"
#include "image/elf/note.h"
#include "os/file.h"

enum { LARGEST_NOTES = 4096 };

bks_image *bks_image_create(const char *name) {
    static const char deleted[] = " (deleted)";
    size_t length = strlen(name);
    if (length >= sizeof deleted && !strcmp(name + length - (sizeof deleted - 1), deleted))
        length -= sizeof deleted - 1;
    bks_image *image = calloc(1, sizeof *image);
    char *copy = image ? bks_copy_text(name, bks_min(length, BKS_LONGEST_PATH)) : NULL;
    if (!copy) {
        free(image);
        return NULL;
    }
    image->module.name = image->name = copy;
    return image;
}

void bks_image_destroy(bks_image *image) {
    if (!image)
        return;
    if (image->path)
        bks_os_unmap_file(image->elf.file);
    bks_os_unmap_file(image->debug_file);
    bks_writer_deinit(&image->segments);
    bks_writer_deinit(&image->copy);
    bks_writer_deinit(&image->exports);
    bks_writer_deinit(&image->export_names);
    free(image->path);
    free(image->name);
    free(image);
}

const bks_elf_segment *bks_image_segment(const bks_image *image, uint32_t type) {
    const bks_elf_segment *segments = BKS_ITEMS(image->segments, bks_elf_segment);
    for (size_t i = 0; i < BKS_ITEM_COUNT(image->segments, bks_elf_segment); i++)
        if (segments[i].type == type)
            return &segments[i];
    return NULL;
}

static void set_extent(bks_image *image, uint64_t bias) {
    bks_module *module = &image->module;
    module->base = bias;
    module->start = UINT64_MAX;
    module->end = 0;
    for (size_t i = 0; i < BKS_ITEM_COUNT(image->segments, bks_elf_segment); i++) {
        const bks_elf_segment *segment = &BKS_ITEMS(image->segments, bks_elf_segment)[i];
        if (segment->type != BKS_PT_LOAD)
            continue;
        module->start = bks_min(module->start, bias + segment->address);
        module->end = bks_max(module->end, bias + segment->address + segment->memory_size);
    }
    module->end = bks_align_up(module->end, BKS_SMALL_PAGE);
}

static void take_notes(bks_image *image, const bks_elf_segment *segment, bks_span notes) {
    bks_span id;
    if (bks_elf_find_note(notes, segment->alignment, "GNU", BKS_NT_GNU_BUILD_ID, &id) && id.size &&
        id.size <= sizeof image->build_id) {
        memcpy(image->build_id, id.data, id.size);
        image->module.build_id = image->build_id;
        image->module.build_id_size = (uint32_t)id.size;
    }
    if (!image->anchor)
        image->anchor =
            bks_elf_find_anchor(notes, segment->alignment, image->module.base + segment->address);
}

static void read_notes(bks_userspace *space, bks_image *image) {
    for (size_t i = 0; i < BKS_ITEM_COUNT(image->segments, bks_elf_segment); i++) {
        const bks_elf_segment *segment = &BKS_ITEMS(image->segments, bks_elf_segment)[i];
        if (segment->type != BKS_PT_NOTE)
            continue;
        uint8_t notes[LARGEST_NOTES];
        uint64_t address = image->module.base + segment->address;
        size_t size = bks_min(segment->file_size, sizeof notes);
        bks_status status = space->read(space, address, notes, size);
        if (status != BKS_OK) { /* a core may hold the first page alone */
            size = bks_min(size, BKS_SMALL_PAGE - address % BKS_SMALL_PAGE);
            status = space->read(space, address, notes, size);
        }
        if (status == BKS_OK)
            take_notes(image, segment, (bks_span){notes, size});
    }
}

static bool is_loadable(const bks_userspace *space, const bks_elf_header *header) {
    return !memcmp(header->magic, BKS_ELF_MAGIC, sizeof header->magic) &&
           header->word_class == BKS_ELFCLASS64 &&
           header->machine == bks_cpu_for(space->arch, false)->elf_machine &&
           (header->type == BKS_ET_EXEC || header->type == BKS_ET_DYN) &&
           header->segment_size == sizeof(bks_elf_segment) &&
           header->segment_count <= BKS_MAX_IMAGE_SEGMENTS;
}

bks_status bks_image_read_headers(bks_userspace *space, bks_image *image, uint64_t address) {
    bks_elf_header header;
    BKS_TRY(space->read(space, address, &header, sizeof header));
    if (!is_loadable(space, &header))
        return BKS_ERROR_MALFORMED;
    size_t size = header.segment_count * sizeof(bks_elf_segment);
    if (!bks_write_zeros(&image->segments, size))
        return BKS_ERROR_NO_MEMORY;
    bks_status status =
        space->read(space, address + header.segments_offset, image->segments.data, size);
    const bks_elf_segment *first = bks_image_segment(image, BKS_PT_LOAD);
    uint64_t bias = first ? address - (first->address - first->offset) : 0;
    if (status == BKS_OK && (!first || (header.type == BKS_ET_EXEC && bias)))
        status = BKS_ERROR_MALFORMED;
    if (status != BKS_OK) {
        image->segments.size = 0;
        return status;
    }
    image->has_own_header = true;
    set_extent(image, bias);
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

uint64_t bks_link_address(const bks_elf *elf) {
    bks_elf_segment first;
    return bks_elf_find_segment(elf, BKS_PT_LOAD, &first) ? first.address - first.offset : 0;
}

bks_span bks_image_file_bytes(const bks_image *image, uint64_t address, bool writable_too) {
    bks_span file = image->elf.file;
    bks_elf_segment segment;
    for (size_t i = 0; bks_elf_segment_at(&image->elf, i, &segment); i++) {
        if (segment.type != BKS_PT_LOAD || ((segment.flags & BKS_PF_W) && !writable_too))
            continue;
        /* Whole pages are mapped, and a look at the code around a PC may run past its segment. */
        uint64_t lead = segment.address % BKS_SMALL_PAGE;
        uint64_t size = bks_align_up(lead + segment.file_size, BKS_SMALL_PAGE);
        uint64_t into = address - image->module.base - segment.address + lead;
        uint64_t offset = segment.offset - lead + into;
        if (into < size && offset < file.size)
            return (bks_span){file.data + offset, bks_min(size - into, file.size - offset)};
    }
    return (bks_span){NULL, 0};
}

void bks_image_build_id_path(const bks_image *image, char text[2 * BKS_MAX_BUILD_ID + 2]) {
    static const char digits[] = "0123456789abcdef";
    for (size_t i = 0; i < image->module.build_id_size; i++) {
        if (i == 1)
            *text++ = '/';
        *text++ = digits[image->build_id[i] >> 4];
        *text++ = digits[image->build_id[i] & 15];
    }
    *text = 0;
}

bool bks_image_has_build_id(const bks_image *image, bks_span id) {
    return id.size && id.size == image->module.build_id_size &&
           !memcmp(id.data, image->build_id, id.size);
}
