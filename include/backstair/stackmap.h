/* LLVM's stack maps: where each patchpoint, stackmap and statepoint lies, and its live values.
 *
 *     const bks_site *site = bks_jit_find_site(jit, 42, NULL);     where is patchpoint 42?
 *     site = bks_site_at(NULL, &cursor);                           which site is this frame at?
 *     bks_site_read(site, 0, &cursor, &value);                     its first live value
 *
 * See patch.h to change a site's code, and roots.h for garbage collection. */
#ifndef BACKSTAIR_STACKMAP_H
#define BACKSTAIR_STACKMAP_H

#include <backstair/jit.h>
#include <backstair/unwind.h>

BKS_BEGIN_DECLS

/* The records of one or more .llvm_stackmaps sections, checked and indexed. It never changes. */
typedef struct bks_stack_map bks_stack_map;

/* The stack size of a function with a dynamic alloca or a realigned frame. */
#define BKS_STACK_SIZE_DYNAMIC UINT64_MAX

/* These two structs may grow. They last until their map is destroyed or their region is retired. */
typedef struct bks_site_function {
    uint64_t address;
    uint64_t stack_size; /* leaves out pushed arguments, so it cannot be used to walk a stack */
    const char *name;    /* as the linker spells it, or NULL */
} bks_site_function;

typedef struct bks_site {
    uint64_t id;
    /* The start of a patchpoint or of a stackmap's shadow; the return address of a statepoint. */
    uint64_t address;
    const bks_site_function *function;
    uint32_t offset; /* from the start of the function */
    uint16_t location_count, live_out_count;
    uint16_t deopt_count;
    bool is_statepoint; /* the format does not say: this tells that the locations have that shape */
} bks_site;

typedef enum bks_location_kind BKS_INT_ENUM {
    BKS_LOCATION_REGISTER = 1, /* in the register, from bit `offset` up */
    BKS_LOCATION_DIRECT = 2,   /* is register + offset: the address of an alloca */
    BKS_LOCATION_INDIRECT = 3, /* in memory at register + offset */
    BKS_LOCATION_CONSTANT = 4  /* is `value`, whether small or pooled */
} bks_location_kind;

typedef struct bks_location {
    bks_location_kind kind;
    uint16_t size;   /* in bytes */
    uint16_t number; /* the DWARF register */
    int32_t offset;
    uint32_t pooled; /* 1 + a constant's index in its table's pool, or 0 */
    int64_t value;
} bks_location;

/* The sites of a JIT's regions that have this ID, in order of commit: the first if `after` is NULL,
 * otherwise the one after it. Returns NULL past the last.
 *
 * Another thread may retire the site meanwhile. It can still be read and passed as `after`, until
 * this thread has passed it so or has found 16 other sites. Thread-safe. */
BKS_API const bks_site *bks_jit_find_site(bks_jit *jit, uint64_t id, const bks_site *after);

/* The sites of the JIT's region, or of the function, that holds `address`, in the order of their
 * stack map. These store the first `capacity`, and return how many there are. The sites last until
 * their region is retired. Thread-safe. */
BKS_API size_t bks_jit_region_sites(bks_jit *jit, const void *address, const bks_site **sites,
                                    size_t capacity);
BKS_API size_t bks_jit_function_sites(bks_jit *jit, const void *address, const bks_site **sites,
                                      size_t capacity);

/* Parses a version 3 section, which may hold several tables end to end. The bytes must stay as they
 * are until the map is destroyed. On bad input, error->offset is the byte at fault. Thread-safe. */
BKS_API bks_status bks_stack_map_parse(const void *section, size_t size, bks_arch arch,
                                       bks_stack_map **map, bks_error *error);

/* Copies the stack maps of all of a target's JIT regions and modules, with their run-time
 * addresses. The map may outlive the target. Exclusive, for the target. */
BKS_API bks_status bks_stack_map_open_target(bks_target *target, bks_stack_map **map,
                                             bks_error *error);

/* Reads an ELF, COFF or Mach-O object or linked file, or a raw section for `raw_arch` (0 for this
 * CPU). Addresses are the linker's; in an object each function's is 0. Returns BKS_ERROR_NOT_FOUND
 * if there is no such section. Thread-safe. */
BKS_API bks_status bks_stack_map_open_file(const char *path, bks_arch raw_arch, bks_stack_map **map,
                                           bks_error *error);

/* Makes the sites of the running executable or shared library that holds `address` live, as a JIT's
 * are. Until then bks_roots_scan() refuses its frames, if it has statepoints. Destroy the map
 * before the library is unloaded. Thread-safe. */
BKS_API bks_status bks_stack_map_load(const void *address, bks_stack_map **map, bks_error *error);

/* Undoes the patches of a loaded map. Accepts NULL. Exclusive. */
BKS_API void bks_stack_map_destroy(bks_stack_map *map);

/* Signal-safe. */
BKS_API bks_arch bks_stack_map_arch(const bks_stack_map *map);

/* Each site in the order of its section. Returns NULL past the last. Signal-safe. */
BKS_API const bks_site *bks_stack_map_site(const bks_stack_map *map, size_t index);

/* Like bks_jit_find_site(), in the order of the map's sites. Signal-safe. */
BKS_API const bks_site *bks_stack_map_find_site(const bks_stack_map *map, uint64_t id,
                                                const bks_site *after);

/* In the next two, a NULL or loaded `map` stands for all the code that is live in this process. */

/* The sites whose address is exactly `address`: the first if `after` is NULL, otherwise the one
 * after it. Signal-safe. */
BKS_API const bks_site *bks_site_at_address(const bks_stack_map *map, uint64_t address,
                                            const bks_site *after);

/* The site that describes the cursor's frame, or NULL. It also knows a return address that lies
 * inside a patchpoint. As its target. */
BKS_API const bks_site *bks_site_at(const bks_stack_map *map, const bks_cursor *cursor);

/* These return BKS_END past the last one. A live-out is a register location. `site` must be the
 * library's own, and not a copy. Signal-safe. */
BKS_API bks_status bks_site_location(const bks_site *site, size_t index, bks_location *location);
BKS_API bks_status bks_site_live_out(const bks_site *site, size_t index, bks_location *location);
BKS_API bks_status bks_site_deopt(const bks_site *site, size_t index, bks_location *location);

/* Reads a location in the cursor's frame, cut or zero-extended to `size` bytes. Returns
 * BKS_ERROR_UNAVAILABLE if the frame was guessed or a register that it needs is lost.
 * As its target. */
BKS_API bks_status bks_location_read(const bks_location *location, const bks_cursor *cursor,
                                     void *buffer, size_t size);

/* Changes the first `size` bytes of a location, so that the frame sees them when it resumes.
 * Returns BKS_ERROR_UNAVAILABLE also for a register that is not saved in memory, and
 * BKS_ERROR_ARGUMENT for a constant or a direct location, which are not stored anywhere.
 * As its target. */
BKS_API bks_status bks_location_write(const bks_location *location, const bks_cursor *cursor,
                                      const void *buffer, size_t size);

/* bks_site_location() and then bks_location_read(). As its target. */
BKS_API bks_status bks_site_read(const bks_site *site, size_t index, const bks_cursor *cursor,
                                 uint64_t *value);

BKS_END_DECLS
#endif
