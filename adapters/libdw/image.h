/* One file or object that may hold DWARF. */
#ifndef BACKSTAIR_LIBDW_IMAGE_H
#define BACKSTAIR_LIBDW_IMAGE_H

#include <backstair/libdw.h>
#include <elfutils/libdw.h>
#include <gelf.h>

#include "base/reader.h"

enum { IMAGE_MAX_BUFFERS = 32 };

typedef struct image {
    char *name; /* its path, if it is a file */
    int descriptor;
    Elf *elf;
    Elf *container;  /* a PE file, whose sections `elf` borrows */
    bks_span object; /* the original of a copied object */
    Dwarf *dwarf;
    size_t dwarf_size; /* of the sections that it reads */
    void *buffers[IMAGE_MAX_BUFFERS];
    size_t buffer_count;
} image;

/* These return NULL on failure. A file need not be ELF, but it must be a regular file. */
image *image_open_file(bks_symbol_sink *sink, const char *path);
image *image_copy_object(bks_span object, const char *name);

/* Accepts NULL. */
void image_close(image *file);

/* Everything is mapped, so this can follow image_begin_dwarf(), and must if there are many. */
void image_close_descriptor(image *file);

/* Memory that is freed with the image, or NULL. A NUL follows it, to end any string within. */
void *image_allocate(image *file, size_t size);

bks_span image_bytes(const image *file);
bool image_is_relocatable(const image *file);
bool image_has_dwarf(const image *file);

/* Empty if the section is absent or has no bytes in the file. */
bks_span image_section(const image *file, const char *name);

/* Decompresses and relocates the sections that a lookup reads, hides the others from libdw, and
 * sets file->dwarf. Warns if it cannot. */
bool image_begin_dwarf(bks_symbol_sink *sink, image *file);

/* libdw 0.188 trusts a table of strings to end in a NUL. This cuts each after its last one. */
void end_string_sections(Dwarf *dwarf);

/* If the file is a PE image with DWARF, makes file->elf a view of that and gives its link address.
 */
bool image_adopt_pe(image *file, uint64_t *image_base);

void warn(bks_symbol_sink *sink, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* To their callers, libelf's and libdw's failures to allocate look like things that are absent.
 * Only errno tells, so call this before anything that changes it. It clears errno. */
void warn_of_shortage(bks_symbol_sink *sink);

#endif
