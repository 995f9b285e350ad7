/* The structures and numbers of PE32+ images and COFF objects, for hosts without <winnt.h> too. */
#ifndef BKS_IMAGE_PE_LAYOUT_H
#define BKS_IMAGE_PE_LAYOUT_H

#include <stdint.h>

enum {
    BKS_PE_DOS_MAGIC = 0x5a4d,     /* "MZ" */
    BKS_PE_DOS_LINK_OFFSET = 0x3c, /* holds the offset of the signature */
    BKS_PE_SIGNATURE = 0x4550,     /* "PE\0\0"; the COFF header follows it */
    BKS_PE_MAGIC_64 = 0x20b
};

enum { BKS_COFF_I386 = 0x14c, BKS_COFF_AMD64 = 0x8664, BKS_COFF_ARM64 = 0xaa64 };

typedef struct bks_coff_header {
    uint16_t machine, section_count;
    uint32_t timestamp, symbols_offset, symbol_count;
    uint16_t optional_size, characteristics;
} bks_coff_header;

/* The header of an object with 32-bit section numbers ("bigobj"). */
typedef struct bks_coff_big_header {
    uint16_t zero, all_ones, version, machine;
    uint32_t timestamp;
    uint8_t class_id[16];
    uint32_t unused[4];
    uint32_t section_count, symbols_offset, symbol_count;
} bks_coff_big_header;

enum {
    BKS_PE_DIRECTORY_EXPORT = 0,
    BKS_PE_DIRECTORY_IMPORT = 1,
    BKS_PE_DIRECTORY_EXCEPTION = 3,
    BKS_PE_DIRECTORY_DEBUG = 6,
    BKS_PE_DIRECTORY_IMPORT_ADDRESSES = 12,
    BKS_PE_DIRECTORY_COUNT = 16
};

typedef struct bks_pe_directory {
    uint32_t rva, size;
} bks_pe_directory;

typedef struct bks_pe_optional_header {
    uint16_t magic;
    uint8_t linker_major, linker_minor;
    uint32_t code_size, data_size, bss_size, entry, code_base;
    uint64_t image_base;
    uint32_t section_alignment, file_alignment;
    uint16_t os_major, os_minor, image_major, image_minor, subsystem_major, subsystem_minor;
    uint32_t win32_version, image_size, headers_size, checksum;
    uint16_t subsystem, dll_characteristics;
    uint64_t stack_reserve, stack_commit, heap_reserve, heap_commit;
    uint32_t loader_flags, directory_count;
    bks_pe_directory directories[BKS_PE_DIRECTORY_COUNT];
} bks_pe_optional_header;

typedef struct bks_coff_section {
    char name[8];
    uint32_t virtual_size, rva, raw_size, raw_offset, relocations_offset, lines_offset;
    uint16_t relocation_count, line_count;
    uint32_t flags;
} bks_coff_section;

#define BKS_SCN_CODE 0x00000020U
#define BKS_SCN_INITIALIZED 0x00000040U
#define BKS_SCN_INFO 0x00000200U
#define BKS_SCN_REMOVE 0x00000800U
#define BKS_SCN_MANY_RELOCATIONS 0x01000000U
#define BKS_SCN_DISCARDABLE 0x02000000U
#define BKS_SCN_EXECUTE 0x20000000U
#define BKS_SCN_READ 0x40000000U
#define BKS_SCN_WRITE 0x80000000U

/* These records are not aligned in a file, so they are read field by field. */
enum { BKS_COFF_SYMBOL_SIZE = 18, BKS_COFF_BIG_SYMBOL_SIZE = 20, BKS_COFF_RELOCATION_SIZE = 10 };

enum { BKS_COFF_UNDEFINED = 0, BKS_COFF_ABSOLUTE = -1 }; /* section numbers */
enum { BKS_COFF_TYPE_FUNCTION = 0x20 };
enum { BKS_COFF_CLASS_EXTERNAL = 2, BKS_COFF_CLASS_FILE = 103, BKS_COFF_CLASS_WEAK_EXTERNAL = 105 };

enum {
    BKS_REL_AMD64_ADDR64 = 1,
    BKS_REL_AMD64_ADDR32NB = 3,
    BKS_REL_AMD64_REL32 = 4, /* the next five have 1 to 5 more bytes before the next instruction */
    BKS_REL_AMD64_REL32_5 = 9,
    BKS_REL_AMD64_SECTION = 10,
    BKS_REL_AMD64_SECREL = 11
};

enum { BKS_PE_DEBUG_CODEVIEW = 2, BKS_PE_CODEVIEW_RSDS = 0x53445352 };

typedef struct bks_pe_debug_entry {
    uint32_t characteristics, timestamp;
    uint16_t major, minor;
    uint32_t type, size, rva, offset;
} bks_pe_debug_entry;

/* One for each DLL. `names` and `addresses` are arrays of words that run side by side. */
typedef struct bks_pe_import_header {
    uint32_t names, timestamp, forwarders, library, addresses;
} bks_pe_import_header;

typedef struct bks_pe_export_header {
    uint32_t characteristics, timestamp;
    uint16_t major, minor;
    uint32_t name, ordinal_base, address_count, name_count, addresses, names, ordinals;
} bks_pe_export_header;

_Static_assert(sizeof(bks_coff_header) == 20 && sizeof(bks_coff_big_header) == 56 &&
                   sizeof(bks_pe_optional_header) == 240 && sizeof(bks_coff_section) == 40 &&
                   sizeof(bks_pe_debug_entry) == 28 && sizeof(bks_pe_export_header) == 40,
               "the structures match the format");

#endif
