/* The structures and numbers of 64-bit ELF that we use, for hosts without <elf.h> too. */
#ifndef BKS_IMAGE_ELF_LAYOUT_H
#define BKS_IMAGE_ELF_LAYOUT_H

#include <stdint.h>

#define BKS_ELF_MAGIC "\177ELF"

typedef struct bks_elf_header {
    char magic[4];
    uint8_t word_class, byte_order, ident_version, os_abi;
    uint8_t padding[8];
    uint16_t type, machine;
    uint32_t version;
    uint64_t entry, segments_offset, sections_offset;
    uint32_t flags;
    uint16_t header_size, segment_size, segment_count, section_size, section_count, names_index;
} bks_elf_header;

typedef struct bks_elf_segment {
    uint32_t type, flags;
    uint64_t offset, address, physical_address, file_size, memory_size, alignment;
} bks_elf_segment;

typedef struct bks_elf_section {
    uint32_t name, type;
    uint64_t flags, address, offset, size;
    uint32_t link, info;
    uint64_t alignment, entry_size;
} bks_elf_section;

typedef struct bks_elf_symbol {
    uint32_t name;
    uint8_t info; /* binding << 4 | type */
    uint8_t other;
    uint16_t section;
    uint64_t value, size;
} bks_elf_symbol;

typedef struct bks_elf_rela {
    uint64_t offset;
    uint32_t type, symbol;
    int64_t addend;
} bks_elf_rela;

typedef struct bks_elf_dynamic {
    uint64_t tag, value;
} bks_elf_dynamic;

enum { BKS_ELFCLASS64 = 2, BKS_ELFDATA2LSB = 1, BKS_ELFOSABI_HPUX = 1 };
enum { BKS_ET_REL = 1, BKS_ET_EXEC = 2, BKS_ET_DYN = 3, BKS_ET_CORE = 4 };
enum {
    BKS_PT_LOAD = 1,
    BKS_PT_DYNAMIC = 2,
    BKS_PT_INTERP = 3,
    BKS_PT_NOTE = 4,
    BKS_PT_GNU_EH_FRAME = 0x6474e550
};
enum {
    BKS_DT_HASH = 4,
    BKS_DT_STRTAB = 5,
    BKS_DT_SYMTAB = 6,
    BKS_DT_STRSZ = 10,
    BKS_DT_SYMENT = 11,
    BKS_DT_DEBUG = 21,
    BKS_DT_FLAGS = 30,
    BKS_DT_GNU_HASH = 0x6ffffef5
};
enum { BKS_DF_TEXTREL = 4 };
enum { BKS_PF_X = 1, BKS_PF_W = 2, BKS_PF_R = 4 };
enum {
    BKS_SHT_PROGBITS = 1,
    BKS_SHT_SYMTAB = 2,
    BKS_SHT_STRTAB = 3,
    BKS_SHT_RELA = 4,
    BKS_SHT_NOTE = 7,
    BKS_SHT_NOBITS = 8,
    BKS_SHT_DYNSYM = 11,
    BKS_SHT_SYMTAB_SHNDX = 18
};
enum { BKS_SHF_WRITE = 1, BKS_SHF_ALLOC = 2, BKS_SHF_EXECINSTR = 4, BKS_SHF_COMPRESSED = 0x800 };
enum {
    BKS_SHN_UNDEF = 0,
    BKS_SHN_LORESERVE = 0xff00,
    BKS_SHN_XINDEX = 0xffff,
    BKS_PN_XNUM = 0xffff
};
enum {
    BKS_STT_NOTYPE = 0,
    BKS_STT_OBJECT = 1,
    BKS_STT_FUNC = 2,
    BKS_STT_SECTION = 3,
    BKS_STT_FILE = 4,
    BKS_STT_GNU_IFUNC = 10
};
enum { BKS_STT_MASK = 15 }; /* of a symbol's `info` */
enum { BKS_STB_LOCAL = 0, BKS_STB_GLOBAL = 1, BKS_STB_WEAK = 2 };
enum { BKS_NT_GNU_BUILD_ID = 3 };

/* What Linux calls the mapping of the image that it gives every process. */
#define BKS_VDSO_NAME "[vdso]"

#endif
