/* A random program's functions, lines and inlined calls, and frames as text to compare. */
#ifndef BKS_TESTS_IMAGE_MADE_UP_H
#define BKS_TESTS_IMAGE_MADE_UP_H

#include <backstair/jit.h>

#include "base/writer.h"
#include "image/pdb/pdb.h"

enum { MADE_UP_TEXT_SIZE = 8192, MADE_UP_CALLS = 12, MADE_UP_NAME_SIZE = 24 };

typedef struct made_up {
    uint32_t code_size;
    bks_writer names, functions, lines;
    bks_inline calls[MADE_UP_CALLS];
    bks_description description;
} made_up;

void made_up_init(made_up *self, uint64_t seed, size_t function_count);
void made_up_deinit(made_up *self);

/* Both write "|name;file;line" for each frame, innermost first. */
void made_up_frames(const made_up *self, uint32_t offset, char *text);
void pdb_frames(bks_pdb *pdb, uint32_t rva, char *text);

#endif
