/* From addresses to functions, files, lines and inlined calls, in any target.
 *
 * The core reads ELF and PE symbol tables, PDBs and JIT regions' own names and lines. DWARF,
 * separate debug files and demangling come from a provider: see libdw.h. */
#ifndef BACKSTAIR_SYMBOL_H
#define BACKSTAIR_SYMBOL_H

#include <backstair/target.h>

BKS_BEGIN_DECLS

typedef struct bks_symbolizer bks_symbolizer;
typedef struct bks_symbol_provider bks_symbol_provider;

/* One source-level frame. Whatever is unknown is NULL or 0. Strings are the target's own bytes, so
 * escape them for display. It may grow. */
typedef struct bks_symbol {
    const struct bks_symbol *outer; /* the function that this call is inlined into, or NULL */
    const char *function;           /* demangled if there is a provider */
    const char *module;
    const char *file;
    uint64_t start;       /* of the function, in a frame that is not inlined */
    uint64_t module_base; /* bks_module.base */
    uint32_t line;
    bool jit;
} bks_symbol;

enum {
    BKS_SYMBOLS_NAMES_ONLY = 1, /* no files, lines or inlined calls */
    BKS_SYMBOLS_MANGLED = 2     /* leave names as the linker saw them */
};

/* Every field is optional. */
typedef struct bks_symbolizer_options {
    size_t size;
    uint32_t flags;            /* BKS_SYMBOLS_* */
    const char *sysroot;       /* put before the usual folders of debug files */
    const char *const *search; /* more folders of debug files and PDBs */
    size_t search_count;
    const bks_symbol_provider *provider;
    /* Hears of slow work, such as a download. `total` is 0 if it is unknown. Like a provider's
     * functions, it must return, and must not use the symbolizer. */
    void (*progress)(void *context, const char *what, uint64_t done, uint64_t total);
    void *progress_context;
} bks_symbolizer_options;

/* `options` may be NULL, and is copied. The target must outlive the symbolizer. Thread-safe. */
BKS_API bks_status bks_symbolizer_create(bks_target *target, const bks_symbolizer_options *options,
                                         bks_symbolizer **symbolizer, bks_error *error);

/* Accepts NULL. Exclusive. */
BKS_API void bks_symbolizer_destroy(bks_symbolizer *symbolizer);

/* Gives the innermost frame at `address`; for a return address, pass one less. An address that
 * nothing describes gives a frame of unknowns, so only BKS_ERROR_NO_MEMORY is a failure. Answers
 * are remembered, and stay valid until the symbolizer is retargeted or destroyed. Exclusive, for
 * the target too. */
BKS_API bks_status bks_symbolizer_find(bks_symbolizer *symbolizer, uint64_t address,
                                       const bks_symbol **symbol);

/* Call this after bks_target_refresh(), or with a new snapshot of the same process. It forgets its
 * answers and all JIT code, and keeps the indexes of files. The old target may be gone already. On
 * bks_target_self(), where answers always follow the code, it only frees memory. Exclusive. */
BKS_API void bks_symbolizer_retarget(bks_symbolizer *symbolizer, bks_target *target);

/* What lookups have found wrong, such as a debug file that does not match. Returns NULL past the
 * last one. Exclusive. */
BKS_API const char *bks_symbolizer_warning(const bks_symbolizer *symbolizer, size_t index);

/* The rest is for those who write a provider. */

/* A provider's line back to the symbolizer. It lasts as long as the symbolizer, and may grow. */
typedef struct bks_symbol_sink {
    const bks_symbolizer_options *options;
    /* Adds the next frame of an answer, innermost first. It copies the strings, either of which may
     * be NULL. `start` is 0 if it is unknown or the frame is inlined. */
    void (*add_frame)(struct bks_symbol_sink *sink, const char *function, uint64_t start,
                      const char *file, uint32_t line);
    /* During `open`: offers the symbol table of one more ELF file with the module's layout. The
     * bytes must last until `close`. */
    void (*add_symbols)(struct bks_symbol_sink *sink, const void *elf, size_t size);
    void (*warn)(struct bks_symbol_sink *sink, const char *message);
    /* Relocates `bytes`, a copy of the debug section `index` of a relocatable ELF object. Returns
     * false if the object is broken. */
    bool (*relocate)(const void *object, size_t object_size, size_t index, void *bytes,
                     size_t size);
} bks_symbol_sink;

struct bks_symbol_provider {
    size_t size;
    /* Returns its state for one module, or NULL if it has nothing to say. Of what `module` points
     * to, only the OBJECT and REGION sections may be kept, and `close` must not read them. */
    void *(*open)(bks_symbol_sink *sink, const bks_module *module);
    /* Adds no frame if it does not know the address. */
    void (*find)(bks_symbol_sink *sink, void *state, uint64_t address);
    void (*close)(void *state);
    /* Optional. Returns text for free(), or NULL if the name is not mangled. */
    char *(*demangle)(const char *name);
    /* Optional: frees that text in place of the library's free(). On Windows set it to your own
     * free(), since the library may use another C runtime. */
    void (*free_text)(void *text);
};

BKS_END_DECLS
#endif
