/* gcc links static programs without .eh_frame_hdr, so only the file says where .eh_frame is. */
#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/atomic.h"
#include "os/linux/loader.h"

/* Raw system calls, because libc's are cancellation points. */
static bool read_at(long file, uint64_t offset, void *buffer, size_t size) {
    return syscall(SYS_pread64, file, buffer, size, offset) == (long)size;
}

static bool find_section(long file, bks_elf_section *section) {
    static const char wanted[] = ".eh_frame";
    bks_elf_header header;
    bks_elf_section names;
    if (!read_at(file, 0, &header, sizeof header) ||
        !read_at(file, header.sections_offset + header.names_index * sizeof names, &names,
                 sizeof names))
        return false;
    for (size_t i = 0; i < header.section_count; i++) {
        char name[sizeof wanted];
        if (!read_at(file, header.sections_offset + i * sizeof *section, section, sizeof *section))
            return false;
        if (read_at(file, names.offset + section->name, name, sizeof name) &&
            !memcmp(name, wanted, sizeof name))
            return true;
    }
    return false;
}

bool bks_executable_eh_frame(uint64_t *link_address, uint64_t *size) {
    static uint64_t known_address;
    static uint64_t known_size; /* stored last */
    if (!bks_atomic_load(&known_size)) {
        int saved = errno;
        long file = syscall(SYS_openat, AT_FDCWD, "/proc/self/exe", O_RDONLY | O_CLOEXEC);
        bks_elf_section section;
        if (file >= 0 && find_section(file, &section)) {
            bks_atomic_store(&known_address, section.address);
            bks_atomic_store(&known_size, section.size);
        }
        if (file >= 0)
            syscall(SYS_close, file);
        errno = saved;
    }
    *size = bks_atomic_load(&known_size);
    *link_address = bks_atomic_load(&known_address);
    return *size != 0;
}
