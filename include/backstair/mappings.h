/* For a target that is a process. Say what is mapped where, and the library finds the rest as it
 * does for its own targets: the ELF or PE images, their files, their JIT registries, and the code
 * that other JITs describe to gdb and perf. Such a target sets bks_accessors.files. */
#ifndef BACKSTAIR_MAPPINGS_H
#define BACKSTAIR_MAPPINGS_H

#include <backstair/open.h>

BKS_BEGIN_DECLS

enum {
    BKS_MAPPING_CODE = 1,      /* executable */
    BKS_MAPPING_NOT_CODE = 2,  /* not executable; set neither if you do not know */
    BKS_MAPPING_SHARED = 4,    /* MAP_SHARED, and so no loaded image */
    BKS_MAPPING_NO_ACCESS = 8, /* PROT_NONE */
    /* A whole ELF image from its header on, as in a list of modules. `path` may be a soname. */
    BKS_MAPPING_IMAGE = 16
};

/* A line of /proc/PID/maps or, on Windows, a whole image. Whatever is unknown is NULL or 0. */
typedef struct bks_mapping {
    uint64_t start, end;
    uint64_t offset; /* in the file */
    uint64_t inode;
    const char *path; /* as the process knew it */
    /* The file's, in case the target's memory lacks it. For a PE image it is the GUID and age of
     * the PDB, which the PDB's path and a NUL may follow. */
    const uint8_t *build_id;
    uint32_t build_id_size;
    uint32_t flags;               /* BKS_MAPPING_* */
    uint32_t timestamp, checksum; /* from a PE image's header */
    uint64_t reserved[2];         /* zero */
} bks_mapping;

enum {
    /* Promises that a mapping which is unchanged since the last call holds the same image, so that
     * its headers need not be read again. */
    BKS_MAP_SAME_IMAGES = 1,
    /* Lets a walk with BKS_WALK_GUESS search the stack past an image whose file is missing. It is
     * for a process of another machine, whose files are seldom all at hand. */
    BKS_MAP_CROSS_MISSING = 2
};

/* Every field is optional. */
typedef struct bks_process_map {
    size_t size;
    uint32_t flags;              /* BKS_MAP_* */
    const bks_mapping *mappings; /* in any order; empty ones are ignored */
    size_t mapping_count;
    const void *auxv; /* Linux's auxiliary vector, which leads to the loader's list */
    size_t auxv_size;
    uint64_t pid; /* as the process sees it; its perf map is named so */
    /* If the process runs on this machine: its id here, or on Linux that of any of its living
     * threads. Its files are then looked for through /proc too. */
    uint64_t live_id;
    uint64_t pointer_auth_mask; /* unless 0, replaces that of the accessors */
} bks_process_map;

/* Replaces the target's mappings with a copy of `map`, and reads the images' headers through its
 * `read` accessor. Call it again when they change, as in the `refresh` accessor; modules that the
 * target gave before are then no longer valid. The mappings of code are enough, as perf's records
 * give them, if each has BKS_MAPPING_CODE. Exclusive. */
BKS_API bks_status bks_target_set_mappings(bks_target *target, const bks_process_map *map,
                                           bks_error *error);

/* For a `read` accessor whose dump lacks some bytes. Takes them from the file that is mapped there,
 * if that file is found and matches, and the process could not write to them. Otherwise it gives
 * BKS_ERROR_NOT_IN_DUMP within a mapping and BKS_ERROR_UNMAPPED elsewhere, so the accessor can
 * return its result. Exclusive. */
BKS_API bks_status bks_target_read_file(bks_target *target, uint64_t address, void *buffer,
                                        size_t size);

BKS_END_DECLS
#endif
