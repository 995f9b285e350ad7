/* A checked view of a PE32+ image for x86-64. Signal-safe without `error`. */
#ifndef BKS_IMAGE_PE_PE_H
#define BKS_IMAGE_PE_PE_H

#include <backstair/target.h>

#include "base/memory.h"
#include "image/pe/coff.h"

typedef enum bks_pe_form {
    BKS_PE_FILE,
    BKS_PE_LOADED /* an RVA is an offset; the bytes may stop anywhere after the section table */
} bks_pe_form;

typedef struct bks_pe {
    bks_coff coff;                 /* the sections, and in a file the symbols if they are whole */
    bks_pe_optional_header header; /* directories that the image lacks are zero */
    bks_pe_form form;
} bks_pe;

enum { BKS_PE_GUID_SIZE = 16, BKS_PE_ID_SIZE = 20 };

/* What ties an image to its PDB. */
typedef struct bks_pe_codeview {
    const uint8_t *id; /* the GUID and then the age: BKS_PE_ID_SIZE bytes */
    uint32_t age;
    const char *path;
} bks_pe_codeview;

typedef struct bks_pe_exports {
    bks_span addresses, names, ordinals;
    size_t count;     /* of named exports */
    const char *name; /* the image's own, or NULL */
} bks_pe_exports;

typedef struct bks_pe_export {
    const char *name; /* "" if it is broken */
    uint32_t rva;     /* 0 if it is forwarded to another image, or broken */
} bks_pe_export;

bool bks_is_pe(bks_span bytes);

/* Refuses other CPUs and 32-bit images by name. */
bks_status bks_pe_parse(bks_span bytes, bks_pe_form form, bks_pe *pe, bks_error *error);

/* The bytes from `rva` to the end of those that lie together with it. May be empty. */
bks_span bks_pe_from(const bks_pe *pe, uint64_t rva);

/* These return false if the bytes are not all there. An absent directory is empty. */
bool bks_pe_view(const bks_pe *pe, uint64_t rva, uint64_t size, bks_span *bytes);
bool bks_pe_directory_bytes(const bks_pe *pe, unsigned index, bks_span *bytes);

/* Copies bytes as the loader would lay them out, zero fill included, without relocating them. */
bool bks_pe_read(const bks_pe *pe, uint64_t rva, void *buffer, size_t length);

/* Finds the section that holds `rva`. */
bool bks_pe_section_of(const bks_pe *pe, uint64_t rva, bks_coff_section *section);

/* These return false unless there is a whole RSDS record. The first parses a bare one. */
bool bks_pe_parse_codeview(bks_span record, bks_pe_codeview *codeview);
bool bks_pe_find_codeview(const bks_pe *pe, bks_pe_codeview *codeview);
bool bks_pe_has_id(const bks_pe *pe, const uint8_t id[BKS_PE_ID_SIZE]);

/* Copies bks_pe_codeview.id out of the image that is loaded at `base`, whose headers are `pe`. */
bool bks_pe_read_id(const bks_pe *pe, const bks_memory *memory, uint64_t base,
                    uint8_t id[BKS_PE_ID_SIZE]);

/* An export table that is absent or broken is empty. */
bks_pe_exports bks_pe_find_exports(const bks_pe *pe);

/* Returns false past the last one. */
bool bks_pe_export_at(const bks_pe *pe, const bks_pe_exports *exports, size_t index,
                      bks_pe_export *found);

/* Fills in the range, base, flags, build ID (bks_pe_codeview.id) and tables of the image loaded at
 * `base`. The module points into the image's bytes. What they lack, and for a file the code and
 * unwind info, is read through the target: serve that with bks_pe_read(). */
void bks_pe_describe(const bks_pe *pe, uint64_t base, bks_module *module);

#endif
