/* glibc 2.35 and later answer through _dl_find_object(). Elsewhere we follow the list that loaders
 * keep for debuggers, with guarded reads, since glibc frees its nodes on dlclose(). Unlike a
 * snapshot, that also finds a library that was loaded a moment ago. */
#include "os/linux/loader.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <sys/auxv.h>

#include "os/self.h"

enum { MOST_IMAGES = 1 << 14 };

static uint64_t auxiliary(unsigned long type) {
    int saved = errno;
    uint64_t value = getauxval(type);
    errno = saved;
    return value;
}

static bool holds(const bks_loaded_image *image, uint64_t address) {
    return bks_loaded_segment_of(&image->elf, address);
}

/* The linker defines it if our own image maps its ELF header. */
extern const bks_elf_header __ehdr_start __attribute__((weak, visibility("hidden")));

static void describe_executable(bks_loaded_image *image) {
    uint64_t table = auxiliary(AT_PHDR);
    bks_loaded_elf *elf = &image->elf;
    *image =
        (bks_loaded_image){.elf = {&bks_direct_memory, 0, bks_pointer(table), auxiliary(AT_PHNUM)}};
    for (const bks_elf_segment *s = elf->segments; s < elf->segments + elf->segment_count; s++) {
        if (s->type == PT_PHDR) {
            elf->bias = table - s->address;
            return;
        }
        /* A static program may lack PT_PHDR, but then we are part of it. */
        if (s->type == PT_LOAD && !s->offset && &__ehdr_start &&
            bks_address(&__ehdr_start) + __ehdr_start.segments_offset == table)
            elf->bias = bks_address(&__ehdr_start) - s->address;
    }
}

/* The first page of a library holds its ELF header and, from any linker, its program headers. */
static bool describe_library(uint64_t start, uint64_t bias, const char *name, const void *link_map,
                             bks_loaded_image *image) {
    *image = (bks_loaded_image){.name = name, .link_map = link_map};
    if (!bks_loaded_here(start, bias, &image->elf))
        return false;
    uint64_t table = bks_address(image->elf.segments);
    uint64_t size = image->elf.segment_count * sizeof(bks_elf_segment);
    return bks_fits(table - start, size, BKS_SMALLEST_PAGE) ||
           (bks_os_page_is_readable(table) && bks_os_page_is_readable(table + size - 1));
}

static uint64_t first_link_map(const bks_loaded_image *executable) {
    const struct r_debug *debug = bks_pointer(bks_loaded_dynamic_value(&executable->elf, DT_DEBUG));
    return debug ? bks_address(debug->r_map) : 0;
}

BKS_NOINLINE static bool search_list(uint64_t address, bks_loaded_image *image) {
    describe_executable(image);
    if (holds(image, address))
        return true;
    uint64_t at = first_link_map(image);
    uint64_t vdso = auxiliary(AT_SYSINFO_EHDR);
    if (vdso && describe_library(vdso, vdso, "[vdso]", NULL, image) && holds(image, address))
        return true;

    /* A library is linked at address 0, so its bias is its start. */
    struct link_map best = {0};
    uint64_t best_at = 0;
    struct link_map node;
    for (size_t count = 0;
         at && count < MOST_IMAGES && bks_os_guarded_read(at, &node, sizeof node) == BKS_OK;
         count++) {
        if (node.l_addr <= address && node.l_addr > best.l_addr) {
            best = node;
            best_at = at;
        }
        at = bks_address(node.l_next);
    }
    return best_at && bks_os_page_is_readable(best.l_addr) &&
           describe_library(best.l_addr, best.l_addr, best.l_name, bks_pointer(best_at), image) &&
           holds(image, address);
}

#if defined(DLFO_STRUCT_HAS_EH_DBASE) && !defined(BKS_WITHOUT_DL_FIND_OBJECT)

bool bks_loader_find(uint64_t address, bks_loaded_image *image) {
    struct dl_find_object found;
    if (_dl_find_object(bks_pointer(address), &found) != 0)
        /* In a static program, glibc knows only some of the executable's segments. */
        return !auxiliary(AT_BASE) && search_list(address, image);
    const struct link_map *map = found.dlfo_link_map;
    if (*map->l_name)
        return describe_library(bks_address(found.dlfo_map_start), map->l_addr, map->l_name, map,
                                image);
    describe_executable(image);
    return true;
}

uint64_t bks_loader_first_page(uint64_t address) {
    struct dl_find_object found;
    return _dl_find_object(bks_pointer(address), &found) ? 0 : bks_address(found.dlfo_map_start);
}

/* Whatever precedes the loader in its list was loaded at start-up, and those nodes never change. */
static bool came_at_start(const struct link_map *map) {
    struct dl_find_object loader;
    if (_dl_find_object(bks_pointer(auxiliary(AT_BASE)), &loader) != 0)
        return false;
    for (const struct link_map *at = loader.dlfo_link_map; at; at = at->l_prev)
        if (at == map)
            return true;
    return false;
}

#else

bool bks_loader_find(uint64_t address, bks_loaded_image *image) {
    return search_list(address, image);
}

uint64_t bks_loader_first_page(uint64_t address) {
    (void)address;
    return 0;
}

static bool came_at_start(const struct link_map *map) {
#ifdef __GLIBC__
    /* As far as the loader's own node, the list dates from start-up and never changes. */
    bks_loaded_image executable;
    describe_executable(&executable);
    uint64_t loader = auxiliary(AT_BASE);
    const struct link_map *at = loader ? bks_pointer(first_link_map(&executable)) : NULL;
    while (at && at != map && at->l_addr != loader)
        at = at->l_next;
    return at == map;
#else
    (void)map; /* musl's dlclose() does nothing */
    return true;
#endif
}

#endif

bool bks_loader_never_unloads(const bks_loaded_image *image) {
    /* If our own image goes, the cache goes with it. */
    return !image->link_map || holds(image, (uint64_t)(uintptr_t)bks_loader_find) ||
           came_at_start(image->link_map);
}
