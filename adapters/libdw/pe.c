/* mingw leaves DWARF in a PE image's sections. libdw reads ELF alone, so it gets a table of ELF
 * sections whose data are those. */
#include "image/pe/pe.h"

#include "image.h"

enum { MAX_SECTIONS = 32, MAX_NAME = 24 };

typedef struct facade {
    Elf64_Ehdr header;
    Elf64_Shdr sections[MAX_SECTIONS];
    char names[MAX_SECTIONS][MAX_NAME];
    bks_span contents[MAX_SECTIONS];
} facade;

static void add_section(facade *view, bks_coff_name name, bks_span contents) {
    uint16_t index = view->header.e_shnum++;
    memcpy(view->names[index], name.text, (size_t)name.length);
    view->contents[index] = contents;
    view->sections[index] = (Elf64_Shdr){
        .sh_name = (uint32_t)index * MAX_NAME, .sh_type = SHT_PROGBITS, .sh_addralign = 1};
}

static void init_facade(facade *view) {
    *view = (facade){.header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64,
                                            ELFDATA2LSB, EV_CURRENT},
                                .e_type = ET_EXEC,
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
    static const char prefix[] = ".debug_";
    bks_pe pe;
    if (bks_pe_parse(image_bytes(file), BKS_PE_FILE, &pe, NULL) != BKS_OK)
        return false;
    facade *view = image_allocate(file, sizeof *view);
    if (!view)
        return false;
    init_facade(view);
    bks_coff_section section;
    for (size_t i = 0;
         view->header.e_shnum < MAX_SECTIONS && bks_coff_section_at(&pe.coff, i, &section); i++) {
        bks_coff_name name = bks_coff_section_name(&pe.coff, i);
        bks_span bytes;
        if (name.length >= (int)strlen(prefix) && name.length < MAX_NAME &&
            !memcmp(name.text, prefix, strlen(prefix)) &&
            bks_coff_section_bytes(&pe.coff, &section, &bytes))
            add_section(view, name,
                        (bks_span){bytes.data, bks_min(bytes.size, section.virtual_size)});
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
    *image_base = pe.header.image_base;
    return true;
}
