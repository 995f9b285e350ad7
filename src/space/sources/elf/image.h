/* The ELF images of a Linux process. An image's headers are read when it is found, and its file is
 * looked for when something first needs it. */
#ifndef BKS_SPACE_SOURCES_ELF_IMAGE_H
#define BKS_SPACE_SOURCES_ELF_IMAGE_H

#include "format/go/table.h"
#include "locate/debug_file.h"
#include "space/file_indexes.h"
#include "space/sources/references.h"
#include "space/target.h"

enum { BKS_MAX_IMAGES = 65536 };

typedef struct bks_image {
    bks_module module;
    char *name;          /* the path that the target knew it by */
    bks_mapping header;  /* the mapping of its ELF header, without the path; or zeros */
    bks_mapping backed;  /* likewise one that its file backs; as a rule the same */
    uint64_t dynamic;    /* where the loader's list puts its dynamic section, or 0 */
    bool is_program;     /* rather than a library */
    bool has_own_header; /* the target holds its headers, so `segments` owes nothing to a file */
    bks_writer segments; /* bks_elf_segment; empty if neither the target nor a file has them */
    uint8_t build_id[BKS_LONGEST_BUILD_ID];
    uint64_t anchor;    /* of its JIT registry, or 0 */
    uint64_t code_key;  /* if a mapping of its code alone led to it: bks_code_mapping_key() */
    char *held_warning; /* about its file, for when the image is first used; or NULL */

    bool is_loaded, has_exports;
    bks_located file;
    bks_elf elf;         /* its file, or the vDSO's copy; empty if there is none */
    bks_span debug_file; /* mapped only if it supplies .debug_frame */
    bks_writer copy;     /* of the vDSO or the stack map */
    bks_writer exports;  /* see exports.c */
    bks_writer export_names;
    bks_file_indexes *indexes, own_indexes; /* the first is set once it is located */
    void *unpacked;                         /* its .debug_frame, if that is compressed */
    bks_references references;
    bks_go_table go;
    bks_module_detail detail;
} bks_image;

/* The state of bks_elf_images_source. */
typedef struct bks_images {
    bks_space *space;
    bks_writer list;       /* bks_image *, by address */
    uint64_t key;          /* of that list: it changes when an image comes or goes */
    bks_map probed;        /* a set: the mappings that a late search has looked at */
    uint64_t export_bytes; /* read so far, for all images */
} bks_images;

static inline size_t bks_image_count(const bks_images *images) {
    return BKS_ITEM_COUNT(images->list, bks_image *);
}

static inline bks_image *bks_image_at(const bks_images *images, size_t index) {
    return BKS_ITEMS(images->list, bks_image *)[index];
}

static inline bks_loaded_elf bks_image_loaded(const bks_space *space, const bks_image *image) {
    return (bks_loaded_elf){&space->own_memory, image->module.base,
                            BKS_ITEMS(image->segments, bks_elf_segment),
                            BKS_ITEM_COUNT(image->segments, bks_elf_segment)};
}

/* image.c: one image's headers and file */

/* `name` may end in " (deleted)", which is dropped. These fail only if memory runs out. */
bks_image *bks_image_create(const char *name);
bool bks_image_rename(bks_image *image, const char *name);
void bks_image_destroy(bks_image *image);

void bks_image_set_build_id(bks_image *image, bks_span id);

/* Takes the layout, build ID and anchor from the ELF header that the target has at `address`.
 * Gives BKS_ERROR_MALFORMED if what lies there is no loadable image. */
bks_status bks_image_read_headers(bks_space *space, bks_image *image, uint64_t address);

/* Takes them from image->elf instead. */
bks_status bks_image_adopt_headers(bks_image *image, uint64_t bias);

/* Whether one of its segments has a page at `address`. */
bool bks_image_covers(const bks_image *image, uint64_t address);

/* Sets image->indexes, and image->file and image->elf or else module.file_status. Fails only for
 * lack of memory. */
bks_status bks_image_locate(bks_space *space, bks_image *image);

/* The same, but a warning waits until the image is used. Traces meet few of a process's libraries,
 * and what is wrong with the rest does not matter. */
bks_status bks_image_locate_quietly(bks_space *space, bks_image *image);

/* The file's bytes from a run-time address to the end of its segment's pages, if that is read-only
 * or `writable_too`; or an empty span. */
bks_span bks_image_file_bytes(const bks_image *image, uint64_t address, bool writable_too);

/* list.c */

/* Takes the image, even on failure. */
bks_status bks_images_add(bks_images *images, bks_image *image);
void bks_images_deinit(bks_writer *list);

bks_image *bks_image_holding(const bks_images *images, uint64_t address);

/* Whether `address` lies in an image's own code, rather than in its data or in none. */
bool bks_images_have_code_at(const bks_images *images, uint64_t address);

/* mapped.c and loader_list.c add the images that the list lacks. They fail only for lack of
 * memory. */

/* Those whose first page is mapped from their file. */
bks_status bks_images_scan_mappings(bks_images *images);

/* The one whose header lies at `address`, if there is one, whatever backs it. */
bks_status bks_images_add_at(bks_images *images, uint64_t address, const char *name);

/* The one that holds the code at `pc`, if its header begins that mapping or one just before. */
bks_status bks_images_look_back(bks_images *images, uint64_t pc);

/* The vDSO, the program, and the libraries in the loader's list. */
bks_status bks_images_follow_loader(bks_images *images);

/* code_only.c: for bks_images_scan_mappings(), where every mapping of a file is code */
bool bks_mappings_are_code_only(const bks_writer *mappings);
bks_status bks_images_scan_code(bks_images *images);

/* Never 0, and the same for the pieces of a mapping that was split. */
uint64_t bks_code_mapping_key(const bks_mapping *mapping);

/* tables.c: completes image->module. Fails only for lack of memory. */
bks_status bks_image_load(bks_space *space, bks_image *image);

/* entries.c: as a code source's find_entry */
uint64_t bks_image_find_entry(bks_space *space, bks_image *image, uint64_t address);

/* imports.c: as a code source's find_import */
bks_import bks_image_find_import(bks_space *space, const bks_image *image, uint64_t word);

/* go.c: sets image->detail.go if there is such a table. */
void bks_image_find_go_table(bks_space *space, bks_image *image);

/* exports.c: for an image without a file, the dynamic symbols that the target's memory holds */
bks_status bks_image_find_export(bks_images *images, bks_image *image, uint64_t address,
                                 const char **name, uint64_t *start);

#endif
