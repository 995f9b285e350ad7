/* An ELF image in a process or core. Its headers are read when it is found, and its file is looked
 * for when something first needs it. */
#ifndef BKS_TARGET_ELF_IMAGE_H
#define BKS_TARGET_ELF_IMAGE_H

#include "image/elf/elf.h"
#include "image/elf/loaded.h"
#include "target/elf/userspace.h"

enum { BKS_MAX_IMAGES = 65536, BKS_MAX_BUILD_ID = 64 };

struct bks_image {
    bks_module module;
    char *name;          /* the path that the target knew it by */
    bks_mapping first;   /* the mapping of its ELF header, without the path; or zeros */
    uint64_t dynamic;    /* where the link map puts its dynamic section, or 0 */
    bool is_program;     /* rather than a library */
    bool has_own_header; /* the target holds its headers, so `segments` owes nothing to a file */
    bks_writer segments; /* bks_elf_segment; empty if neither the target nor a file has them */
    uint8_t build_id[BKS_MAX_BUILD_ID];
    uint64_t anchor; /* of its JIT registry, or 0 */

    bool is_located, is_loaded, has_exports;
    char *path;
    bks_elf elf;         /* its file, or the vDSO's copy; empty if there is none */
    bks_span debug_file; /* mapped only if it supplies .debug_frame */
    bks_writer copy;     /* of the vDSO or the stack map */
    bks_writer exports;  /* see exports.c */
    bks_writer export_names;
};

static inline size_t bks_image_count(const bks_userspace *space) {
    return BKS_ITEM_COUNT(space->images, bks_image *);
}

static inline bks_image *bks_image_at(const bks_userspace *space, size_t index) {
    return BKS_ITEMS(space->images, bks_image *)[index];
}

/* image.c: headers */

/* `name` may end in " (deleted)", which is dropped. NULL if memory runs out. */
bks_image *bks_image_create(const char *name);
void bks_image_destroy(bks_image *image);

/* Takes the layout, build ID and anchor from the ELF header that the target has at `address`.
 * Gives BKS_ERROR_MALFORMED if what lies there is no loadable image. */
bks_status bks_image_read_headers(bks_userspace *space, bks_image *image, uint64_t address);

/* Takes them from image->elf instead. */
bks_status bks_image_adopt_headers(bks_image *image, uint64_t bias);

/* The link-time address of the ELF header. */
uint64_t bks_link_address(const bks_elf *elf);

const bks_elf_segment *bks_image_segment(const bks_image *image, uint32_t type);

/* The file's bytes from a run-time address to the end of its segment's pages, if that is read-only
 * or `writable_too`; or an empty span. */
bks_span bks_image_file_bytes(const bks_image *image, uint64_t address, bool writable_too);

/* images.c: the list */

/* Makes the list agree with the mappings. An image whose mapping is unchanged is kept, and its
 * headers are compared again unless `in_haste`. */
bks_status bks_images_scan(bks_userspace *space, bool in_haste);

/* Takes the image, even on failure. */
bks_status bks_images_add(bks_userspace *space, bks_image *image);
void bks_images_deinit(bks_writer *images);

bks_image *bks_image_holding(const bks_userspace *space, uint64_t address);

/* locate.c and debug_file.c: files */

/* Sets image->elf and image->path to a file that matches, or else module.file_status, and warns of
 * whatever is in doubt. Fails only for lack of memory. */
bks_status bks_image_locate(bks_userspace *space, bks_image *image);

/* The plain .debug_frame of the image's file or of a separate debug file, or an empty span. */
bks_span bks_image_debug_frame(bks_userspace *space, bks_image *image);

/* "xx/yyyy", as under a .build-id folder. */
void bks_image_build_id_path(const bks_image *image, char text[2 * BKS_MAX_BUILD_ID + 2]);
bool bks_image_has_build_id(const bks_image *image, bks_span id);

/* tables.c */

/* Completes image->module. Fails only for lack of memory. */
bks_status bks_image_load(bks_userspace *space, bks_image *image);

/* exports.c: for an image without a file, the dynamic symbols that the target's memory holds */

bks_status bks_image_find_export(bks_userspace *space, bks_image *image, uint64_t address,
                                 const char **name, uint64_t *start);

/* The value of a dynamic tag as the target has it, or 0. */
uint64_t bks_image_dynamic_value(bks_userspace *space, const bks_image *image, uint64_t tag);

#endif
