/* The list of in-memory ELF objects behind __jit_debug_descriptor. */
#include <stdlib.h>

#include "base/claims.h"
#include "base/ranges.h"
#include "image/elf/gdb_list.h"
#include "image/elf/symtab.h"
#include "space/sources/elf/image.h"
#include "space/sources/gdb_regions.h"

enum { MAX_RANGES = 1 << 22 };

typedef struct object {
    bks_gdb_object listed;
    bool is_loaded;
    uint8_t *bytes;
    bks_section eh_frame, debug_frame; /* relocated copies */
    bks_module_detail *detail;
} object;

typedef struct gdb_code {
    uint64_t images_key;    /* of the images in which `descriptors` were found */
    bks_writer descriptors; /* uint64_t */
    bool is_read;
    bks_writer objects; /* oldest last */
    bks_ranges ranges;
    bks_claims indexed, copied; /* section tables, and whole objects */
    bks_scratch records;        /* of the regions that were listed */
} gdb_code;

static void forget(bks_space *space, void *state);

static bool read_target(bks_space *space, uint64_t address, void *buffer, size_t length) {
    return bks_target_read(space->target, address, buffer, length) == BKS_OK;
}

/* Its link-time address, or nothing. NULL if memory runs out. */
static const bks_writer *descriptor_of(bks_image *image) {
    const bks_writer *known = bks_file_index(image->indexes, BKS_INDEX_GDB_DESCRIPTOR, 0);
    if (known)
        return known;
    bks_writer found = {0};
    uint64_t address;
    if (bks_symtab_find(&image->elf, BKS_GDB_DESCRIPTOR, &address))
        bks_write_u64(&found, address);
    return bks_file_index_add(image->indexes, BKS_INDEX_GDB_DESCRIPTOR, 0, found);
}

/* A program and a library may each have a list of their own. */
static bks_status find_descriptors(gdb_code *code, bks_space *space) {
    const bks_images *images = bks_space_state(space, &bks_elf_images_source);
    if (images->key == code->images_key)
        return BKS_OK;
    bks_writer_deinit(&code->descriptors);
    for (size_t i = 0; i < bks_image_count(images); i++) {
        bks_image *image = bks_image_at(images, i);
        BKS_TRY(bks_image_load(space, image));
        const bks_writer *found = descriptor_of(image);
        if (!found)
            return BKS_ERROR_NO_MEMORY;
        BKS_FOR_EACH (uint64_t, address, *found)
            bks_write_u64(&code->descriptors, image->module.base + *address);
    }
    code->images_key = code->descriptors.failed ? 0 : images->key;
    return code->descriptors.failed ? BKS_ERROR_NO_MEMORY : BKS_OK;
}

/* Reads only the section table. */
static bks_status index_object(void *context, const bks_gdb_object *listed) {
    gdb_code *code = context;
    bks_elf_section section;
    /* Entries are added at the head, so an earlier one is newer and must win. */
    uint64_t rank = ~(uint64_t)BKS_ITEM_COUNT(code->objects, object);
    size_t i = 0;
    for (; bks_ranges_count(&code->ranges) < MAX_RANGES &&
           bks_gdb_object_section(listed, i, &section);
         i++)
        if (bks_gdb_is_code(&section))
            bks_ranges_add(&code->ranges, section.address, section.size, rank);
    bks_write_bytes(&code->objects, &(object){.listed = *listed}, sizeof(object));
    return bks_claim(&code->indexed, listed->sections, i * sizeof section);
}

static bks_status read_list(gdb_code *code, bks_space *space, uint64_t address) {
    const char *problem;
    bks_status status =
        bks_gdb_list_each(&space->target->memory, address, index_object, code, &problem);
    if (status == BKS_ERROR_LIMIT)
        problem = "has objects that overlap";
    if (problem)
        bks_warn(&space->warnings, "the GDB JIT list at 0x%" PRIx64 " %s", address, problem);
    return problem ? BKS_OK : status;
}

static bks_status read_lists(gdb_code *code, bks_space *space) {
    bks_status status = find_descriptors(code, space);
    for (size_t i = 0; status == BKS_OK && i < BKS_ITEM_COUNT(code->descriptors, uint64_t); i++)
        status = read_list(code, space, BKS_ITEMS(code->descriptors, uint64_t)[i]);
    if (status == BKS_OK && (code->objects.failed || !bks_ranges_sort(&code->ranges)))
        status = BKS_ERROR_NO_MEMORY;
    if (status != BKS_OK)
        forget(space, code);
    code->is_read = status == BKS_OK;
    return status;
}

/* The JIT's own loaded copy may be rearranged, or be left out of a core. A table that was never
 * loaded is relocated to `near`, so that 32-bit distances to the code fit. */
static bks_status copy_table(const object *o, const bks_elf *elf, const char *name, uint64_t near,
                             bks_section *table) {
    bks_elf_section section;
    bks_span bytes;
    for (size_t i = 0; bks_elf_section_at(elf, i, &section); i++) {
        if (strcmp(bks_elf_section_name(elf, &section), name) != 0 ||
            (section.flags & BKS_SHF_COMPRESSED) || !bks_elf_section_bytes(elf, &section, &bytes) ||
            !bytes.size)
            continue;
        uint8_t *copy = malloc(bytes.size);
        if (!copy)
            return BKS_ERROR_NO_MEMORY;
        memcpy(copy, bytes.data, bytes.size);
        uint64_t address = section.address;
        if (!address && bks_gdb_object_relocates(&o->listed, i))
            address = bks_align_down(near, sizeof address);
        if (bks_symtab_relocate(elf, i, address, copy, bytes.size))
            *table = (bks_section){address, bytes.size, copy};
        else
            free(copy);
        break;
    }
    return BKS_OK;
}

static bks_status find_bases(object *o) {
    o->detail = calloc(1, sizeof *o->detail);
    if (!o->detail)
        return BKS_ERROR_NO_MEMORY;
    bks_gdb_object_bases(&o->listed, &o->detail->cfi.text_base, &o->detail->cfi.data_base);
    return BKS_OK;
}

static void unload(object *o) {
    free(o->bytes);
    free((void *)o->eh_frame.data);
    free((void *)o->debug_frame.data);
    free(o->detail);
    *o = (object){.listed = o->listed};
}

/* Leaves o->bytes NULL if the object is unusable. */
static bks_status load(gdb_code *code, bks_space *space, object *o, uint64_t near) {
    bks_elf elf;
    bool is_there = bks_space_seems_to_hold(space, o->listed.address, o->listed.size);
    bks_status claim =
        is_there ? bks_claim(&code->copied, o->listed.address, o->listed.size) : BKS_OK;
    if (claim == BKS_ERROR_LIMIT) {
        bks_warn(&space->warnings, "GDB JIT objects overlap; some are left out");
        o->is_loaded = true;
        return BKS_OK;
    }
    if (claim != BKS_OK || (is_there && !(o->bytes = malloc(o->listed.size))))
        return BKS_ERROR_NO_MEMORY;
    bks_status status = BKS_OK;
    if (is_there && read_target(space, o->listed.address, o->bytes, o->listed.size) &&
        bks_elf_parse((bks_span){o->bytes, o->listed.size}, &elf, NULL) == BKS_OK) {
        status = copy_table(o, &elf, ".eh_frame", near, &o->eh_frame);
        if (status == BKS_OK)
            status = copy_table(o, &elf, ".debug_frame", near, &o->debug_frame);
        if (status == BKS_OK)
            status = find_bases(o);
        if (status != BKS_OK)
            unload(o);
    } else {
        bks_warn(&space->warnings, "cannot read the GDB JIT object at 0x%" PRIx64,
                 o->listed.address);
        unload(o);
    }
    o->is_loaded = status == BKS_OK;
    return status;
}

static bks_status find(bks_space *space, void *state, uint64_t pc, bks_module *module,
                       bks_pin *pin) {
    gdb_code *code = state;
    (void)pin;
    if (bks_space_is_unmapped(space, pc) ||
        bks_images_have_code_at(bks_space_state(space, &bks_elf_images_source), pc))
        return BKS_ERROR_NOT_FOUND;
    if (!code->is_read)
        BKS_TRY(read_lists(code, space));
    const bks_range *range = bks_ranges_find(&code->ranges, pc);
    if (!range)
        return BKS_ERROR_NOT_FOUND;
    object *o = &BKS_ITEMS(code->objects, object)[~range->value];
    if (!o->is_loaded)
        BKS_TRY(load(code, space, o, range->start));
    if (!o->bytes)
        return BKS_ERROR_NOT_FOUND;
    *module = (bks_module){
        .start = range->start,
        .end = range->end,
        .name = BKS_GDB_MODULE_NAME,
        .flags = BKS_MODULE_JIT,
        .sections = {[BKS_SECTION_EH_FRAME] = o->eh_frame,
                     [BKS_SECTION_DEBUG_FRAME] = o->debug_frame,
                     [BKS_SECTION_OBJECT] = {o->listed.address, o->listed.size, o->bytes}}};
    bks_set_detail(module, o->detail);
    return BKS_OK;
}

static bks_status each_region(bks_space *space, void *state, const bks_listing *listing) {
    gdb_code *code = state;
    if (!code->is_read && read_lists(code, space) != BKS_OK)
        return bks_fail_no_memory(listing->error);
    bks_map listed = {0};
    bks_status status = BKS_OK;
    for (size_t i = 0; status == BKS_OK && i < bks_ranges_count(&code->ranges); i++) {
        const bks_range *range = bks_ranges_at(&code->ranges, i);
        object *o = &BKS_ITEMS(code->objects, object)[~range->value];
        if (bks_map_get(&listed, o->listed.address) ||
            !bks_gdb_object_holds(space, o->listed.address, range->start) || !o->bytes)
            continue;
        const bks_section file = {o->listed.address, o->listed.size, o->bytes};
        status = bks_map_put(&listed, o->listed.address, o)
                     ? bks_gdb_object_each_region(space, &file, &code->records, listing)
                     : bks_fail_no_memory(listing->error);
    }
    bks_map_deinit(&listed, NULL);
    return status;
}

/* Keeps the descriptors. */
static void forget(bks_space *space, void *state) {
    gdb_code *code = state;
    (void)space;
    BKS_FOR_EACH (object, o, code->objects)
        unload(o);
    bks_writer_deinit(&code->objects);
    bks_ranges_deinit(&code->ranges);
    bks_claims_deinit(&code->indexed);
    bks_claims_deinit(&code->copied);
    bks_scratch_deinit(&code->records);
    code->is_read = false;
}

static void deinit(bks_space *space, void *state) {
    (void)space;
    bks_writer_deinit(&((gdb_code *)state)->descriptors);
}

const bks_code_source bks_gdb_list_source = {.state_size = sizeof(gdb_code),
                                             .serves = BKS_SERVES_LINUX_PROCESSES,
                                             .is_foreign = true,
                                             .find = find,
                                             .each_region = each_region,
                                             .forget = forget,
                                             .deinit = deinit};
