/* The fixed structures of a PDB's streams. */
#ifndef BKS_IMAGE_PDB_LAYOUT_H
#define BKS_IMAGE_PDB_LAYOUT_H

#include "image/pe/layout.h"

enum {
    BKS_PDB_STREAM_INFO = 1,
    BKS_PDB_STREAM_TYPES = 2,
    BKS_PDB_STREAM_DBI = 3,
    BKS_PDB_STREAM_IDS = 4,
    BKS_PDB_NO_STREAM = 0xffff
};

enum {
    BKS_PDB_INFO_VERSION = 20000404,
    BKS_PDB_DBI_VERSION = 19990903,
    BKS_PDB_TYPES_VERSION = 20040203
};

#define BKS_PDB_NAMES_MAGIC UINT32_C(0xeffeeffe)
#define BKS_PDB_CONTRIBUTIONS_V1 (UINT32_C(0xeffe0000) + 19970605)
#define BKS_PDB_CONTRIBUTIONS_V2 (UINT32_C(0xeffe0000) + 20140516)

typedef struct bks_pdb_info_header {
    uint32_t version, timestamp, age;
    uint8_t guid[16];
} bks_pdb_info_header;

typedef struct bks_pdb_names_header {
    uint32_t magic, hash_version, size;
} bks_pdb_names_header;

typedef struct bks_pdb_types_header {
    uint32_t version, header_size;
    uint32_t first_index, end_index;
    uint32_t records_size;
    uint16_t hash_stream, auxiliary_stream;
    uint32_t key_size, bucket_count;
    struct {
        uint32_t offset, size;
    } hashes, seek_table, adjustments;
} bks_pdb_types_header;

/* The parts follow it in the order of their sizes here, except that `debug_streams` comes last. */
typedef struct bks_pdb_dbi_header {
    uint32_t signature, version, age;
    uint16_t globals_stream, build_number;
    uint16_t publics_stream, dll_version;
    uint16_t records_stream, dll_rebuild;
    uint32_t modules_size, contributions_size, section_map_size, files_size, type_servers_size;
    uint32_t mfc_type_server;
    uint32_t debug_streams_size, edit_names_size;
    uint16_t flags, machine;
    uint32_t reserved;
} bks_pdb_dbi_header;

/* Positions in the list of debug streams. Those of sections are copies of the image's table. */
enum {
    BKS_PDB_DEBUG_MAP_TO_SOURCE = 3,
    BKS_PDB_DEBUG_MAP_FROM_SOURCE = 4,
    BKS_PDB_DEBUG_SECTIONS = 5,
    BKS_PDB_DEBUG_SOURCE_SECTIONS = 10,
    BKS_PDB_DEBUG_COUNT = 11
};

/* The part of a section that came from one module. */
typedef struct bks_pdb_contribution {
    uint16_t section, padding;
    uint32_t offset, size, characteristics;
    uint16_t module, padding2;
    uint32_t data_crc, relocation_crc;
} bks_pdb_contribution;

/* Two names follow it, padded to 4 bytes. */
typedef struct bks_pdb_module_header {
    uint32_t unused;
    bks_pdb_contribution first;
    uint16_t flags, stream;
    uint32_t symbols_size, old_lines_size, subsections_size;
    uint16_t file_count, padding;
    uint32_t unused2, source_name, pdb_name;
} bks_pdb_module_header;

/* A hash table and then the publics' offsets in address order follow it. */
typedef struct bks_pdb_publics_header {
    uint32_t hash_size, address_map_size;
    uint32_t thunk_count, thunk_size;
    uint16_t thunk_section, padding;
    uint32_t thunk_offset, section_count;
} bks_pdb_publics_header;

_Static_assert(sizeof(bks_pdb_types_header) == 56 && sizeof(bks_pdb_dbi_header) == 64 &&
                   sizeof(bks_pdb_module_header) == 64 && sizeof(bks_pdb_publics_header) == 28,
               "these structs mirror the file");

#endif
