/* What the loader does not say of the executable: its name, and where .eh_frame is in a static one,
 * which gcc links without .eh_frame_hdr. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/atomic.h"
#include "os/linux/loader.h"

static char own_name[PATH_MAX];
static uint64_t has_own_name;

/* At load, so that no walk makes a system call for it. */
__attribute__((constructor)) static void read_own_name(void) {
    int saved = errno;
    ssize_t length = readlink(BKS_OWN_EXECUTABLE, own_name, sizeof own_name);
    bks_atomic_store(&has_own_name, length > 0 && (size_t)length < sizeof own_name);
    errno = saved;
}

const char *bks_executable_name(void) {
    return bks_atomic_load(&has_own_name) ? own_name : BKS_OWN_EXECUTABLE;
}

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
        long file = syscall(SYS_openat, AT_FDCWD, BKS_OWN_EXECUTABLE, O_RDONLY | O_CLOEXEC);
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
