/* The least of a JIT linker: places a COFF object in a region and relocates it. */
#ifndef BKS_TESTS_DLL_LOAD_H
#define BKS_TESTS_DLL_LOAD_H

#include <backstair/jit.h>

#include "base/writer.h"
#include "image/pe/coff.h"

typedef struct object {
    bks_writer bytes; /* a copy, whose sections get their addresses */
    bks_coff coff;
    bks_writer pdata;
    bks_layout layout;
    bks_description description;
} object;

/* These exit on failure. */
void object_read(object *self, const char *path);
void object_link(object *self, const bks_region *region);
void *object_symbol(const object *self, const bks_region *region, const char *name);
void object_deinit(object *self);

void must(bks_status status, const bks_error *error);

#endif
