/* A region as the DLL backing would lay it out, in this host's heap. */
#ifndef BKS_TESTS_DLL_OFFLINE_H
#define BKS_TESTS_DLL_OFFLINE_H

#include "dll/image.h"
#include "dll/planned.h"

typedef struct offline {
    bks_region region;
    bks_writer memory, record;
    bks_jit_options options;
    bks_dll_request request;
} offline;

/* The image's base is 0x180000000, and its PDB is named jit.pdb. */
void offline_reserve(offline *self, const bks_layout *layout);
/* Reserves room for the object in a file, and links it there. `link` starts from {0}. */
void offline_link(offline *self, const char *path, bks_link *link);
void offline_describe(offline *self, const bks_description *description);
void offline_deinit(offline *self);

/* Writes jit.dll and jit.pdb. */
void offline_write(const offline *self, const char *folder);

#endif
