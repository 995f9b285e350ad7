/* All memory here comes from mmap(), since a handler has neither malloc() nor much stack. */
#include "files.h"

#include <sys/mman.h>

#ifdef HAVE_LZMA
#include <lzma.h>
#endif

#include "locate/debug_file.h"
#include "os/file.h"

static void *map_zeros(size_t size) {
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return data == MAP_FAILED ? NULL : data;
}

/* Takes over the mapping. */
static bks_elf parse_mapping(bks_span bytes) {
    bks_elf elf;
    if (bks_elf_parse(bytes, &elf, NULL) == BKS_OK)
        return elf;
    bks_os_unmap_file(bytes);
    return (bks_elf){0};
}

bks_elf standin_map_module(const bks_module *module) {
    bks_span bytes;
    if (!module->path || bks_os_map_file(module->path, &bytes, NULL) != BKS_OK)
        return (bks_elf){0};
    bks_elf elf = parse_mapping(bytes);
    /* A file may have been replaced on disk since the module was loaded. */
    bks_span id = {module->build_id, module->build_id_size};
    if (!id.size || bks_span_equals(id, bks_elf_build_id(&elf)))
        return elf;
    bks_os_unmap_file(elf.file);
    return (bks_elf){0};
}

static bool has_symbols(const bks_elf *file) {
    bks_elf_section section;
    return bks_elf_find_section(file, ".symtab", &section);
}

bks_elf standin_map_debug_file(const bks_elf *own, const bks_module *module) {
    bks_debug_file *found = map_zeros(sizeof *found);
    if (!found)
        return (bks_elf){0};
    /* By its build ID, the C library would get other names than libunwind gives. */
    const bks_debug_search search = {.name = module->name,
                                     .path = module->path,
                                     .build_id = {module->build_id, module->build_id_size},
                                     .link = bks_elf_debug_link(own),
                                     .is_by_link_only = true,
                                     .is_useful = has_symbols};
    (void)bks_debug_file_find(&search, found);
    bks_elf elf = found->elf;
    munmap(found, sizeof *found);
    return elf;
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

bks_elf standin_map_mini_debug_info(const bks_elf *own) {
    static const lzma_allocator allocator = {allocate, release, NULL};
    bks_elf_section section;
    bks_span packed = {0};
    if (bks_elf_find_section(own, ".gnu_debugdata", &section))
        (void)bks_elf_section_bytes(own, &section, &packed);
    uint8_t *unpacked = packed.size ? map_zeros(LARGEST_UNPACKED) : NULL;
    if (!unpacked)
        return (bks_elf){0};
    uint64_t limit = LARGEST_UNPACKED;
    size_t consumed = 0;
    size_t size = 0;
    if (lzma_stream_buffer_decode(&limit, 0, &allocator, packed.data, &consumed, packed.size,
                                  unpacked, &size, LARGEST_UNPACKED) == LZMA_OK)
        return parse_mapping((bks_span){unpacked, LARGEST_UNPACKED});
    munmap(unpacked, LARGEST_UNPACKED);
    return (bks_elf){0};
}

#else

bks_elf standin_map_mini_debug_info(const bks_elf *own) {
    (void)own;
    return (bks_elf){0};
}

#endif
