/* What the reader and the writer of MSF files share. */
#ifndef BKS_IMAGE_PDB_MSF_LAYOUT_H
#define BKS_IMAGE_PDB_MSF_LAYOUT_H

#include <stdint.h>

static const char bks_msf_magic[32] = "Microsoft C/C++ MSF 7.00\r\n\x1a"
                                      "DS\0\0";

/* The numbers of the blocks that list the directory's blocks follow it. */
typedef struct bks_msf_superblock {
    char magic[32];
    uint32_t block_size, free_map_block, block_count, directory_size, unused;
} bks_msf_superblock;

#endif
