/* Tells the loaded images among a target's mappings from files that are mapped as data. */
#include "target/elf/image.h"

/* The kernel leaves the gaps between an image's segments free, so images can lie within others. */
enum { DEEPEST_NESTING = 16 };

static size_t count_at_or_below(const bks_writer *list, uint64_t address) {
    size_t low = 0;
    for (size_t high = BKS_ITEM_COUNT(*list, bks_image *); low < high;) {
        size_t middle = low + (high - low) / 2;
        if (BKS_ITEMS(*list, bks_image *)[middle]->module.start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool covers(const bks_image *image, uint64_t address) {
    /* A damaged segment can wrap around, or lie askew of the pages. */
    if (!image->segments.size || address >= image->module.end)
        return address < image->module.end;
    for (size_t i = 0; i < BKS_ITEM_COUNT(image->segments, bks_elf_segment); i++) {
        const bks_elf_segment *segment = &BKS_ITEMS(image->segments, bks_elf_segment)[i];
        uint64_t lead = segment->address % BKS_SMALL_PAGE;
        if (segment->type == BKS_PT_LOAD &&
            address - image->module.base - segment->address + lead <
                bks_align_up(lead + segment->memory_size, BKS_SMALL_PAGE))
            return true;
    }
    return false;
}

bks_image *bks_image_holding(const bks_userspace *space, uint64_t address) {
    size_t below = count_at_or_below(&space->images, address);
    for (size_t i = below; i > 0 && below - i < DEEPEST_NESTING; i--)
        if (covers(bks_image_at(space, i - 1), address))
            return bks_image_at(space, i - 1);
    return NULL;
}

bks_status bks_images_add(bks_userspace *space, bks_image *image) {
    size_t count = bks_image_count(space);
    if (count == BKS_MAX_IMAGES)
        bks_userspace_warn(space, "modules past the limit of %d are left out", BKS_MAX_IMAGES);
    size_t place = count_at_or_below(&space->images, image->module.start);
    if (count == BKS_MAX_IMAGES || image->module.start >= image->module.end ||
        !bks_write_zeros(&space->images, sizeof(bks_image *))) {
        bks_image_destroy(image);
        return space->images.failed ? BKS_ERROR_NO_MEMORY : BKS_OK;
    }
    bks_image **list = BKS_ITEMS(space->images, bks_image *);
    memmove(list + place + 1, list + place, (count - place) * sizeof(bks_image *));
    list[place] = image;
    return BKS_OK;
}

void bks_images_deinit(bks_writer *images) {
    for (size_t i = 0; i < BKS_ITEM_COUNT(*images, bks_image *); i++)
        bks_image_destroy(BKS_ITEMS(*images, bks_image *)[i]);
    bks_writer_deinit(images);
}

/* Code may have been moved to anonymous huge pages, and then a later segment vouches for it. */
static bool is_laid_out(const bks_userspace *space, const bks_image *image, const char *path) {
    bool has_code = false;
    for (size_t i = 0; i < BKS_ITEM_COUNT(image->segments, bks_elf_segment); i++) {
        const bks_elf_segment *segment = &BKS_ITEMS(image->segments, bks_elf_segment)[i];
        if (segment->type != BKS_PT_LOAD)
            continue;
        uint64_t address = image->module.base + segment->address;
        const bks_mapping *mapping = bks_userspace_mapping_at(space, address);
        has_code |= (segment->flags & BKS_PF_X) && !space->is_data(space, address);
        if (has_code && mapping && !strcmp(mapping->path, path) &&
            mapping->offset + (address - mapping->start) == segment->offset)
            return true;
    }
    return false;
}

/* The mappings of one file that follow its first. */
typedef struct run {
    const bks_mapping *first, *last;
    bool may_be_code, is_code;
} run;

static run run_from(const bks_mapping *first, const bks_mapping *end) {
    run found = {first, first, false, false};
    for (const bks_mapping *at = first;
         at < end && at - first < BKS_MAX_IMAGE_SEGMENTS && !strcmp(at->path, first->path); at++) {
        found.last = at;
        found.may_be_code |= !(at->flags & BKS_MAPPING_NOT_CODE);
        found.is_code |= (at->flags & BKS_MAPPING_CODE) != 0;
    }
    return found;
}

/* For a core that lacks the image's first page. */
static bks_status use_file(bks_userspace *space, bks_image *image, const run *mappings) {
    if (!mappings->may_be_code)
        return BKS_ERROR_MALFORMED;
    size_t warnings = space->warnings.size;
    BKS_TRY(bks_image_locate(space, image));
    if (image->path)
        return bks_image_adopt_headers(image, image->first.start - bks_link_address(&image->elf));
    if (!mappings->is_code && !image->is_program) {
        bks_userspace_drop_warnings(space, warnings / sizeof(char *));
        return BKS_ERROR_MALFORMED;
    }
    image->module.start = image->module.base = mappings->first->start;
    image->module.end = mappings->last->end;
    return BKS_OK;
}

static bks_status probe(bks_userspace *space, const run *mappings, bks_image **out) {
    bks_image *image = bks_image_create(mappings->first->path);
    if (!image)
        return BKS_ERROR_NO_MEMORY;
    image->first = *mappings->first;
    image->first.path = NULL;
    image->is_program = image->first.start <= space->entry && space->entry < mappings->last->end;
    bks_status status = bks_image_read_headers(space, image, image->first.start);
    if (status == BKS_ERROR_NOT_IN_DUMP)
        status = use_file(space, image, mappings);
    if (status == BKS_OK &&
        (!image->segments.size || is_laid_out(space, image, mappings->first->path))) {
        *out = image;
        return BKS_OK;
    }
    bks_image_destroy(image);
    return status == BKS_ERROR_NO_MEMORY ? status : BKS_OK;
}

/* Both lists rise, so `*next` only moves forward. */
static bks_image **earlier_image(const bks_writer *earlier, size_t *next,
                                 const bks_mapping *mapping) {
    for (; *next < BKS_ITEM_COUNT(*earlier, bks_image *); ++*next) {
        bks_image **slot = &BKS_ITEMS(*earlier, bks_image *)[*next];
        if (!*slot || (*slot)->first.start < mapping->start)
            continue;
        bool is_same = (*slot)->first.start == mapping->start &&
                       (*slot)->first.inode == mapping->inode &&
                       !strncmp((*slot)->name, mapping->path, strlen((*slot)->name));
        return is_same ? slot : NULL;
    }
    return NULL;
}

static bool same_headers(const bks_image *a, const bks_image *b) {
    return a->segments.size == b->segments.size &&
           !memcmp(a->segments.data, b->segments.data, a->segments.size) &&
           !memcmp(a->build_id, b->build_id, sizeof a->build_id);
}

/* lld and mold pack segments, so that several of one image can map offset 0. */
static bool begins_image(const bks_userspace *space, const bks_mapping *mapping) {
    if (mapping->offset || (mapping->flags & BKS_MAPPING_SHARED) ||
        (mapping->path[0] != '/' && strcmp(mapping->path, BKS_VDSO_NAME) != 0))
        return false;
    size_t count = bks_image_count(space);
    for (size_t i = count; i > 0 && count - i < DEEPEST_NESTING; i--) {
        const bks_image *image = bks_image_at(space, i - 1);
        if (mapping->start < image->module.end &&
            !strncmp(image->name, mapping->path, strlen(image->name)))
            return false;
    }
    return true;
}

static bks_status scan(bks_userspace *space, const bks_writer *earlier, bool in_haste) {
    const bks_mapping *mappings = BKS_ITEMS(space->mappings, bks_mapping);
    size_t count = BKS_ITEM_COUNT(space->mappings, bks_mapping);
    size_t next = 0;
    for (size_t i = 0; i < count; i++) {
        if (!begins_image(space, &mappings[i]))
            continue;
        bks_image **known = earlier_image(earlier, &next, &mappings[i]);
        bks_image *image = NULL;
        if (!known || !in_haste) {
            run found = run_from(&mappings[i], mappings + count);
            BKS_TRY(probe(space, &found, &image));
        }
        if (known && (in_haste || (image && same_headers(image, *known)))) {
            bks_image_destroy(image);
            image = *known;
            *known = NULL;
        }
        if (image)
            BKS_TRY(bks_images_add(space, image));
    }
    return BKS_OK;
}

bks_status bks_images_scan(bks_userspace *space, bool in_haste) {
    bks_writer earlier = space->images;
    space->images = (bks_writer){0};
    bks_map_deinit(&space->file_uses, NULL);
    bks_status status = scan(space, &earlier, in_haste);
    bks_images_deinit(&earlier);
    return status;
}
