/* Describe generated code once, and every unwinder, debugger and profiler sees it.
 *
 * A region's life: reserve (or adopt), write, commit with a description, run, retire. */
#ifndef BACKSTAIR_JIT_H
#define BACKSTAIR_JIT_H

#include <backstair/base.h>

BKS_BEGIN_DECLS

typedef struct bks_jit bks_jit;
typedef struct bks_frame bks_frame; /* see frame.h */

/* Where code lives. No address is ever writable and executable at once. BACKSTAIR_BACKING, set to
 * dual, pages, dll or shared-object, overrides the options. */
typedef enum bks_backing BKS_INT_ENUM {
    /* Two views of the same pages, one to write and one to run. Regions pack to 16 bytes, and
     * threads keep running on a page while it gains a function or a patch. */
    BKS_BACKING_DUAL = 0,
    /* One view, whose protection changes on commit. Each block takes whole pages. */
    BKS_BACKING_PAGES = 1,
    /* Windows: each region is loaded as a DLL with a PDB beside it. A commit maps that image in
     * place of the region's memory, so no other thread may touch the region meanwhile. Commits and
     * retires call the loader, so do not make them from DllMain. */
    BKS_BACKING_DLL = 2,
    /* Linux: each region is written as a shared object and loaded, so tools that know nothing of
     * JITs see it. No other thread may touch its code or read-only data during its commit. */
    BKS_BACKING_SHARED_OBJECT = 3
} bks_backing;

/* Who is told of regions besides our own unwinder. The environment variable beside each, set to 1
 * or 0, overrides the options. */
enum {
    BKS_PUBLISH_UNWINDER = 1, /* BACKSTAIR_UNWINDER: exceptions and backtrace(); on by default */
    BKS_PUBLISH_GDB = 2,      /* BACKSTAIR_GDB: gdb and lldb */
    BKS_PUBLISH_PERF_MAP = 4, /* BACKSTAIR_PERF_MAP: names for perf and other profilers */
    BKS_PUBLISH_JITDUMP = 8,  /* BACKSTAIR_JITDUMP: code, lines and unwinding for perf */
    /* BACKSTAIR_KEEP_FILES: shared objects, DLLs and PDBs stay on disk until you remove them */
    BKS_PUBLISH_KEEP_FILES = 16
};

typedef struct bks_jit_options {
    size_t size;
    bks_backing backing;
    uint32_t publish;      /* BKS_PUBLISH_* to turn on */
    uint32_t suppress;     /* BKS_PUBLISH_* to turn off, which wins; any bit may be set */
    const char *directory; /* for jitdump, shared object, DLL and PDB files; NULL for the default */
    /* Optional: hears of what does not fail a call, such as a function with no unwind table. It
     * runs at the end of that call, with no lock held. It may call anything but bks_jit_destroy()
     * on this JIT. It may leave by longjmp() or a throw, except from a call that an adapter such as
     * LLVM's made. */
    void (*diagnostic)(void *context, const char *message);
    void *diagnostic_context;
} bks_jit_options;

/* What to reserve. An alignment is a power of two up to 65,536, or 0 for 16. */
typedef struct bks_layout {
    size_t code_size, code_alignment;
    size_t rodata_size, rodata_alignment;
    size_t data_size, data_alignment;
} bks_layout;

typedef struct bks_block {
    void *address; /* where it runs or is read */
    void *write;   /* where to write it until the commit; then use bks_jit_rewrite() */
    size_t size;
} bks_block;

/* A plain value that names a region. The blocks lie in this order within 2 GiB of each other. */
typedef struct bks_region {
    bks_block code, rodata, data;
    uint64_t id;
} bks_region;

/* Offsets count from the start of the region's code. */
typedef struct bks_function {
    const char *name;
    uint32_t offset, size;
    const bks_frame *frame; /* or NULL for the region's frame or raw tables */
} bks_function;

/* Holds from `offset` up to the next entry. */
typedef struct bks_line {
    uint32_t offset;
    const char *file;
    uint32_t line;
    uint32_t inlined; /* 1 + the index of the innermost inlined call, or 0 */
} bks_line;

typedef struct bks_inline {
    const char *name;
    const char *call_file;
    uint32_t call_line;
    uint32_t parent; /* 1 + the index of an earlier entry that holds the call, or 0 */
} bks_inline;

/* Raw bytes whose relative pointers count from `address`; 0 stands for `data` itself. */
typedef struct bks_bytes {
    const void *data;
    size_t size;
    uint64_t address;
} bks_bytes;

enum {
    BKS_REGION_FRAME_POINTERS = 1, /* every function here keeps a frame-pointer chain */
    /* A function that has no frame or raw table gets its table from its machine code, as that is at
     * the commit. What cannot be derived is named to the `diagnostic` callback. */
    BKS_REGION_DERIVE_FRAMES = 2,
    /* Its functions are stubs that only pass calls on. With BKS_BACKING_DLL the PDB marks them as
     * thunks, so that a debugger's Step Into passes through. */
    BKS_REGION_THUNKS = 4
};

/* Every field is optional, as is each name and file in the arrays. Everything is copied. */
typedef struct bks_description {
    size_t size;
    const char *name;       /* the region's, and its function's if `functions` is empty */
    const bks_frame *frame; /* for the whole region, or for each function without its own */
    uint32_t flags;         /* BKS_REGION_* */
    const bks_function *functions;
    size_t function_count;
    const bks_line *lines; /* in rising order of offset */
    size_t line_count;
    const bks_inline *inlines;
    size_t inline_count;
    bks_bytes eh_frame;
    bks_bytes pdata; /* `address` is the base of its RVAs */
    bks_bytes xdata;
    bks_bytes stack_map; /* .llvm_stackmaps, relocated */
    /* The relocatable object that the code came from, for its DWARF or CodeView. Each loaded
     * section's address (ELF sh_addr, or COFF VirtualAddress as an offset from the start of the
     * code) says where it runs. */
    bks_bytes object;
} bks_description;

/* `options` may be NULL, and is copied. Thread-safe. */
BKS_API bks_status bks_jit_create(const bks_jit_options *options, bks_jit **jit, bks_error *error);

/* Retires every region that is left. Accepts NULL. Exclusive. */
BKS_API void bks_jit_destroy(bks_jit *jit);

/* Reserves memory in the arena. The data block arrives zeroed. Thread-safe. */
BKS_API bks_status bks_jit_reserve(bks_jit *jit, const bks_layout *layout, bks_region *region,
                                   bks_error *error);

/* Makes a region, ready to commit, of code that you have mapped yourself. Its protection and
 * instruction cache stay your business. Thread-safe. */
BKS_API bks_status bks_jit_adopt(bks_jit *jit, void *code, size_t size, bks_region *region,
                                 bks_error *error);

/* Makes `count` regions runnable and publishes them, each with its description, or with none if
 * `descriptions` is NULL. Lower a region's code.size first to give back what you did not use. If
 * one fails, all stay reserved and nothing is published. Thread-safe. */
BKS_API bks_status bks_jit_commit(bks_jit *jit, const bks_region *regions,
                                  const bks_description *descriptions, size_t count,
                                  bks_error *error);

/* Withdraws and frees regions, committed or not. No thread may have a frame in them. It fails, and
 * changes nothing, only if one is not a live region of `jit`. Thread-safe. */
BKS_API bks_status bks_jit_retire(bks_jit *jit, const bks_region *regions, size_t count,
                                  bks_error *error);

/* Changes up to 256 bytes of committed code, such as an inline cache or a jump, on any backing and
 * while other threads run there. A thread that arrives at `address` runs all of the old bytes or
 * all of the new, and the new once this has returned.
 *
 * No thread may be past the first of those bytes and still within them, or return to such a place.
 * The unwind table must stay true. Do not run the code from a signal handler that can interrupt
 * this call.
 *
 * On AArch64 the bytes that differ must lie in one aligned 8-byte word, and so they must on x86-64
 * if `address` is the last byte of a 64-byte cache line. Adopted code gives BKS_ERROR_UNSUPPORTED.
 * Thread-safe. */
BKS_API bks_status bks_jit_rewrite(bks_jit *jit, void *address, const void *bytes, size_t size,
                                   bks_error *error);

/* Embeds a copy of a Natvis file in the PDB of each region that is committed from now on. It
 * replaces an earlier one of the same name, in any letter case. Without BKS_BACKING_DLL it gives
 * BKS_ERROR_UNSUPPORTED. Thread-safe. */
BKS_API bks_status bks_jit_add_natvis(bks_jit *jit, const char *name, const void *data, size_t size,
                                      bks_error *error);

BKS_END_DECLS
#endif
