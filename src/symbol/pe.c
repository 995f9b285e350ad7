/* Names and lines of Windows code: from a PDB, a JIT's COFF object, or the image itself. */
#include <stdlib.h>

#include "image/pdb/builder.h"
#include "image/pdb/pdb.h"
#include "os/file.h"
#include "os/search.h"
#include "space/target.h"
#include "symbol/pe_names.h"
#include "symbol/sources.h"

enum { PAGE = 4096, LONGEST_NAME = 1024, LARGEST_COPY = 1 << 29 };

typedef struct source {
    uint64_t base;
    bks_span image_file, pdb_file; /* mapped */
    uint8_t *image_copy;
    bks_writer pdb_copy;
    bks_pe_names names;
    bks_pdb *pdb;
    bks_writer text;
    char label[LONGEST_NAME]; /* of the PDB, for warnings */
} source;

static void warn_of_shortage(bks_symbol_sink *sink) {
    bks_sink_warn(sink, "out of memory; some names and lines are left out");
}

static void *allocate(bks_symbol_sink *sink, size_t size) {
    void *memory = calloc(1, size);
    if (!memory)
        warn_of_shortage(sink);
    return memory;
}

static void close_source(void *state) {
    source *self = state;
    bks_pdb_close(self->pdb);
    bks_pe_names_deinit(&self->names);
    bks_os_unmap_file(self->image_file);
    bks_os_unmap_file(self->pdb_file);
    bks_writer_deinit(&self->pdb_copy);
    bks_writer_deinit(&self->text);
    free(self->image_copy);
    free(self);
}

/* An object's CodeView is of use only once it is linked, and the PDB writer is that linker. */
static void link_object(bks_symbol_sink *sink, source *self, const bks_module *module,
                        bks_span object) {
    const bks_pdb_plan plan = {
        .module_name = "",
        .sections = {{".text", PAGE, (uint32_t)(module->end - module->start), BKS_SCN_CODE}},
        .section_count = 1};
    self->base = module->start - PAGE;
    (void)snprintf(self->label, sizeof self->label, "the JIT region at 0x%" PRIx64, module->start);
    bks_pdb_builder builder = {.plan = &plan};
    bks_error error;
    bks_status status = bks_pdb_add_object(&builder, object, &error);
    if (status == BKS_OK || status == BKS_ERROR_NOT_FOUND)
        status = bks_pdb_finish(&builder, &self->pdb_copy, &error);
    if (status == BKS_OK)
        status = bks_pdb_open(bks_writer_span(&self->pdb_copy), &self->pdb, &error);
    if (status != BKS_OK)
        bks_sink_warn(sink, "%s: %s", self->label, error.message);
    bks_pdb_builder_deinit(&builder);
}

static bool map_image(bks_symbol_sink *sink, source *self, const bks_module *module) {
    bks_pe pe;
    if (!module->path || !bks_sink_map_file(sink, module->path, &self->image_file) ||
        bks_pe_parse(self->image_file, BKS_PE_FILE, &pe, NULL) != BKS_OK)
        return false;
    if (module->build_id_size == BKS_PE_ID_SIZE && !bks_pe_has_id(&pe, module->build_id)) {
        bks_sink_warn(sink, "%s is not the image that was loaded; it is not used", module->path);
        return false;
    }
    self->names.pe = pe;
    return true;
}

/* How much of an image is worth copying. A small dump has only its headers, whatever its size. */
static size_t readable_extent(bks_target *target, const bks_module *module) {
    enum { WIDEST_GAP = 16 << 20 };
    size_t size = bks_align_down(bks_min(module->end - module->base, LARGEST_COPY), PAGE);
    size_t extent = 0;
    uint8_t last;
    for (size_t end = PAGE; end <= size && end - extent <= WIDEST_GAP; end += PAGE)
        if (bks_target_read(target, module->base + end - 1, &last, 1) == BKS_OK)
            extent = end;
    return extent;
}

/* A full dump has the image as it was loaded. Pages that cannot be read stay zero. */
static void copy_image(bks_symbol_sink *sink, source *self, const bks_module *module) {
    uint8_t first[PAGE];
    if (bks_target_read(bks_sink_target(sink), module->base, first, PAGE) != BKS_OK ||
        !bks_is_pe((bks_span){first, PAGE}))
        return;
    size_t size = readable_extent(bks_sink_target(sink), module);
    if (!size || !(self->image_copy = allocate(sink, size)))
        return;
    for (size_t at = 0; at < size; at += PAGE)
        (void)bks_target_read(bks_sink_target(sink), module->base + at, self->image_copy + at,
                              PAGE);
    bks_pe pe;
    if (bks_pe_parse((bks_span){self->image_copy, size}, BKS_PE_LOADED, &pe, NULL) == BKS_OK)
        self->names.pe = pe;
}

typedef struct pdb_search {
    bks_wanted_file in_store; /* first, so that its `check` finds the rest */
    bks_symbol_sink *sink;
    source *self;
    bks_pe_codeview wanted;
    bks_error refusal; /* of the first file that was there but would not do */
} pdb_search;

/* Close *pdb after a failure too. */
static bks_status open_if_right(const pdb_search *search, bks_span file, bks_pdb **pdb,
                                bks_error *error) {
    BKS_TRY(bks_pdb_open(file, pdb, error));
    if (!bks_pdb_matches(*pdb, search->wanted.id, search->wanted.age))
        return bks_fail(error, BKS_ERROR_MISMATCH, "its GUID or age differs from the image's");
    return BKS_OK;
}

static bool try_pdb(void *context, const char *path) {
    pdb_search *search = context;
    bks_span file;
    bks_pdb *pdb = NULL;
    bks_error error;
    if (!bks_sink_map_file(search->sink, path, &file))
        return false;
    bks_status status = open_if_right(search, file, &pdb, &error);
    if (status == BKS_OK) {
        search->self->pdb = pdb;
        search->self->pdb_file = file;
        (void)snprintf(search->self->label, sizeof search->self->label, "%s", path);
        return true;
    }
    if (search->refusal.status == BKS_OK)
        bks_error_set(&search->refusal, status, "%s is not used: %s", path, error.message);
    bks_pdb_close(pdb);
    bks_os_unmap_file(file);
    return false;
}

static bks_status check_fetched(const bks_wanted_file *wanted, const char *path, bks_error *error) {
    bks_span file;
    bks_pdb *pdb = NULL;
    BKS_TRY(bks_os_map_file(path, &file, error));
    bks_status status = open_if_right((const pdb_search *)wanted, file, &pdb, error);
    bks_pdb_close(pdb);
    bks_os_unmap_file(file);
    return status;
}

/* A symbol store's key is the GUID as it is printed, which reverses its first three fields. */
static void write_key(const bks_pe_codeview *wanted, char *key, size_t size) {
    static const uint8_t order[] = {3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15};
    for (size_t i = 0; i < sizeof order; i++)
        (void)snprintf(key + 2 * i, size - 2 * i, "%02X", wanted->id[order[i]]);
    (void)snprintf(key + 2 * sizeof order, size - 2 * sizeof order, "%" PRIX32, wanted->age);
}

static bool seek_pdb(const bks_module *module, pdb_search *search) {
    const bks_symbolizer_options *options = search->sink->options;
    const bks_search_places places = {options->search, options->search_count, search->in_store.key,
                                      module->path, options->sysroot};
    if (bks_search(&places, search->wanted.path, try_pdb, search))
        return true;
    BKS_EACH_LAYER (layer, bks_sink_target(search->sink)) {
        const char *fetched = bks_locator_fetch(&layer->space.locator, &search->in_store);
        if (fetched && try_pdb(search, fetched))
            return true;
    }
    return false;
}

/* A dump may know the signature of an image that is missing, and with it the PDB's path. */
static bool codeview_from_dump(bks_target *target, const bks_module *module,
                               char guess[LONGEST_NAME], bks_pe_codeview *codeview) {
    if (module->build_id_size != BKS_PE_ID_SIZE)
        return false;
    const bks_mapping *mapping = bks_space_mapping_at(target, module->start);
    *codeview = (bks_pe_codeview){.id = module->build_id};
    memcpy(&codeview->age, module->build_id + BKS_PE_GUID_SIZE, sizeof codeview->age);
    if (mapping)
        codeview->path =
            bks_span_string((bks_span){mapping->build_id, mapping->build_id_size}, BKS_PE_ID_SIZE);
    const char *dot = module->name ? strrchr(module->name, '.') : NULL;
    if (!codeview->path && dot) {
        (void)snprintf(guess, LONGEST_NAME, "%.*s.pdb", (int)(dot - module->name), module->name);
        codeview->path = guess;
    }
    return codeview->path != NULL;
}

static void open_pdb(bks_symbol_sink *sink, source *self, const bks_module *module) {
    pdb_search search = {.sink = sink, .self = self};
    char guess[LONGEST_NAME];
    if (!(self->names.pe.header.magic && bks_pe_find_codeview(&self->names.pe, &search.wanted)) &&
        !codeview_from_dump(bks_sink_target(sink), module, guess, &search.wanted))
        return;
    char key[2 * BKS_PE_ID_SIZE + 1];
    const char *name = bks_windows_basename(search.wanted.path);
    write_key(&search.wanted, key, sizeof key);
    search.in_store = (bks_wanted_file){name, key, check_fetched};
    /* GNU ld writes a signature without a name, as a build ID. */
    if (!*name || seek_pdb(module, &search))
        return;
    if (search.refusal.status != BKS_OK)
        bks_sink_warn(sink, "%s; " BKS_IN_STORE, search.refusal.message, name, key, name);
    else if (!bks_sink_target(sink)->is_self)
        bks_sink_warn(sink, "cannot find %s; " BKS_IN_STORE, name, name, key, name);
}

static void *open_source(bks_symbol_sink *sink, const bks_module *module) {
    bks_span object = bks_section_span(&module->sections[BKS_SECTION_OBJECT]);
    bool is_image = bks_sink_target(sink)->accessors.windows && module->start == module->base &&
                    !module->sections[BKS_SECTION_REGION].size;
    source *self = is_image || bks_is_coff(object) ? allocate(sink, sizeof *self) : NULL;
    if (!self)
        return NULL;
    self->base = module->base;
    if (bks_is_coff(object)) {
        link_object(sink, self, module, object);
        return self;
    }
    if (!map_image(sink, self, module))
        copy_image(sink, self, module);
    open_pdb(sink, self, module);
    return self;
}

static const char *display_name(bks_symbol_sink *sink, source *self, const char *scope,
                                const char *name) {
    self->text.size = 0;
    if (name && scope) {
        bks_write_bytes(&self->text, scope, strlen(scope));
        bks_write_bytes(&self->text, "::", 2);
        bks_write_string(&self->text, name);
    } else if (!name || (sink->options->flags & BKS_SYMBOLS_MANGLED) ||
               (!bks_undecorate(name, &self->text) && !self->text.failed)) {
        return name;
    }
    if (self->text.failed)
        warn_of_shortage(sink);
    return self->text.failed ? name : (const char *)self->text.data;
}

/* A stripped PDB lacks static functions, so the nearest public may be another function's. */
static bool confirm_public(source *self, uint32_t rva, const bks_pdb_frame **frames,
                           size_t *count) {
    uint32_t lowest;
    if (!bks_pe_function_start(&self->names.pe, rva, &lowest))
        return (*frames)->start >= lowest;
    return bks_pdb_find(self->pdb, lowest, frames, count, NULL) == BKS_OK && (*frames)->is_public &&
           (*frames)->start == lowest;
}

static bool ask_pdb(bks_symbol_sink *sink, source *self, uint32_t rva) {
    const bks_pdb_frame *frames;
    size_t count;
    bks_error error;
    bks_status status = bks_pdb_find(self->pdb, rva, &frames, &count, &error);
    if (status != BKS_OK && status != BKS_ERROR_NOT_FOUND)
        bks_sink_warn(sink, "%s: %s", self->label, error.message);
    if (status != BKS_OK || (frames->is_public && !confirm_public(self, rva, &frames, &count)))
        return false;
    for (const bks_pdb_frame *frame = frames; frame < frames + count; frame++)
        sink->add_frame(sink, display_name(sink, self, frame->scope, frame->name),
                        frame->is_inlined || !frame->start ? 0 : self->base + frame->start,
                        frame->file, frame->line);
    return true;
}

static void find(bks_symbol_sink *sink, void *state, uint64_t address) {
    source *self = state;
    uint32_t rva = (uint32_t)(address - self->base);
    uint32_t start;
    if (self->pdb && ask_pdb(sink, self, rva))
        return;
    const char *name = bks_pe_names_find(&self->names, rva, &start);
    if (self->names.texts.failed)
        warn_of_shortage(sink);
    if (name)
        sink->add_frame(sink, display_name(sink, self, NULL, name), self->base + start, NULL, 0);
}

const bks_symbol_provider bks_pe_symbols = {
    .size = sizeof bks_pe_symbols, .open = open_source, .find = find, .close = close_source};
