#include "os/inflate.h"

#include <dlfcn.h>

enum { Z_OK = 0, Z_MEM_ERROR = -4 };

typedef int zlib_call(void *plain, unsigned long *size, const void *packed,
                      unsigned long packed_size);
typedef size_t zstd_call(void *plain, size_t size, const void *packed, size_t packed_size);

bks_status bks_os_inflate(bks_compression kind, bks_span packed, void *plain, size_t size,
                          bks_error *error) {
    static const struct {
        const char *library, *function;
    } names[] = {
        [BKS_ZLIB] = {"libz.so.1", "uncompress"}, [BKS_ZSTD] = {"libzstd.so.1", "ZSTD_decompress"}};
    void *library = dlopen(names[kind].library, RTLD_LAZY | RTLD_NODELETE);
    void *call = library ? dlsym(library, names[kind].function) : NULL;
    if (library)
        dlclose(library);
    if (!call)
        return bks_fail(error, BKS_ERROR_MISSING_FILE, "to read it, install %s",
                        names[kind].library);
    unsigned long made = size;
    int result = Z_OK;
    if (kind == BKS_ZLIB)
        result = ((zlib_call *)call)(plain, &made, packed.data, packed.size);
    else
        made = ((zstd_call *)call)(plain, size, packed.data, packed.size);
    if (result == Z_MEM_ERROR)
        return bks_fail_no_memory(error);
    if (result != Z_OK || made != size)
        return bks_fail(error, BKS_ERROR_MALFORMED, "its compressed data is damaged");
    return BKS_OK;
}
