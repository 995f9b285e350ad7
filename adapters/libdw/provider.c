/* Gathers what describes one module: its own DWARF, or a debug file, or else MiniDebugInfo. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "demangle.h"
#include "image/elf/elf.h"
#include "locate.h"
#include "lookup.h"
#include "xz.h"

typedef struct module_state {
    image *own, *debug, *shared;
    bks_writer mini_symbols;
    lookup *index;
} module_state;

static void close_module(void *context) {
    module_state *state = context;
    lookup_destroy(state->index);
    image_close(state->own);
    image_close(state->debug);
    image_close(state->shared);
    bks_writer_deinit(&state->mini_symbols);
    free(state);
}

static bool has_build_id(const image *file, const bks_module *module) {
    bks_elf elf;
    return !module->build_id_size || (bks_elf_parse(image_bytes(file), &elf, NULL) == BKS_OK &&
                                      bks_elf_matches(&elf, module));
}

static image *open_own(bks_symbol_sink *sink, const bks_module *module, uint64_t *bias) {
    bks_span object = bks_section_span(&module->sections[BKS_SECTION_OBJECT]);
    if (bks_is_elf(object))
        return image_copy_object(object, module->name);
    image *file = module->path ? image_open_file(sink, module->path) : NULL;
    uint64_t image_base;
    if (file && image_adopt_pe(file, &image_base)) {
        *bias -= image_base;
    } else if (file && (!has_build_id(file, module) || image_is_relocatable(file))) {
        image_close(file);
        return NULL;
    }
    return file;
}

static void add_mini_symbols(bks_symbol_sink *sink, module_state *state) {
    bks_span packed = image_section(state->own, ".gnu_debugdata");
    if (!packed.size)
        return;
    const char *problem = unpack_xz(packed, &state->mini_symbols);
    if (problem)
        warn(sink, "%s: cannot use .gnu_debugdata: %s", state->own->name, problem);
    else
        sink->add_symbols(sink, state->mini_symbols.data, state->mini_symbols.size);
}

static void add_debug_file(bks_symbol_sink *sink, module_state *state, const bks_module *module,
                           bool has_symbols) {
    state->debug = locate_debug_file(sink, module, state->own);
    warn_of_shortage(sink);
    /* Nothing says where the sections of a relocatable file were loaded. */
    if (state->debug && image_is_relocatable(state->debug)) {
        image_close(state->debug);
        state->debug = NULL;
    }
    if (has_symbols)
        return;
    if (state->debug) {
        bks_span bytes = image_bytes(state->debug);
        sink->add_symbols(sink, bytes.data, bytes.size);
    } else if (state->own) {
        add_mini_symbols(sink, state);
    }
}

static void begin_lookup(bks_symbol_sink *sink, module_state *state, const bks_module *module,
                         uint64_t bias) {
    image *file = state->debug ? state->debug : state->own;
    if (!file || !image_has_dwarf(file))
        return;
    state->shared = locate_shared_file(sink, module, file);
    if (!image_begin_dwarf(sink, file))
        return;
    if (state->shared && image_begin_dwarf(sink, state->shared))
        dwarf_setalt(file->dwarf, state->shared->dwarf);
    state->index = lookup_create(file, bias);
}

static module_state *gather(bks_symbol_sink *sink, const bks_module *module) {
    bool wants_lines = !(sink->options->flags & BKS_SYMBOLS_NAMES_ONLY);
    module_state *state =
        wants_lines || !(module->flags & BKS_MODULE_JIT) ? calloc(1, sizeof *state) : NULL;
    if (!state)
        return NULL;
    uint64_t bias = module->base;
    const image *own = state->own = open_own(sink, module, &bias);
    warn_of_shortage(sink);
    bool has_symbols = own && image_section(own, ".symtab").size;
    bool is_enough = wants_lines ? own && image_has_dwarf(own) : has_symbols;
    bool is_foreign = module->flags & (BKS_MODULE_JIT | BKS_MODULE_WIN64);
    if (!is_enough && !is_foreign && !(own && image_is_relocatable(own)))
        add_debug_file(sink, state, module, has_symbols);
    if (wants_lines)
        begin_lookup(sink, state, module, bias);
    image_close_descriptor(state->own);
    image_close_descriptor(state->debug);
    image_close_descriptor(state->shared);
    return state;
}

static void *open_module(bks_symbol_sink *sink, const bks_module *module) {
    errno = 0;
    module_state *state = gather(sink, module);
    warn_of_shortage(sink);
    return state;
}

static void find(bks_symbol_sink *sink, void *context, uint64_t address) {
    const module_state *state = context;
    errno = 0;
    if (state->index)
        lookup_find(sink, state->index, address);
    warn_of_shortage(sink);
}

const bks_symbol_provider *bks_libdw_provider(void) {
    static const bks_symbol_provider provider = {sizeof provider, open_module,      find,
                                                 close_module,    demangle_to_heap, free};
    return &provider;
}
