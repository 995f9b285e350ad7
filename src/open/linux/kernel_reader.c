/* The core needs libc alone, so the reader of kernel dumps is found when a dump needs it. */
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "open/host.h"

#define TEXT(number) #number
#define SONAME(name, major) name ".so." TEXT(major)
#define CORE_NAME SONAME("libbackstair", BKS_VERSION_MAJOR)
#define READER_NAME SONAME("libbackstair-kernel", BKS_VERSION_MAJOR)

#pragma weak bks_target_open_kernel

static bool find_shared_core(char path[PATH_MAX]) {
    static const char inside = 0;
    Dl_info self;
    return dladdr(&inside, &self) && realpath(self.dli_fname, path) &&
           !strncmp(strrchr(path, '/') + 1, CORE_NAME, strlen(CORE_NAME));
}

bks_status bks_find_kernel_opener(bks_kernel_opener **opener, bks_error *error) {
    enum { FLAGS = RTLD_LAZY | RTLD_NODELETE };
    *opener = bks_target_open_kernel;
    if (*opener)
        return BKS_OK;
    /* Beside a static core, the shared reader would bring in a second core and make its targets. */
    char path[PATH_MAX + sizeof READER_NAME];
    if (!find_shared_core(path))
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "to read kernel dumps, a program that links libbackstair statically must "
                        "link libbackstair-kernel too");
    memcpy(strrchr(path, '/') + 1, READER_NAME, sizeof READER_NAME);
    void *library = dlopen(access(path, F_OK) == 0 ? path : READER_NAME, FLAGS);
    if (library)
        *(void **)opener = dlsym(library, "bks_target_open_kernel");
    if (!*opener)
        bks_error_set(error, BKS_ERROR_UNSUPPORTED,
                      "to read kernel dumps, install " READER_NAME " beside " CORE_NAME " (%s)",
                      dlerror());
    if (library)
        dlclose(library);
    return *opener ? BKS_OK : BKS_ERROR_UNSUPPORTED;
}
