#include "profile/images.h"

#ifdef HAVE_LIBDW
#include <backstair/libdw.h>
#endif

#include "arch/cpu.h"
#include "image/elf/elf.h"
#include "open.h"
#include "os/file.h"
#include "progress.h"

enum { MOST_KEEPERS = 1024 };

struct image {
    const char *name, *held_path;
    uint64_t file_key, base;
    bks_mapping code; /* with the path on this machine */
    bks_map frames;   /* by offset */
    /* While any target has the file open, the library keeps its indexes for the next. */
    bks_target *keeper;
};

static bks_status read_file(void *target, uint64_t address, void *buffer, size_t size) {
    return bks_target_read_file(*(bks_target **)target, address, buffer, size);
}

static const bks_cpu *cpu_of(const char *path) {
    bks_span bytes = {0};
    bks_elf elf;
    bool is_elf = bks_os_map_file(path, &bytes, NULL) == BKS_OK && bks_elf_peek(bytes, &elf);
    bks_os_unmap_file(bytes);
    return is_elf ? bks_cpu_for_elf(elf.header.machine) : NULL;
}

/* A process that maps nothing else. Leaves *target NULL if the file has changed. */
static void open_image(image *in, bks_target **target) {
    if (bks_os_file_key(in->code.path) != in->file_key && in->held_path)
        in->code.path = in->held_path;
    const bks_cpu *cpu =
        bks_os_file_key(in->code.path) == in->file_key ? cpu_of(in->code.path) : NULL;
    if (!cpu)
        return;
    const bks_accessors accessors = {.size = sizeof accessors,
                                     .arch = cpu->arch,
                                     .read = read_file,
                                     .files =
                                         &(bks_open_options){.size = sizeof(bks_open_options)}};
    const bks_process_map map = {.size = sizeof map, .mappings = &in->code, .mapping_count = 1};
    bks_error error;
    if (bks_target_create(&accessors, target, target, &error) != BKS_OK ||
        bks_target_set_mappings(*target, &map, &error) != BKS_OK)
        exit(cli_fail("%s", error.message));
}

image *images_find(images *all, const bks_module *module, const bks_mapping *code) {
    bks_scratch *pool = &all->t->pool;
    uint64_t file_key = bks_os_file_key(module->path);
    uint64_t key = file_key ^ bks_hash_bytes(module->build_id, module->build_id_size);
    image *found = bks_map_get(&all->by_file, key);
    if (found)
        return found;
    found = tally_take(all->t, sizeof *found);
    *found = (image){.name = cli_allocated(bks_scratch_string(pool, module->name)),
                     .held_path = all->hold_file ? all->hold_file(all->t, module->path) : NULL,
                     .file_key = file_key,
                     .base = module->base,
                     .code = *code};
    found->code.path = cli_allocated(bks_scratch_string(pool, module->path));
    found->code.build_id_size = module->build_id_size;
    found->code.build_id = (const uint8_t *)bks_scratch_text(pool, (const char *)module->build_id,
                                                             module->build_id_size);
    if (all->by_file.count < MOST_KEEPERS)
        open_image(found, &found->keeper);
    tally_put(&all->by_file, key, found);
    return found;
}

const location *images_frame(images *all, image *in, uint64_t offset) {
    location *f = bks_map_get(&in->frames, offset);
    if (!f) {
        f = tally_new_frame(all->t, FRAME_NATIVE, in->name, offset);
        tally_put(&in->frames, offset, f);
    }
    return f;
}

bks_symbolizer *images_create_symbolizer(const tally *t, bks_target *target) {
    const bks_open_options places = open_settings();
    bks_symbolizer_options settings = {.size = sizeof settings,
                                       .flags = t->has_lines ? 0U : BKS_SYMBOLS_NAMES_ONLY,
                                       .sysroot = places.sysroot,
                                       .search = places.search,
                                       .search_count = places.search_count,
                                       .progress = progress_report,
                                       .progress_context = (void *)t};
#ifdef HAVE_LIBDW
    settings.provider = bks_libdw_provider();
#endif
    bks_symbolizer *symbolizer;
    bks_error error;
    if (bks_symbolizer_create(target, &settings, &symbolizer, &error) != BKS_OK)
        exit(cli_fail("%s", error.message));
    return symbolizer;
}

static const bks_symbol *find_symbol(bks_symbolizer *symbolizer, uint64_t address) {
    const bks_symbol *symbol = NULL;
    (void)bks_symbolizer_find(symbolizer, address, &symbol);
    return cli_allocated((void *)symbol);
}

location *images_name_now(tally *t, bks_symbolizer *symbolizer, uint64_t address) {
    const bks_symbol *symbol = find_symbol(symbolizer, address);
    frame_kind kind = symbol->jit || !symbol->module ? FRAME_JIT : FRAME_NATIVE;
    location *f = tally_new_frame(t, kind, symbol->module, address - symbol->module_base);
    tally_name_frame(t, f, symbol);
    return f;
}

/* A process that runs on, or has ended, cannot always be read. The share of cut stacks tells it. */
static bool is_about_memory(const char *warning) {
    return strstr(warning, "JIT registry at") || strstr(warning, "GDB JIT") ||
           strstr(warning, "relocated stack map");
}

void images_close(tally *t, bks_target *target, bks_symbolizer *symbolizer) {
    const char *warning;
    for (size_t i = 0; target && (warning = bks_target_warning(target, i)); i++)
        if (!is_about_memory(warning))
            bks_warn(&t->warnings, "%s", warning);
    for (size_t i = 0; symbolizer && (warning = bks_symbolizer_warning(symbolizer, i)); i++)
        bks_warn(&t->warnings, "%s", warning);
    bks_symbolizer_destroy(symbolizer);
    bks_target_destroy(target);
}

static void name_frames(tally *t, image *in) {
    bks_target *target = NULL;
    bks_target_destroy(in->keeper);
    open_image(in, &target);
    if (!target)
        bks_warn(&t->warnings, "%s has changed meanwhile, so its frames have no names", in->name);
    bks_symbolizer *symbolizer = target ? images_create_symbolizer(t, target) : NULL;
    bks_writer sorted = {0};
    for (size_t i = 0; i < in->frames.capacity; i++)
        if (in->frames.entries[i].value)
            *(bks_map_entry *)cli_append(&sorted, sizeof(bks_map_entry)) = in->frames.entries[i];
    /* Neighbours share a function, and what the symbolizer has read for it. */
    bks_sort_by_start(&sorted, sizeof(bks_map_entry));
    BKS_FOR_EACH (bks_map_entry, entry, sorted)
        tally_name_frame(t, entry->value,
                         target ? find_symbol(symbolizer, in->base + entry->key)
                                : &(bks_symbol){0});
    bks_writer_deinit(&sorted);
    images_close(t, NULL, symbolizer);
    bks_target_destroy(target);
    bks_map_deinit(&in->frames, NULL);
}

void images_finish(images *all) {
    for (size_t i = 0, done = 0; i < all->by_file.capacity; i++) {
        if (!all->by_file.entries[i].value)
            continue;
        name_frames(all->t, all->by_file.entries[i].value);
        progress_report(NULL, "reading symbols", ++done, all->by_file.count);
    }
    bks_map_deinit(&all->by_file, NULL);
}
