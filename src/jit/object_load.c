/* Loading an object into the arena. */
#include "jit/jit.h"
#include "jit/object_handle.h"
#include "object/link.h"
#include "os/self.h"

typedef struct exported {
    const char *name;
    uint64_t address;
} exported;

/* In order of name. The names follow. */
typedef struct bks_object_exports {
    size_t count;
    exported all[];
} exports;

static int by_name(const void *a, const void *b) {
    return strcmp(((const exported *)a)->name, ((const exported *)b)->name);
}

static bool is_exported(const bks_file_symbol *symbol) {
    return symbol->is_global && (symbol->section ? bks_file_section_is_placed(symbol->section)
                                                 : symbol->origin == BKS_SYMBOL_COMMON);
}

static bks_status list_exports(const bks_object_file *file, bks_object *made, bks_error *error) {
    size_t count = 0;
    size_t text_size = 0;
    BKS_FOR_EACH (const bks_file_symbol, symbol, file->symbols) {
        if (!is_exported(symbol))
            continue;
        count++;
        text_size += strlen(symbol->name) + 1;
        if (text_size > bks_coff_name_budget(&file->coff))
            return bks_fail(error, BKS_ERROR_LIMIT,
                            "the object's symbols have names that are far larger than the file");
    }
    exports *list = malloc(sizeof *list + count * sizeof *list->all + text_size);
    if (!list)
        return bks_fail_no_memory(error);
    made->exports = list;
    list->count = 0;
    char *text = (char *)(list->all + count);
    BKS_FOR_EACH (const bks_file_symbol, symbol, file->symbols) {
        if (!is_exported(symbol))
            continue;
        size_t size = strlen(symbol->name) + 1;
        memcpy(text, symbol->name, size);
        list->all[list->count++] = (exported){text, bks_file_symbol_address(symbol)};
        text += size;
    }
    qsort(list->all, count, sizeof *list->all, by_name);
    return BKS_OK;
}

static bks_status load(bks_link *link, const bks_object_options *options, bks_object *made,
                       bks_error *error) {
    bks_object_options ours;
    BKS_TRY(bks_object_open(options, &ours, &link->file, error));
    if (ours.section_count || ours.image_base)
        return bks_fail(error, BKS_ERROR_ARGUMENT,
                        "bks_object_load() chooses the addresses, so `sections` and `image_base` "
                        "are for bks_object_commit() alone");
    BKS_TRY(bks_link_plan(link, error));
    BKS_TRY(bks_jit_reserve(made->jit, &link->layout, made->regions, error));
    made->count = 1;
    BKS_TRY(bks_link_write(link, made->regions, error));
    BKS_TRY(list_exports(&link->file, made, error));
    link->part.description.flags =
        ours.flags | (BKS_HOST_IS_WINDOWS ? BKS_REGION_DERIVE_FRAMES : 0);
    return bks_jit_commit_some(made->jit, made->regions, &link->part.description, &ours.suppress, 1,
                               error);
}

bks_status bks_object_load(bks_jit *jit, const bks_object_options *options, bks_object **object,
                           bks_error *error) {
    bks_object *made = calloc(1, sizeof *made + sizeof *made->regions);
    if (!made)
        return bks_fail_no_memory(error);
    made->jit = jit;
    bks_link link = {0};
    bks_status status = load(&link, options, made, error);
    bks_link_deinit(&link);
    if (status == BKS_OK)
        *object = made;
    else
        bks_object_destroy(made);
    return status;
}

uint64_t bks_object_find_symbol(const bks_object *object, const char *name) {
    const exports *list = object->exports;
    if (!list)
        return 0;
    const exported *found =
        bsearch(&(exported){name, 0}, list->all, list->count, sizeof *list->all, by_name);
    return found ? found->address : 0;
}
