/* Each release's library has its own version on its symbols, so two can share a process without any
 * complaint from the loader. Their classes differ, and one crashes on the other's objects. */
#include <dlfcn.h>

#include "base/error.h"
#include "link.h"

static Dl_info image_of(const void *address) {
    Dl_info image;
    return address && dladdr(address, &image) ? image : (Dl_info){0};
}

/* A caller that links no LLVM, such as an interpreter's foreign call, has the process's. */
static const void *marker_of(const void *caller) {
    const char *path = image_of(caller).dli_fname;
    void *library = path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    const void *marker = library ? dlsym(library, BKS_LLVM_MARKER) : NULL;
    if (library)
        dlclose(library);
    return marker ? marker : dlsym(RTLD_DEFAULT, BKS_LLVM_MARKER);
}

bks_status bks_llvm_check_release(const bks_llvm_users *users, bks_error *error) {
    const Dl_info ours = image_of(users->marker);
    const Dl_info theirs = image_of(users->object ? users->object : marker_of(users->caller));
    /* A static LLVM shows no symbols, and was linked with this very adapter. */
    bool is_static = !users->object && ours.dli_fbase == image_of(BKS_LLVM_MARKER).dli_fbase;
    if (!ours.dli_fbase || !theirs.dli_fbase || ours.dli_fbase == theirs.dli_fbase || is_static)
        return BKS_OK;
    return bks_fail(error, BKS_ERROR_MISMATCH,
                    "backstair-llvm was built for LLVM %d in %s, and the program's LLVM is in %s; "
                    "build it against that one, or use bks_object_commit()",
                    users->release, ours.dli_fname, theirs.dli_fname);
}
