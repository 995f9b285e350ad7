/* swapping KIND MILLISECONDS ROUNDS [LIBRARY LIBRARY]
 *
 * Runs "alpha" from call_alpha and "beta" from call_beta in turn, at one address. Their frames
 * differ in size, and old return addresses lie where the other's table would look. */
#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include "profile/spin.h"
#include "support/gdb_list.h"

static const char *const names[] = {"alpha", "beta"};
static const unsigned char frames[] = {24, 8};
static char **libraries;
static unsigned char *page;

static spin_function *as_region(int which) {
    static bks_jit *jit;
    static bks_region region;
    CHECK((jit ? bks_jit_retire(jit, &region, 1, NULL) : bks_jit_create(NULL, &jit, NULL)) ==
          BKS_OK);
    region = commit_spin(jit, names[which], frames[which]);
    return (spin_function *)region.code.address;
}

static spin_function *in_perf_map(int which) {
    static FILE *map;
    char path[64];
    (void)snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    CHECK(map || (map = fopen(path, "w")));
    write_spin(page, frames[which]);
    (void)fprintf(map, "%lx %x %s\n", (unsigned long)page, SPIN_SIZE, names[which]);
    (void)fflush(map);
    return (spin_function *)page;
}

static void write_map_at_exit(void) { (void)in_perf_map(1); }

/* Only the last is ever named. */
static spin_function *named_at_exit(int which) {
    write_spin(page, frames[which]);
    CHECK(!which || !at_quick_exit(write_map_at_exit));
    return (spin_function *)page;
}

static gdb_entry entry;

gdb_descriptor __jit_debug_descriptor = {.version = 1};

enum { TEXT = 1, SYMBOLS, STRINGS, SECTIONS, TEXT_SIZE = 64 };

static struct object {
    Elf64_Ehdr header;
    Elf64_Shdr sections[SECTIONS];
    Elf64_Sym symbols[2];
    char strings[16];
} objects[2];

static spin_function *list_object(struct object *object, size_t size, int which) {
    __jit_debug_descriptor.first = NULL;
    write_spin(page, frames[which]);
    *object = (struct object){
        .header = {.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                   .e_type = ET_REL,
                   .e_machine = EM_X86_64,
                   .e_version = EV_CURRENT,
                   .e_shoff = offsetof(struct object, sections),
                   .e_ehsize = sizeof(Elf64_Ehdr),
                   .e_shentsize = sizeof(Elf64_Shdr),
                   .e_shnum = SECTIONS,
                   .e_shstrndx = STRINGS},
        .sections[TEXT] = {.sh_type = SHT_NOBITS,
                           .sh_flags = SHF_ALLOC | SHF_EXECINSTR,
                           .sh_addr = (uint64_t)page,
                           .sh_size = TEXT_SIZE},
        .sections[SYMBOLS] = {.sh_type = SHT_SYMTAB,
                              .sh_offset = offsetof(struct object, symbols),
                              .sh_size = sizeof object->symbols,
                              .sh_link = STRINGS,
                              .sh_entsize = sizeof(Elf64_Sym)},
        .sections[STRINGS] = {.sh_type = SHT_STRTAB,
                              .sh_offset = offsetof(struct object, strings),
                              .sh_size = sizeof object->strings},
        .symbols[1] = {.st_name = 1,
                       .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
                       .st_shndx = TEXT,
                       .st_size = SPIN_SIZE}};
    (void)snprintf(object->strings + 1, sizeof object->strings - 1, "%s", names[which]);
    entry = (gdb_entry){.object = object, .size = size};
    __asm__ volatile("" ::: "memory");
    __jit_debug_descriptor.first = &entry;
    return (spin_function *)page;
}

static spin_function *in_gdb_list(int which) {
    return list_object(objects, sizeof *objects, which);
}

/* The two differ only near the start. */
static spin_function *padded(int which) {
    static struct object large[(16 << 10) / sizeof(struct object)];
    return list_object(large, sizeof large, which);
}

/* Each keeps its object while it is out of the list, so only the code tells them apart. */
static spin_function *relinked(int which) {
    memset(page + SPIN_SIZE, which, TEXT_SIZE - SPIN_SIZE);
    return list_object(&objects[which], sizeof *objects, which);
}

/* It is always "alpha", with a word that changes back and forth. */
static spin_function *patched(int which) {
    memset(page + SPIN_SIZE, which, sizeof(uint64_t));
    return entry.object ? (spin_function *)page : in_gdb_list(0);
}

static spin_function *in_library(int which) {
    static void *library;
    if (library)
        dlclose(library);
    library = dlopen(libraries[which], RTLD_NOW);
    CHECK(library);
    return (spin_function *)dlsym(library, names[which]);
}

KEPT static void call_alpha(spin_function *code, double length) {
    FOR_MILLISECONDS(length)
    code(SPIN_TURNS);
    __asm__ volatile("nop"); /* or the two would be merged */
}

KEPT static void call_beta(spin_function *code, double length) {
    FOR_MILLISECONDS(length)
    code(SPIN_TURNS);
}

int main(int count, char **words) {
    static const struct {
        const char *name;
        spin_function *(*load)(int which);
    } kinds[] = {{"region", as_region}, {"map", in_perf_map},   {"late", named_at_exit},
                 {"gdb", in_gdb_list},  {"relinked", relinked}, {"patched", patched},
                 {"padded", padded},    {"library", in_library}};
    CHECK(count >= 4);
    size_t kind = 0;
    while (strcmp(words[1], kinds[kind].name) != 0)
        CHECK(++kind < sizeof kinds / sizeof *kinds);
    libraries = words + 4;
    page = mmap(NULL, SPIN_SIZE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS,
                -1, 0);
    printf("ready %d\n", getpid());
    (void)fflush(stdout);
    while (getchar() != EOF)
        continue;
    spin_function *first = NULL;
    for (long i = 0; i < 2 * strtol(words[3], NULL, 10); i++) {
        spin_function *code = kinds[kind].load(i % 2 != 0);
        CHECK(!first || code == first);
        first = code;
        (i % 2 ? call_beta : call_alpha)(code, strtod(words[2], NULL));
    }
    quick_exit(0);
}
