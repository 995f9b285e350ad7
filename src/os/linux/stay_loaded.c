#include <dlfcn.h>

#include "os/linux/loader.h"
#include "os/unload.h"

void bks_os_stay_loaded(void) {
    const char *name = bks_own_unloadable_name();
    if (name)
        (void)dlopen(name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}
