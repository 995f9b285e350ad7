/* All memory here comes from mmap(), since a handler has neither malloc() nor much stack. */
#include "files.h"

#include <limits.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef HAVE_LZMA
#include <lzma.h>
#endif

#include "../../src/os/linux/regular_file.h"

bytes standin_sections(bytes file, Elf64_Ehdr *header) {
    if (!item_at(file, 0, header, sizeof *header) ||
        memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 || header->e_ident[EI_CLASS] != ELFCLASS64)
        return (bytes){0};
    return part(file, header->e_shoff, header->e_shnum * sizeof(Elf64_Shdr));
}

static bytes section_named(bytes file, const char *name) {
    Elf64_Ehdr header;
    Elf64_Shdr section;
    bytes sections = standin_sections(file, &header);
    if (!sections.size || !item_at(sections, header.e_shstrndx, &section, sizeof section))
        return (bytes){0};
    bytes names = part(file, section.sh_offset, section.sh_size);
    for (uint64_t i = 0; item_at(sections, i, &section, sizeof section); i++)
        if (!strcmp(string_in(rest(names, section.sh_name)), name))
            return part(file, section.sh_offset, section.sh_size);
    return (bytes){0};
}

static void *map_zeros(size_t size) {
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return data == MAP_FAILED ? NULL : data;
}

void standin_unmap(bytes mapping) {
    if (mapping.size)
        munmap((void *)mapping.data, mapping.size);
}

static bytes map_file(const char *path) {
    struct stat info;
    int file = bks_open_regular(path, false, &info);
    if (file < 0)
        return (bytes){0};
    void *data = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    return data == MAP_FAILED ? (bytes){0} : (bytes){data, (uint64_t)info.st_size};
}

/* A file may have been replaced on disk since the module was loaded. */
static bytes map_same_build(const char *path, const bks_module *module) {
    bytes file = map_file(path);
    if (!file.size || !module->build_id_size ||
        memmem(file.data, file.size, module->build_id, module->build_id_size))
        return file;
    standin_unmap(file);
    return (bytes){0};
}

bytes standin_map_module(const bks_module *module) { return map_same_build(module->path, module); }

#define DEBUG_ROOT "/usr/lib/debug"
#define DEBUG_SUBFOLDER ".debug/"

typedef struct link_paths {
    char folder[PATH_MAX];
    char candidate[sizeof DEBUG_ROOT + PATH_MAX + sizeof DEBUG_SUBFOLDER + NAME_MAX];
} link_paths;

/* Leaves the folder, with its last slash, in zeroed `folder`. /proc/self/exe is a link to follow.
 */
static bool find_folder(const char *path, char folder[PATH_MAX]) {
    if (strlen(path) >= PATH_MAX)
        return false;
    if (strcmp(path, "/proc/self/exe") != 0 || readlink(path, folder, PATH_MAX - 1) < 0)
        memcpy(folder, path, strlen(path) + 1);
    char *slash = strrchr(folder, '/');
    if (slash)
        slash[1] = 0;
    return slash;
}

bytes standin_map_debug_link(bytes file, const bks_module *module) {
    static const struct {
        const char *before, *after;
    } places[] = {{"", ""}, {"", DEBUG_SUBFOLDER}, {DEBUG_ROOT, ""}};
    const char *name = string_in(section_named(file, ".gnu_debuglink"));
    /* Without a build ID, only a checksum of the whole file could tell a stale one. */
    if (!module->build_id_size || !*name || strlen(name) > NAME_MAX || strchr(name, '/'))
        return (bytes){0};
    link_paths *paths = map_zeros(sizeof *paths);
    if (!paths)
        return (bytes){0};
    bytes found = {0};
    size_t count = find_folder(module->path, paths->folder) ? sizeof places / sizeof *places : 0;
    for (size_t i = 0; i < count && !found.size; i++) {
        char *end = stpcpy(stpcpy(paths->candidate, places[i].before), paths->folder);
        stpcpy(stpcpy(end, places[i].after), name);
        /* A debug file in another folder may have the module's own name. */
        found = map_same_build(paths->candidate, module);
        if (found.size && !section_named(found, ".symtab").size) {
            standin_unmap(found);
            found = (bytes){0};
        }
    }
    munmap(paths, sizeof *paths);
    return found;
}

#ifdef HAVE_LZMA

enum { LARGEST_UNPACKED = 1 << 27, BLOCK_HEADER = 16 };

/* liblzma passes a count of 1, and keeps sizes within the limit that it is given. */
static void *allocate(void *context, size_t count, size_t size) {
    (void)context;
    size_t whole = BLOCK_HEADER + count * size;
    char *block = map_zeros(whole);
    if (!block)
        return NULL;
    memcpy(block, &whole, sizeof whole);
    return block + BLOCK_HEADER;
}

static void release(void *context, void *memory) {
    (void)context;
    if (!memory)
        return;
    char *block = (char *)memory - BLOCK_HEADER;
    size_t whole;
    memcpy(&whole, block, sizeof whole);
    munmap(block, whole);
}

bytes standin_map_mini_debug_info(bytes file) {
    static const lzma_allocator allocator = {allocate, release, NULL};
    bytes packed = section_named(file, ".gnu_debugdata");
    uint8_t *unpacked = packed.size ? map_zeros(LARGEST_UNPACKED) : NULL;
    if (!unpacked)
        return (bytes){0};
    uint64_t limit = LARGEST_UNPACKED;
    size_t consumed = 0;
    size_t size = 0;
    if (lzma_stream_buffer_decode(&limit, 0, &allocator, packed.data, &consumed, packed.size,
                                  unpacked, &size, LARGEST_UNPACKED) == LZMA_OK)
        return (bytes){unpacked, LARGEST_UNPACKED};
    munmap(unpacked, LARGEST_UNPACKED);
    return (bytes){0};
}

#else

bytes standin_map_mini_debug_info(bytes file) {
    (void)file;
    return (bytes){0};
}

#endif
