/* Asks the sources about an address, and merges what they say. */
#include <errno.h>
#include <stdlib.h>

#include "format/go/table.h"
#include "locate/own_file.h"
#include "os/file.h"
#include "os/self.h"
#include "space/target.h"
#include "symbol/own_objects.h"
#include "symbol/region_names.h"
#include "symbol/symbolizer.h"

enum { MAX_INLINE_DEPTH = 1024 };

typedef struct answer {
    uint64_t module_key;
    const bks_symbol *symbol;
} answer;

typedef struct query {
    bks_symbolizer *symbolizer;
    bks_module *module; /* all zeros if there is none */
    bool is_own_image;  /* this process's ELF loader gave it, so its path is not proven yet */
    uint64_t file_key;  /* of the file that the target found for it, or 0 */
    uint64_t module_key;
    uint64_t address;
    bool wants_lines;
    bks_frame_list lines; /* the best frames so far */
    const char *function; /* the best name for the outermost */
    uint64_t start;
} query;

/* `text` may be NULL, and need not end within `length` bytes. */
static const char *keep_name(bks_symbolizer *symbolizer, const char *text, size_t length) {
    length = text ? strnlen(text, bks_min(length, BKS_LONGEST_NAME + 1)) : 0;
    if (length > BKS_LONGEST_NAME)
        bks_sink_warn(&symbolizer->sink, "names are cut at the limit of %d bytes",
                      BKS_LONGEST_NAME);
    return length ? bks_scratch_text(&symbolizer->pool, text, bks_min(length, BKS_LONGEST_NAME))
                  : NULL;
}

void bks_sink_add_frame(bks_symbol_sink *sink, const char *function, uint64_t start,
                        const char *file, uint32_t line) {
    bks_symbolizer *symbolizer = (bks_symbolizer *)sink;
    bks_frame_list *list = &symbolizer->frames;
    bks_scratch *pool = &symbolizer->pool;
    /* Past the limit each frame replaces the last, so that the outermost survives. */
    bool is_full = list->count == MAX_INLINE_DEPTH;
    bks_symbol *frame = is_full ? list->outer : bks_scratch_take(pool, sizeof *frame);
    if (!frame)
        return;
    *frame = (bks_symbol){.start = start, .line = line};
    frame->function = keep_name(symbolizer, function, SIZE_MAX);
    frame->file = keep_name(symbolizer, file, SIZE_MAX);
    if (is_full) {
        bks_sink_warn(sink, "inlined calls past the limit of %d at one address are left out",
                      MAX_INLINE_DEPTH - 1);
        return;
    }
    if (list->count++)
        list->outer->outer = frame;
    else
        list->inner = frame;
    list->outer = frame;
}

static bks_frame_list take_frames(bks_symbolizer *symbolizer) {
    bks_frame_list list = symbolizer->frames;
    symbolizer->frames = (bks_frame_list){0};
    return list;
}

static void merge_frames(query *q) {
    bks_frame_list list = take_frames(q->symbolizer);
    if (!list.outer)
        return;
    if (!q->function && list.outer->function) {
        q->function = list.outer->function;
        q->start = list.outer->start;
    }
    if (q->wants_lines && (list.count > 1 || list.inner->line)) {
        q->lines = list;
        q->wants_lines = false;
    }
}

static bool lends_bytes(const bks_module *module) {
    return module->sections[BKS_SECTION_OBJECT].size || module->sections[BKS_SECTION_REGION].size;
}

/* Tells apart the modules that have held an address in turn. A region's header has its ID. */
static uint64_t key_of(const bks_module *module) {
    const bks_section *record = &module->sections[BKS_SECTION_REGION];
    bool has_header = record->data && record->size >= sizeof(bks_registry_region);
    uint64_t parts[] = {module->start,
                        module->end,
                        module->base,
                        bks_address(module->sections[BKS_SECTION_OBJECT].data),
                        module->name ? bks_hash_bytes(module->name, strlen(module->name)) : 0,
                        module->build_id ? bks_hash_bytes(module->build_id, module->build_id_size)
                                         : 0,
                        has_header ? bks_hash_bytes(record->data, sizeof(bks_registry_region)) : 0};
    return bks_hash_bytes(parts, sizeof parts);
}

void bks_module_state_destroy(void *state) {
    bks_module_state *module = state;
    bks_elf_names_deinit(&module->names);
    if (module->pe.state)
        module->pe.provider->close(module->pe.state);
    if (module->user.state)
        module->user.provider->close(module->user.state);
    bks_os_unmap_file(module->file);
    free(module);
}

/* A file may be loaded many times, or be named by every module of a forged dump. It is read once.
 */
static uint64_t key_of_contents(const bks_module *module) {
    if (lends_bytes(module) || !module->build_id_size)
        return key_of(module);
    uint64_t parts[] = {bks_hash_bytes(module->build_id, module->build_id_size),
                        module->path ? bks_hash_bytes(module->path, strlen(module->path)) : 0};
    return bks_hash_bytes(parts, sizeof parts);
}

/* A load keeps the state that it first got, whatever then becomes of its file. */
static bks_module_state *state_of_own_image(query *q) {
    bks_symbolizer *symbolizer = q->symbolizer;
    bks_module_state *state = bks_map_get(&symbolizer->loads, q->module_key);
    if (state)
        return state;
    uint64_t file_key;
    bks_status status = bks_own_file_prove(q->module, &file_key);
    if (status == BKS_ERROR_MISMATCH)
        bks_sink_warn(&symbolizer->sink,
                      "%s is not the file that was loaded; its names are not used",
                      q->module->name);
    else if (status == BKS_ERROR_SYSTEM)
        bks_sink_warn(&symbolizer->sink, "%s cannot be read, for lack of descriptors or memory",
                      q->module->name);
    state = bks_map_get_or_add(&symbolizer->files, status == BKS_OK ? file_key : q->module_key,
                               sizeof *state);
    return state && bks_map_put(&symbolizer->loads, q->module_key, state) ? state : NULL;
}

static bks_module_state *state_of(query *q) {
    bks_symbolizer *symbolizer = q->symbolizer;
    if (q->is_own_image)
        return state_of_own_image(q);
    /* After a reload, another file may have the same path, place and build ID. */
    return bks_map_get_or_add(lends_bytes(q->module) ? &symbolizer->objects : &symbolizer->files,
                              key_of_contents(q->module) ^ q->file_key, sizeof(bks_module_state));
}

static void open_provider(query *q, bks_module_state *state, bks_provider_state *slot,
                          const bks_symbol_provider *provider) {
    if (slot->provider || !provider->open)
        return;
    q->symbolizer->opening = state;
    *slot = (bks_provider_state){provider, provider->open(&q->symbolizer->sink, q->module),
                                 q->module->base};
    q->symbolizer->opening = NULL;
}

static void ask_provider(query *q, const bks_provider_state *slot) {
    if (!slot->state)
        return;
    uint64_t shift = q->module->base - slot->base;
    slot->provider->find(&q->symbolizer->sink, slot->state, q->address - shift);
    bks_symbol *outer = q->symbolizer->frames.outer;
    if (outer && outer->start)
        outer->start += shift;
    merge_frames(q);
}

static void read_own_symbols(query *q, bks_module_state *state) {
    const bks_module *module = q->module;
    bks_span bytes = bks_section_span(&module->sections[BKS_SECTION_OBJECT]);
    bks_elf elf;
    state->has_read_file = true;
    if (!bytes.size && module->path &&
        bks_sink_map_file(&q->symbolizer->sink, module->path, &state->file))
        bytes = state->file;
    if (bks_elf_parse(bytes, &elf, NULL) != BKS_OK)
        return;
    if (!state->file.size || bks_elf_matches(&elf, module))
        bks_elf_names_add(&state->names, &elf);
    else
        bks_sink_warn(&q->symbolizer->sink,
                      "%s is not the file that was loaded (its build ID differs); its names are "
                      "not used",
                      module->path);
}

/* A symbol table knows a function by its exported name, where DWARF may give an internal alias. But
 * "parse.isra.0" goes by DWARF's "parse" if that can mean no other address. */
static bks_status ask_symbol_tables(query *q, bks_module_state *state) {
    if (!state->has_read_file)
        read_own_symbols(q, state);
    bks_elf_name name;
    bks_status status = bks_elf_names_find(&state->names, q->address - q->module->base, &name);
    /* These are not indexed, since the state may outlive the image's memory. */
    if (status == BKS_ERROR_NOT_FOUND && !state->file.size && q->is_own_image &&
        bks_elf_names_scan_loaded(q->module, q->address - q->module->base, &name))
        status = BKS_OK;
    if (status != BKS_OK)
        return status == BKS_ERROR_NOT_FOUND ? BKS_OK : status;
    uint64_t start = name.start + q->module->base;
    if (!q->function || q->start != start || !bks_elf_names_is_sole_clone(&state->names, &name))
        q->function = keep_name(q->symbolizer, name.text, name.length);
    q->start = start;
    return BKS_OK;
}

static void add_go_frame(void *sink, const char *function, uint64_t start, const char *file,
                         uint32_t line) {
    bks_sink_add_frame(sink, function, start, file, line);
}

/* Go's table has all that its DWARF has, and is far quicker to read. */
static bool ask_go_table(query *q) {
    const bks_module_detail *detail = bks_detail_of(q->module);
    if (!detail || !detail->go)
        return false;
    bks_go_each_frame(detail->go, q->address, add_go_frame, &q->symbolizer->sink);
    merge_frames(q);
    return q->function && !q->wants_lines;
}

static bks_status ask_module(query *q) {
    bks_symbolizer *symbolizer = q->symbolizer;
    if (ask_go_table(q))
        return BKS_OK;
    bks_region_names_find(&symbolizer->sink, q->module, q->address);
    merge_frames(q);
    bool has_file = q->module->path || q->module->sections[BKS_SECTION_OBJECT].size;
    /* A record may hold only flat lines, where the object beside it knows the inlined calls. */
    q->wants_lines |= has_file && q->lines.count == 1;
    if (q->function && !(q->wants_lines && has_file))
        return BKS_OK;
    bks_module_state *state = state_of(q);
    if (!state)
        return BKS_ERROR_NO_MEMORY;
    open_provider(q, state, &state->pe, &bks_pe_symbols);
    ask_provider(q, &state->pe);
    bool is_named = q->function != NULL;
    if (!is_named || q->wants_lines)
        open_provider(q, state, &state->user, &symbolizer->provider);
    if (q->wants_lines)
        ask_provider(q, &state->user);
    return is_named ? BKS_OK : ask_symbol_tables(q, state);
}

static void ask_target(query *q) {
    const char *name = NULL;
    uint64_t start = 0;
    bks_status status = bks_target_find_symbol(q->symbolizer->target, q->address, &name, &start);
    q->symbolizer->pool.failed |= status == BKS_ERROR_NO_MEMORY;
    if (status == BKS_OK) {
        q->function = keep_name(q->symbolizer, name, SIZE_MAX);
        q->start = start;
    }
}

static const char *demangled(bks_symbolizer *symbolizer, const char *name) {
    if (!name || !symbolizer->provider.demangle || symbolizer->options.flags & BKS_SYMBOLS_MANGLED)
        return name;
    if (symbolizer->last_mangled && !strcmp(name, symbolizer->last_mangled))
        return symbolizer->last_demangled;
    errno = 0;
    char *text = symbolizer->provider.demangle(name);
    if (!text && errno == ENOMEM)
        bks_sink_warn(&symbolizer->sink, "out of memory; some names stay mangled");
    if (!text)
        return name;
    symbolizer->last_demangled = bks_scratch_string(&symbolizer->pool, text);
    symbolizer->last_mangled = symbolizer->last_demangled ? name : NULL;
    if (symbolizer->provider.free_text)
        symbolizer->provider.free_text(text);
    else
        free(text);
    return symbolizer->last_demangled;
}

static const bks_symbol *resolve(query *q) {
    bks_symbolizer *symbolizer = q->symbolizer;
    const bks_module *module = q->module;
    q->wants_lines = !(symbolizer->options.flags & BKS_SYMBOLS_NAMES_ONLY);
    if (module->end && ask_module(q) != BKS_OK)
        return NULL;
    if (!q->function)
        ask_target(q);
    if (!q->lines.count) {
        bks_sink_add_frame(&symbolizer->sink, NULL, 0, NULL, 0);
        q->lines = take_frames(symbolizer);
        if (!q->lines.count)
            return NULL;
    }
    q->lines.outer->function = q->function;
    q->lines.outer->start = q->start <= q->address ? q->start : 0;
    const char *module_name = bks_scratch_string(&symbolizer->pool, module->name);
    for (bks_symbol *frame = q->lines.inner; frame; frame = (bks_symbol *)frame->outer) {
        frame->function = demangled(symbolizer, frame->function);
        frame->module = module_name;
        frame->module_base = module->base;
        frame->jit = module->flags & BKS_MODULE_JIT;
    }
    return q->lines.inner;
}

/* Returns false if memory runs out. */
static bool take_origin(query *q, const bks_origin *origin) {
    const bks_module *module = q->module;
    bool is_own = bks_origin_is_self(q->symbolizer->target, origin);
    q->is_own_image = !BKS_HOST_IS_WINDOWS && !(module->flags & BKS_MODULE_JIT) && is_own;
    if (origin->source->calls->file_key)
        q->file_key = origin->source->calls->file_key(origin->source->state, q->address);
    return !is_own || !origin->source->calls->is_foreign ||
           bks_copy_own_object(&q->symbolizer->copies, &q->module->sections[BKS_SECTION_OBJECT]);
}

static const answer *look_up(bks_symbolizer *symbolizer, uint64_t address, bks_module *module,
                             const bks_origin *origin, bks_map *answers) {
    query q = {.symbolizer = symbolizer, .module = module, .address = address};
    if (origin->source && !take_origin(&q, origin))
        return NULL;
    /* Another library may have had this address, path and build ID. */
    uint64_t load = 0;
    if (q.is_own_image)
        (void)bks_os_image_identity(address, &load);
    q.module_key = key_of(module) ^ load;
    const answer *known = bks_map_get(answers, address);
    if (known && known->module_key == q.module_key)
        return known;
    symbolizer->pool.failed = false;
    answer *fresh = bks_scratch_take(&symbolizer->pool, sizeof *fresh);
    if (!fresh)
        return NULL;
    *fresh = (answer){q.module_key, resolve(&q)};
    bool is_whole = fresh->symbol && !symbolizer->pool.failed;
    return is_whole && bks_map_put(answers, address, fresh) ? fresh : NULL;
}

static bool has_name(const answer *found) {
    const bks_symbol *frame = found->symbol;
    while (frame->outer)
        frame = frame->outer;
    return frame->function != NULL;
}

/* Where a module has no name for the address, another JIT's list or file may. */
static const answer *look_further(bks_symbolizer *symbolizer, uint64_t address,
                                  const answer *unnamed) {
    bks_module module;
    bks_origin origin = {0};
    bks_status status;
    while ((status = bks_space_find_foreign(symbolizer->target, address, true, &module, &origin)) ==
           BKS_OK) {
        const answer *found = look_up(symbolizer, address, &module, &origin, &symbolizer->further);
        if (!found || has_name(found)) {
            bks_registry_unpin(origin.pin);
            return found;
        }
    }
    return status == BKS_ERROR_NO_MEMORY ? NULL : unnamed;
}

static const answer *find_answer(bks_symbolizer *symbolizer, uint64_t address) {
    bks_module module;
    bks_origin origin = {0};
    bks_status status = bks_space_find_named(symbolizer->target, address, &module, &origin);
    if (status == BKS_ERROR_NO_MEMORY)
        return NULL;
    const answer *found = look_up(symbolizer, address, &module, &origin, &symbolizer->answers);
    bks_registry_unpin(origin.pin);
    if (!found || status != BKS_OK || has_name(found))
        return found;
    found = look_further(symbolizer, address, found);
    if (!found)
        (void)bks_map_remove(&symbolizer->answers, address);
    else if (!symbolizer->target->is_self &&
             !bks_map_put(&symbolizer->answers, address, (void *)found))
        return NULL;
    return found;
}

bks_status bks_symbolizer_find(bks_symbolizer *symbolizer, uint64_t address,
                               const bks_symbol **symbol) {
    /* This process is never a snapshot: its code may have been replaced since the last call. */
    const answer *known =
        symbolizer->target->is_self ? NULL : bks_map_get(&symbolizer->answers, address);
    if (!known)
        known = find_answer(symbolizer, address);
    if (!known)
        return BKS_ERROR_NO_MEMORY;
    *symbol = known->symbol;
    return BKS_OK;
}
