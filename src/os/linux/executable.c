/* The name of the executable, which the loader does not give. */
#include <errno.h>
#include <limits.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/atomic.h"
#include "os/linux/loader.h"
#include "os/linux/mapped_file.h"

static char own_name[PATH_MAX];
static uint64_t has_own_name;

/* After "ld.so PROGRAM", the kernel takes the loader for the executable. */
static bool was_run_by_loader(void) {
    bks_loaded_image image;
    return !getauxval(AT_BASE) && bks_loader_find(getauxval(AT_ENTRY), &image) &&
           bks_loaded_segment(&image.elf, BKS_PT_INTERP);
}

BKS_NOINLINE static ssize_t read_mapped_name(void) {
    bks_mapped_file file;
    uint64_t entry = getauxval(AT_ENTRY);
    if (!bks_find_mapped_file(entry, entry + 1, &file))
        return 0;
    size_t length = bks_min(strlen(file.path), sizeof own_name);
    memcpy(own_name, file.path, length);
    return (ssize_t)length;
}

/* At load, so that no walk makes a system call for it. */
__attribute__((constructor)) static void read_own_name(void) {
    int saved = errno;
    ssize_t length = was_run_by_loader() ? read_mapped_name()
                                         : readlink(BKS_OWN_EXECUTABLE, own_name, sizeof own_name);
    bks_atomic_store(&has_own_name, length > 0 && (size_t)length < sizeof own_name);
    errno = saved;
}

const char *bks_executable_name(void) {
    return bks_atomic_load(&has_own_name) ? own_name : BKS_OWN_EXECUTABLE;
}
