/* Preloaded, it puts copies in place of the read-only segments of the program and of libc, as
 * loaders for huge pages do. REMAP_ONTO is "memory" or "memfd". REMAP_PART is "all", "headers",
 * "code", or "data" for the writable segments as well as all others. */
#include <link.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static bool is_set(const char *name, const char *value) {
    const char *found = getenv(name);
    return found && !strcmp(found, value);
}

static void replace(char *start, size_t size, int protection) {
    int file = is_set("REMAP_ONTO", "memfd") ? memfd_create("text", MFD_CLOEXEC) : -1;
    if (file >= 0 && ftruncate(file, (off_t)size) != 0)
        abort();
    void *copy = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, file, 0);
    if (copy == MAP_FAILED || mprotect(memcpy(copy, start, size), size, protection) != 0 ||
        mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) != start)
        abort();
}

static int remap_image(struct dl_phdr_info *image, size_t size, void *context) {
    (void)size, (void)context;
    if (*image->dlpi_name && !strstr(image->dlpi_name, "libc.so"))
        return 0;
    uintptr_t page = (uintptr_t)getpagesize();
    for (const Elf64_Phdr *s = image->dlpi_phdr; s < image->dlpi_phdr + image->dlpi_phnum; s++) {
        bool is_code = s->p_flags & PF_X;
        bool is_chosen = is_set("REMAP_PART", "all") || (is_set("REMAP_PART", "code") && is_code) ||
                         (is_set("REMAP_PART", "headers") && !s->p_offset);
        uintptr_t start = (image->dlpi_addr + s->p_vaddr) & -page;
        uintptr_t end = (image->dlpi_addr + s->p_vaddr + s->p_memsz + page - 1) & -page;
        bool is_data = s->p_flags & PF_W;
        int protection = PROT_READ | (is_code ? PROT_EXEC : 0) | (is_data ? PROT_WRITE : 0);
        if (s->p_type == PT_LOAD && (is_set("REMAP_PART", "data") || (is_chosen && !is_data)))
            replace((char *)start, end - start, protection);
    }
    return 0;
}

__attribute__((constructor)) static void remap(void) { dl_iterate_phdr(remap_image, NULL); }
