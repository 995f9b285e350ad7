/* Committing an object that someone else has loaded. */
#include "base/sized.h"
#include "jit/jit.h"
#include "jit/object_handle.h"
#include "os/self.h"

/* An object on its way in. The arrays have an item for each run of code. */
typedef struct batch {
    bks_object_file file;
    size_t count;
    bks_object_part *parts;
    bks_description *descriptions;
    uint32_t *suppressed;
} batch;

static bool is_elf(const bks_object_file *file) { return file->elf.section_count != 0; }

static bks_status find_named(const bks_object_file *file, const char *name, size_t *index,
                             bks_error *error) {
    size_t count = 0;
    for (size_t i = 0; i < file->section_count; i++) {
        if (!strcmp(file->sections[i].name, name)) {
            *index = i;
            count++;
        }
    }
    if (count != 1)
        return bks_fail(error, BKS_ERROR_ARGUMENT, "the object has %zu sections named %.100s",
                        count, name);
    return BKS_OK;
}

static bks_status take_given_addresses(bks_object_file *file, const bks_object_options *options,
                                       bks_error *error) {
    for (size_t i = 0; i < options->section_count; i++) {
        const bks_object_section *given = &options->sections[i];
        size_t index = given->index;
        if (given->name)
            BKS_TRY(find_named(file, given->name, &index, error));
        if (index >= file->section_count)
            return bks_fail(error, BKS_ERROR_ARGUMENT, "the object has no section %zu", index);
        file->sections[index].address = given->address;
    }
    return BKS_OK;
}

/* A weak symbol would not do: the loader may know another object's. */
static void ask_for_addresses(bks_object_file *file) {
    BKS_FOR_EACH (const bks_file_symbol, symbol, file->symbols) {
        bks_file_section *home = symbol->section;
        if (!home || !home->is_code || home->address || !symbol->is_unique)
            continue;
        uint64_t address = file->find_symbol(file->context, symbol->name);
        home->address = address > symbol->offset ? address - symbol->offset : 0;
    }
}

bks_status bks_object_open(const bks_object_options *options, bks_object_options *ours,
                           bks_object_file *file, bks_error *error) {
    BKS_TRY(BKS_IMPORT(bks_object_options, suppress, ours, options, error));
    if (!ours->data || (ours->section_count && !ours->sections))
        return bks_fail(error, BKS_ERROR_ARGUMENT, "the object's data or sections are NULL");
    BKS_TRY(bks_object_file_open(file, (bks_span){ours->data, ours->data_size}, error));
    if (file->cpu->arch != BKS_HOST_ARCH)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "the object is for %s, and this is %s",
                        file->cpu->name, BKS_HOST_CPU.name);
    if (is_elf(file) && file->elf.header.type != BKS_ET_REL)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "the ELF file is not a relocatable object");
    file->find_symbol = ours->find_symbol;
    file->context = ours->context;
    file->image_base = ours->image_base;
    if (ours->name)
        file->name = ours->name;
    return BKS_OK;
}

static bks_status read_object(bks_object_file *file, const bks_object_options *options,
                              bks_error *error) {
    BKS_TRY(take_given_addresses(file, options, error));
    if (file->find_symbol)
        ask_for_addresses(file);
    for (size_t i = 0; i < file->section_count; i++)
        if (file->sections[i].is_code && !file->sections[i].address)
            return bks_fail(error, BKS_ERROR_ARGUMENT, "section %zu (%.100s) has no address", i,
                            file->sections[i].name);
    BKS_TRY(bks_object_file_place(file, error));
    BKS_TRY(bks_object_file_read_source(file, error));
    return bks_object_file_read_tables(file, error);
}

/* The flags of the JIT's publishers whose readers have yet to hear of the object. */
static uint32_t publishers_to_tell(const bks_jit *jit, const bks_object_file *file) {
    const bks_writer *lists[] = {&file->fdes, &file->win64_entries, &file->runs};
    uint64_t address = 0;
    for (size_t i = 0; i < BKS_COUNT(lists) && !address; i++)
        (void)bks_span_copy(bks_writer_span(lists[i]), 0, &address, sizeof address);
    uint32_t flags = 0;
    for (size_t i = 0; i < jit->publisher_count && address; i++) {
        const bks_publisher *publisher = jit->publishers[i].calls;
        if (!publisher->is_known || !publisher->is_known(address))
            flags |= publisher->flag;
    }
    return flags;
}

/* An ELF file tells a debugger of all its code, and so goes with one region. Without DWARF it would
 * tell nothing more than the regions do, and without the address of its .eh_frame less. */
static void add_files(batch *b) {
    bks_object_file *file = &b->file;
    const bks_file_section *frames = bks_object_file_find(file, ".eh_frame");
    bool shows_elf =
        is_elf(file) && file->source.lines.size && (!frames || bks_file_section_is_placed(frames));
    bool has_only_dwarf = bks_coff_has_only_dwarf(&file->coff);
    bool has_codeview = !is_elf(file) && !has_only_dwarf && bks_object_file_find(file, ".debug$S");
    for (size_t i = 0; i < b->count; i++) {
        const uint8_t *bytes = NULL;
        /* One region is enough for the commit to say that CodeView is missing. */
        if (has_codeview || (has_only_dwarf && i == 0))
            bytes = bks_object_file_coff_for(file, BKS_ITEMS(file->runs, bks_code_run)[i]);
        else if (shows_elf && i == 0)
            bytes = file->file.data;
        else if (shows_elf)
            b->suppressed[i] |= BKS_PUBLISH_GDB;
        b->descriptions[i].object = (bks_bytes){bytes, bytes ? file->file.size : 0, 0};
    }
}

/* As gcc and LLVM name the blocks that they move out of a function. */
static bool is_split_off(const char *name) {
    const char *suffix = name ? strrchr(name, '.') : NULL;
    return suffix &&
           (!strcmp(suffix, ".cold") || !strcmp(suffix, ".eh") || strstr(name, ".__part."));
}

/* Such a block runs in its function's frame, which another region's code does not show. */
static bool can_derive(const batch *b, const bks_description *description) {
    for (size_t i = 0; i < description->function_count && b->count > 1; i++)
        if (is_split_off(description->functions[i].name))
            return false;
    return is_elf(&b->file) || BKS_HOST_IS_WINDOWS;
}

static bks_status describe(const bks_jit *jit, batch *b, const bks_object_options *options,
                           bks_error *error) {
    uint32_t to_tell = publishers_to_tell(jit, &b->file) & ~options->suppress;
    if (b->file.unresolved && (to_tell & BKS_PUBLISH_UNWINDER))
        return bks_fail(error, BKS_ERROR_NOT_FOUND,
                        "exceptions need the address of %.200s, which .eh_frame refers to",
                        b->file.unresolved);
    size_t count = BKS_ITEM_COUNT(b->file.runs, bks_code_run);
    b->parts = calloc(count + 1, sizeof *b->parts);
    b->descriptions = calloc(count + 1, sizeof *b->descriptions);
    b->suppressed = calloc(count + 1, sizeof *b->suppressed);
    if (!b->parts || !b->descriptions || !b->suppressed)
        return bks_fail_no_memory(error);
    b->count = count;
    for (size_t i = 0; i < count; i++) {
        const bks_code_run run = BKS_ITEMS(b->file.runs, bks_code_run)[i];
        BKS_TRY(bks_object_file_describe(&b->file, run, &b->parts[i], error));
        b->descriptions[i] = b->parts[i].description;
        b->descriptions[i].flags =
            options->flags | (can_derive(b, &b->descriptions[i]) ? BKS_REGION_DERIVE_FRAMES : 0);
        b->suppressed[i] = ~to_tell;
    }
    add_files(b);
    return b->file.scratch.failed ? bks_fail_no_memory(error) : BKS_OK;
}

static bks_status commit(bks_object *made, batch *b, bks_error *error) {
    BKS_FOR_EACH (const bks_code_run, run, b->file.runs) {
        BKS_TRY(bks_jit_adopt(made->jit, bks_pointer(run->start), run->end - run->start,
                              &made->regions[made->count], error));
        /* This is where missing tables are derived from. */
        uint8_t *copy = bks_object_file_code(&b->file, *run);
        if (copy)
            made->regions[made->count].code.write = copy;
        made->count++;
    }
    if (b->file.scratch.failed)
        return bks_fail_no_memory(error);
    return bks_jit_commit_some(made->jit, made->regions, b->descriptions, b->suppressed,
                               made->count, error);
}

static bks_status make_object(bks_jit *jit, batch *b, const bks_object_options *options,
                              bks_object **object, bks_error *error) {
    bks_object_options ours;
    BKS_TRY(bks_object_open(options, &ours, &b->file, error));
    BKS_TRY(read_object(&b->file, &ours, error));
    BKS_TRY(describe(jit, b, &ours, error));
    bks_object *made = calloc(1, sizeof *made + b->count * sizeof *made->regions);
    if (!made)
        return bks_fail_no_memory(error);
    made->jit = jit;
    bks_status status = commit(made, b, error);
    if (status == BKS_OK)
        *object = made;
    else
        bks_object_destroy(made);
    return status;
}

bks_status bks_object_commit(bks_jit *jit, const bks_object_options *options, bks_object **object,
                             bks_error *error) {
    batch b = {0};
    bks_status status = make_object(jit, &b, options, object, error);
    for (size_t i = 0; i < b.count; i++)
        bks_object_part_deinit(&b.parts[i]);
    free(b.parts);
    free(b.descriptions);
    free(b.suppressed);
    bks_object_file_deinit(&b.file);
    return status;
}

void bks_object_destroy(bks_object *object) {
    if (!object)
        return;
    (void)bks_jit_retire(object->jit, object->regions, object->count, NULL);
    free(object->exports);
    free(object);
}
