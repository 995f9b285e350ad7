/* Relocatable objects. One call gives their code names, unwind tables, a stack map, lines and
 * inlined calls.
 *
 * bks_object_commit() is for one that someone else has loaded, such as LLVM's RuntimeDyld or a
 * linker of your own. Its memory stays the loader's, and nothing is written to it.
 * bks_object_load() is itself the loader, for COFF. */
#ifndef BACKSTAIR_OBJECT_H
#define BACKSTAIR_OBJECT_H

#include <backstair/jit.h>

BKS_BEGIN_DECLS

/* The regions of one object: one for each run of code sections that lie together. */
typedef struct bks_object bks_object;

/* The address of a code section that the loader has dropped, such as a repeated COMDAT. */
#define BKS_OBJECT_DISCARDED UINT64_MAX

typedef struct bks_object_section {
    const char *name; /* which no other section may have, or NULL to go by `index` */
    size_t index;     /* in the section table, from 0 */
    uint64_t address;
} bks_object_section;

/* Each section of code needs an address. That comes from `sections`, or else from the section's
 * ELF header, or else from `find_symbol`. Other sections need one only if exceptions are to use our
 * copy of the tables, and those refer to them. */
typedef struct bks_object_options {
    size_t size;
    const void *data; /* ELF or COFF for this CPU, as the compiler wrote it */
    size_t data_size;
    const bks_object_section *sections;
    size_t section_count;
    /* Optional: where the loader has put a symbol, or 0. It is asked for the global functions of a
     * section that has no address, and for what the tables refer to outside the object. */
    uint64_t (*find_symbol)(void *context, const char *name);
    void *context;
    const char *name;    /* NULL for that of the object's source file */
    uint64_t image_base; /* COFF: what the loader's RVAs count from; 0 for the lowest section */
    uint32_t flags;      /* BKS_REGION_* */
    /* BKS_PUBLISH_* for those that the loader will tell of this code itself. One that it has told
     * already is left out without this. */
    uint32_t suppress;
} bks_object_options;

/* Relocates copies of the object's tables and commits its code, as bks_jit_adopt() and
 * bks_jit_commit() would. If it fails, nothing is published. Thread-safe. */
BKS_API bks_status bks_object_commit(bks_jit *jit, const bks_object_options *options,
                                     bks_object **object, bks_error *error);

/* Links an x86-64 COFF object into one region of the arena and commits it, so that with
 * BKS_BACKING_DLL it has a DLL and a PDB. `sections` and `image_base` must be left out.
 *
 * `find_symbol` is asked once for each symbol that the object uses and does not define, without any
 * "__imp_" before its name. A call reaches any address. Other references by a 32-bit distance give
 * BKS_ERROR_LIMIT if they do not reach. None of the object's code is run, and one with constructors
 * or thread-local variables is refused. If it fails, nothing is left. Thread-safe. */
BKS_API bks_status bks_object_load(bks_jit *jit, const bks_object_options *options,
                                   bks_object **object, bks_error *error);

/* The address of a global function or variable that bks_object_load() has loaded, or 0.
 * Thread-safe. */
BKS_API uint64_t bks_object_find_symbol(const bks_object *object, const char *name);

/* Retires the object's regions and frees the handle. Call it before your loader frees the code, and
 * before the JIT is destroyed. Accepts NULL. Exclusive. */
BKS_API void bks_object_destroy(bks_object *object);

BKS_END_DECLS
#endif
