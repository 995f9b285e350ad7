/* reloaded LIBRARY...: loads each in turn, and compares our traces through its plugin_call() with
 * the truth. Prints whether all had one address, the wrong traces, and how many loads had an
 * identity of their own. */
#include <backstair/backtrace.h>
#include <dlfcn.h>
#include <stdio.h>

#include "os/self.h"

static void *expected;
static int wrong;

static void trace(void) {
    void *frames[8];
    wrong += bks_backtrace(frames, 8) < 4 || frames[3] != expected;
}

__attribute__((noinline)) static void call(void (*plugin)(void (*)(void))) {
    expected = __builtin_return_address(0);
    plugin(trace);
    __asm__ volatile("");
}

int main(int count, char **paths) {
    void *first = NULL;
    int is_one_address = 1, identified = 0;
    uint64_t last = 0, identity;
    for (int i = 1; i < count; i++) {
        void *library = dlopen(paths[i], RTLD_NOW), *plugin = dlsym(library, "plugin_call");
        first = first ? first : plugin;
        is_one_address &= plugin == first;
        for (int round = 0; round < 3; round++)
            call((void (*)(void (*)(void)))plugin);
        if (bks_os_image_identity((uintptr_t)plugin, &identity)) {
            identified += identity && identity != last;
            last = identity;
        }
        dlclose(library);
    }
    bool lasts = bks_os_image_identity((uintptr_t)printf, &identity) && !identity;
    printf("one_address %d wrong %d identified %d libc_lasts %d\n", is_one_address, wrong,
           identified, lasts);
    return 0;
}
