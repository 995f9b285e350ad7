/* The list of in-memory ELF objects behind __jit_debug_descriptor. */
#include <stdlib.h>

#include "base/claims.h"
#include "base/ranges.h"
#include "image/elf/symtab.h"
#include "space/sources/elf/image.h"
#include "space/sources/gdb_regions.h"

enum { INTERFACE_VERSION = 1, MAX_ENTRIES = 1 << 20, MAX_RANGES = 1 << 22, MAX_OBJECT = 1 << 30 };

typedef struct descriptor {
    uint32_t version, action;
    uint64_t relevant, first;
} descriptor;

typedef struct list_entry {
    uint64_t next, previous, address, size;
} list_entry;

typedef struct object {
    uint64_t address, size;
    bool is_loaded;
    uint8_t *bytes;
    bks_section eh_frame, debug_frame; /* relocated copies */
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

/* A program and a library may each have a list of their own. */
static bks_status find_descriptors(gdb_code *code, bks_space *space) {
    const bks_images *images = bks_space_state(space, &bks_elf_images_source);
    uint64_t key[2] = {0};
    for (size_t i = 0; i < bks_image_count(images); i++) {
        key[1] = bks_image_at(images, i)->module.start ^ bks_image_at(images, i)->backed.inode;
        key[0] = bks_hash_bytes(key, sizeof key);
    }
    if (key[0] == code->images_key)
        return BKS_OK;
    bks_writer_deinit(&code->descriptors);
    for (size_t i = 0; i < bks_image_count(images); i++) {
        bks_image *image = bks_image_at(images, i);
        uint64_t address;
        BKS_TRY(bks_image_load(space, image));
        if (bks_symtab_find(&image->elf, "__jit_debug_descriptor", &address))
            bks_write_u64(&code->descriptors, image->module.base + address);
    }
    code->images_key = code->descriptors.failed ? 0 : key[0];
    return code->descriptors.failed ? BKS_ERROR_NO_MEMORY : BKS_OK;
}

/* Reads only the section table. An entry may have outlived its object, or hold another format. */
static bks_status index_object(gdb_code *code, bks_space *space, const list_entry *entry) {
    bks_elf_header header;
    bks_elf_section section;
    if (entry->size > MAX_OBJECT || !read_target(space, entry->address, &header, sizeof header) ||
        !bks_elf_is_supported(&header) || header.section_size != sizeof section ||
        !bks_fits(header.sections_offset, header.section_count * sizeof section, entry->size))
        return BKS_OK;
    /* Entries are added at the head, so an earlier one is newer and must win. */
    uint64_t rank = ~(uint64_t)BKS_ITEM_COUNT(code->objects, object);
    uint64_t at = entry->address + header.sections_offset;
    size_t i = 0;
    for (; i < header.section_count && bks_ranges_count(&code->ranges) < MAX_RANGES &&
           read_target(space, at + i * sizeof section, &section, sizeof section);
         i++)
        if ((section.flags & BKS_SHF_EXECINSTR) && section.address)
            bks_ranges_add(&code->ranges, section.address, section.size, rank);
    bks_write_bytes(&code->objects, &(object){.address = entry->address, .size = entry->size},
                    sizeof(object));
    return bks_claim(&code->indexed, at, i * sizeof section);
}

static bks_status read_list(gdb_code *code, bks_space *space, uint64_t address, bks_map *seen) {
    descriptor head;
    if (!read_target(space, address, &head, sizeof head) || !head.first)
        return BKS_OK;
    const char *problem = head.version == INTERFACE_VERSION ? NULL : "has an unknown version";
    list_entry entry = {.next = head.first};
    while (entry.next && !problem) {
        uint64_t at = entry.next;
        bks_status status;
        if (bks_map_get(seen, at) || seen->count == MAX_ENTRIES)
            problem = "loops, or has over a million entries";
        else if (!bks_map_put(seen, at, seen))
            return BKS_ERROR_NO_MEMORY;
        else if (!read_target(space, at, &entry, sizeof entry))
            problem = "leads to memory that cannot be read";
        else if ((status = index_object(code, space, &entry)) == BKS_ERROR_LIMIT)
            problem = "has objects that overlap";
        else if (status != BKS_OK)
            return status;
    }
    if (problem)
        bks_warn(&space->warnings, "the GDB JIT list at 0x%" PRIx64 " %s", address, problem);
    return BKS_OK;
}

static bks_status read_lists(gdb_code *code, bks_space *space) {
    bks_status status = find_descriptors(code, space);
    for (size_t i = 0; status == BKS_OK && i < BKS_ITEM_COUNT(code->descriptors, uint64_t); i++) {
        bks_map seen = {0};
        status = read_list(code, space, BKS_ITEMS(code->descriptors, uint64_t)[i], &seen);
        bks_map_deinit(&seen, NULL);
    }
    if (status == BKS_OK && (code->objects.failed || !bks_ranges_sort(&code->ranges)))
        status = BKS_ERROR_NO_MEMORY;
    if (status != BKS_OK)
        forget(space, code);
    code->is_read = status == BKS_OK;
    return status;
}

/* The JIT's own loaded copy may be rearranged, or be left out of a core. A table that was never
 * loaded counts as lying at `near`, so that 32-bit distances to the code fit. */
static bks_status copy_table(const bks_elf *elf, const char *name, uint64_t near,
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
        uint64_t address = section.address ? section.address : near;
        if (bks_symtab_relocate(elf, i, address, copy, bytes.size))
            *table = (bks_section){address, bytes.size, copy};
        else
            free(copy);
        break;
    }
    return BKS_OK;
}

static void unload(object *o) {
    free(o->bytes);
    free((void *)o->eh_frame.data);
    free((void *)o->debug_frame.data);
    *o = (object){.address = o->address, .size = o->size};
}

/* Leaves o->bytes NULL if the object is unusable. */
static bks_status load(gdb_code *code, bks_space *space, object *o, uint64_t near) {
    bks_elf elf;
    bool is_there = bks_space_seems_to_hold(space, o->address, o->size);
    bks_status claim = is_there ? bks_claim(&code->copied, o->address, o->size) : BKS_OK;
    if (claim == BKS_ERROR_LIMIT) {
        bks_warn(&space->warnings, "GDB JIT objects overlap; some are left out");
        o->is_loaded = true;
        return BKS_OK;
    }
    if (claim != BKS_OK || (is_there && !(o->bytes = malloc(o->size))))
        return BKS_ERROR_NO_MEMORY;
    bks_status status = BKS_OK;
    if (is_there && read_target(space, o->address, o->bytes, o->size) &&
        bks_elf_parse((bks_span){o->bytes, o->size}, &elf, NULL) == BKS_OK) {
        status = copy_table(&elf, ".eh_frame", near, &o->eh_frame);
        if (status == BKS_OK)
            status = copy_table(&elf, ".debug_frame", near, &o->debug_frame);
        if (status != BKS_OK)
            unload(o);
    } else {
        bks_warn(&space->warnings, "cannot read the GDB JIT object at 0x%" PRIx64, o->address);
        unload(o);
    }
    o->is_loaded = status == BKS_OK;
    return status;
}

static bks_status find(bks_space *space, void *state, uint64_t pc, bks_module *module,
                       bks_pin *pin) {
    gdb_code *code = state;
    (void)pin;
    if (bks_space_is_unmapped(space, pc))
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
    *module = (bks_module){.start = range->start,
                           .end = range->end,
                           .name = "[gdb-jit]",
                           .flags = BKS_MODULE_JIT,
                           .sections = {[BKS_SECTION_EH_FRAME] = o->eh_frame,
                                        [BKS_SECTION_DEBUG_FRAME] = o->debug_frame,
                                        [BKS_SECTION_OBJECT] = {o->address, o->size, o->bytes}}};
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
        if (bks_map_get(&listed, o->address) ||
            !bks_gdb_object_holds(space, o->address, range->start) || !o->bytes)
            continue;
        const bks_section file = {o->address, o->size, o->bytes};
        status = bks_map_put(&listed, o->address, o)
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
    for (size_t i = 0; i < BKS_ITEM_COUNT(code->objects, object); i++)
        unload(&BKS_ITEMS(code->objects, object)[i]);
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
                                             .find = find,
                                             .each_region = each_region,
                                             .forget = forget,
                                             .deinit = deinit};
