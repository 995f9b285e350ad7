/* The name of the executable, which the loader does not give. */
#include <errno.h>
#include <limits.h>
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
