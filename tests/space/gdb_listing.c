/* Walks through objects on the GDB JIT list that are laid out as PHP's and LuaJIT's are.
 * Usage: gdb_listing ENCODING (walk | park), with the table's pointer encoding in hexadecimal. */
#include <backstair/crash.h>
#include <backstair/symbol.h>
#include <elf.h>
#include <stddef.h>

#include "space/foreign_walk.h"
#include "support/gdb_list.h"

gdb_descriptor __jit_debug_descriptor = {.version = 1}; /* NOLINT(readability-identifier-naming) */

enum { FUNCTIONS = 2, TEXT = 1, GOT, FRAMES, SYMBOLS, NAMES, SECTIONS };
enum { PCREL = 0x10, TEXTREL = 0x20, DATAREL = 0x30, BASE_MASK = 0x70, INDIRECT = 0x80 };

typedef struct object {
    Elf64_Ehdr header;
    Elf64_Shdr sections[SECTIONS];
    Elf64_Sym symbols[1 + FUNCTIONS];
    uint8_t frames[256];
    char names[128];
} object;

static uint32_t add_name(object *o, const char *name) {
    uint32_t at = (uint32_t)o->sections[NAMES].sh_size;
    o->sections[NAMES].sh_size += strlen(name) + 1;
    memcpy(o->names + at, name, strlen(name) + 1);
    return at;
}

static void add_section(object *o, size_t index, const char *name, Elf64_Shdr section) {
    section.sh_name = add_name(o, name);
    o->sections[index] = section;
}

/* `page` holds the table's supposed address, the GOT and the code, in that order. */
static void write_object(object *o, uint8_t *page, uint8_t encoding, unsigned round,
                         foreign_function *functions) {
    uint8_t **got = (uint8_t **)(page + 512), *text = page + 1024;
    *o = (object){
        .header = {.e_ident = {ELFMAG0, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                   .e_type = ET_REL,
                   .e_machine = EM_X86_64,
                   .e_version = EV_CURRENT,
                   .e_shoff = offsetof(object, sections),
                   .e_ehsize = sizeof o->header,
                   .e_shentsize = sizeof *o->sections,
                   .e_shnum = SECTIONS,
                   .e_shstrndx = NAMES},
        .sections[NAMES] = {
            .sh_type = SHT_STRTAB, .sh_offset = offsetof(object, names), .sh_size = 1}};
    foreign_function described[FUNCTIONS];
    for (unsigned i = 0; i < FUNCTIONS; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "traced_%u_%u", round, i);
        described[i] = functions[i] = foreign_write_code(text + i * FOREIGN_SPACING, round + i);
        got[i] = functions[i].code;
        if (encoding & INDIRECT)
            described[i].code = (uint8_t *)&got[i];
        o->symbols[1 + i] = (Elf64_Sym){
            add_name(o, name), ELF64_ST_INFO(STB_GLOBAL, STT_FUNC), 0, TEXT, i * FOREIGN_SPACING,
            FOREIGN_SIZE};
    }
    const uint64_t bases[8] = {[PCREL >> 4] = (uintptr_t)page - (uintptr_t)o->frames,
                               [TEXTREL >> 4] = (uintptr_t)text,
                               [DATAREL >> 4] = (uintptr_t)got};
    size_t size = foreign_write_table(o->frames, described, FUNCTIONS, encoding,
                                      bases[(encoding & BASE_MASK) >> 4]);
    add_section(o, TEXT, ".text",
                (Elf64_Shdr){.sh_type = SHT_NOBITS,
                             .sh_flags = SHF_ALLOC | SHF_EXECINSTR,
                             .sh_addr = (uintptr_t)text,
                             .sh_size = FUNCTIONS * FOREIGN_SPACING});
    add_section(
        o, GOT, ".got",
        (Elf64_Shdr){.sh_type = SHT_NOBITS, .sh_flags = SHF_ALLOC, .sh_addr = (uintptr_t)got});
    add_section(o, FRAMES, ".eh_frame",
                (Elf64_Shdr){.sh_type = SHT_PROGBITS,
                             .sh_flags = SHF_ALLOC,
                             .sh_addr = (encoding & BASE_MASK) == PCREL ? (uintptr_t)page : 0,
                             .sh_offset = offsetof(object, frames),
                             .sh_size = size});
    add_section(o, SYMBOLS, ".symtab",
                (Elf64_Shdr){.sh_type = SHT_SYMTAB,
                             .sh_offset = offsetof(object, symbols),
                             .sh_size = sizeof o->symbols,
                             .sh_link = NAMES,
                             .sh_info = 1,
                             .sh_entsize = sizeof *o->symbols});
}

static bks_symbolizer *symbolizer;

static const char *name_at(const void *pc) {
    const bks_symbol *symbol;
    CHECK(bks_symbolizer_find(symbolizer, (uintptr_t)pc - 1, &symbol) == BKS_OK);
    return symbol->function ? symbol->function : "none";
}

static void walk_and_name(void *const *rest) {
    expect_whole(rest);
    printf("%s %s\n", name_at(expected.frames[0]), name_at(expected.frames[1]));
    CHECK(fflush(stdout) == 0);
    bks_crash_print_stack(
        NULL, &(bks_crash_options){.size = sizeof(bks_crash_options), .descriptor = STDOUT_FILENO});
}

int main(int count, char **arguments) {
    CHECK(count == 3 &&
          bks_symbolizer_create(bks_target_self(), NULL, &symbolizer, NULL) == BKS_OK);
    uint8_t encoding = (uint8_t)strtoul(arguments[1], NULL, 16);
    uint8_t *page = foreign_map(FOREIGN_PAGE), *stored = foreign_map(FOREIGN_PAGE);
    foreign_function functions[FUNCTIONS];
    gdb_entry ours = {NULL, NULL, stored, sizeof(object)}, gone = {&ours, NULL, (void *)8, 4096};
    __jit_debug_descriptor.first = &gone;
    for (unsigned round = 0; round < 2; round++) {
        write_object((object *)stored, page, encoding, round, functions);
        run_chain(functions, FUNCTIONS, strcmp(arguments[2], "park") ? walk_and_name : park);
    }
    gone.next = &gone;
    run_chain(functions, FUNCTIONS, expect_stop);
    gone.next = &ours;
    CHECK(munmap(stored, FOREIGN_PAGE) == 0);
    run_chain(functions, FUNCTIONS, expect_stop);
    printf("%s\n", name_at(expected.frames[0]));
    bks_symbolizer_destroy(symbolizer);
    __jit_debug_descriptor.first = NULL;
    return 0;
}
