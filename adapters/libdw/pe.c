/* mingw leaves DWARF in a PE image's sections. libdw reads ELF alone, so it gets a table of ELF
 * sections whose data are those. The few header fields that this takes are read here, because an
 * adapter sees only the public headers, and the core's PE parser is not worth a place in them. */
#include <stdlib.h>
#include <string.h>

#include "image.h"

enum {
    PE_HEADER_POINTER = 0x3c,
    PE_OPTIONAL_MAGIC_64 = 0x20b,
    COFF_SYMBOL_SIZE = 18,
    MAX_SECTIONS = 32,
    MAX_NAME = 24
};

typedef struct pe_header {
    char signature[4];
    uint16_t machine, section_count;
    uint32_t time, symbols, symbol_count;
    uint16_t optional_size, characteristics;
    uint16_t magic; /* the optional header begins here */
    uint8_t versions_and_sizes[22];
    uint64_t image_base;
} pe_header;

typedef struct pe_section {
    char name[8];
    uint32_t virtual_size, address, raw_size, offset;
    uint8_t relocations_and_flags[16];
} pe_section;

typedef struct facade {
    Elf64_Ehdr header;
    Elf64_Shdr sections[MAX_SECTIONS];
    char names[MAX_SECTIONS][MAX_NAME];
    byte_span contents[MAX_SECTIONS];
} facade;

static bool holds(byte_span file, uint64_t offset, uint64_t size) {
    return offset <= file.size && size <= file.size - offset;
}

static bool copy(byte_span file, uint64_t offset, void *out, size_t size) {
    return holds(file, offset, size) && memcpy(out, file.data + offset, size);
}

/* A name of over 8 bytes, as all of DWARF's are, is "/" and an offset into the string table. */
static const char *dwarf_name(byte_span file, const pe_header *header, const pe_section *section) {
    char digits[sizeof section->name] = {0};
    memcpy(digits, section->name + 1, sizeof digits - 1);
    uint64_t at = header->symbols + (uint64_t)header->symbol_count * COFF_SYMBOL_SIZE +
                  (uint32_t)strtoul(digits, NULL, 10);
    if (section->name[0] != '/' || at >= file.size)
        return NULL;
    const char *name = (const char *)file.data + at;
    bool ends = memchr(name, 0, file.size - at < MAX_NAME ? file.size - at : MAX_NAME);
    return ends && strncmp(name, ".debug_", 7) == 0 ? name : NULL;
}

static void add_section(facade *view, const char *name, byte_span contents) {
    uint16_t index = view->header.e_shnum++;
    memcpy(view->names[index], name, strlen(name) + 1);
    view->contents[index] = contents;
    view->sections[index] = (Elf64_Shdr){
        .sh_name = (uint32_t)index * MAX_NAME, .sh_type = SHT_PROGBITS, .sh_addralign = 1};
}

static void init_facade(facade *view) {
    *view = (facade){.header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64,
                                            ELFDATA2LSB, EV_CURRENT},
                                .e_type = ET_EXEC,
                                .e_machine = EM_X86_64,
                                .e_version = EV_CURRENT,
                                .e_shoff = offsetof(facade, sections),
                                .e_ehsize = sizeof(Elf64_Ehdr),
                                .e_shentsize = sizeof(Elf64_Shdr),
                                .e_shnum = 2,
                                .e_shstrndx = 1},
                     .sections[1] = {.sh_type = SHT_STRTAB,
                                     .sh_offset = offsetof(facade, names),
                                     .sh_size = sizeof view->names}};
}

bool image_adopt_pe(image *file, uint64_t *image_base) {
    byte_span bytes = image_bytes(file);
    uint32_t at;
    pe_header header;
    facade *view;
    if (!copy(bytes, PE_HEADER_POINTER, &at, sizeof at) || memcmp(bytes.data, "MZ", 2) != 0 ||
        !copy(bytes, at, &header, sizeof header) || memcmp(header.signature, "PE\0", 4) != 0 ||
        header.magic != PE_OPTIONAL_MAGIC_64 || !(view = image_allocate(file, sizeof *view)))
        return false;
    init_facade(view);
    uint64_t table = (uint64_t)at + offsetof(pe_header, magic) + header.optional_size;
    pe_section section;
    for (size_t i = 0; i < header.section_count && view->header.e_shnum < MAX_SECTIONS &&
                       copy(bytes, table + i * sizeof section, &section, sizeof section);
         i++) {
        const char *name = dwarf_name(bytes, &header, &section);
        size_t size =
            section.virtual_size < section.raw_size ? section.virtual_size : section.raw_size;
        if (name && holds(bytes, section.offset, size))
            add_section(view, name, (byte_span){bytes.data + section.offset, size});
    }
    Elf *elf = elf_memory((char *)view, sizeof *view);
    if (!elf)
        return false;
    for (size_t i = 2; i < view->header.e_shnum; i++) {
        Elf_Data *data = elf_getdata(elf_getscn(elf, i), NULL);
        if (data) {
            data->d_buf = (void *)view->contents[i].data;
            data->d_size = view->contents[i].size;
        }
    }
    file->container = file->elf;
    file->elf = elf;
    *image_base = header.image_base;
    return true;
}
