#include "os/inflate.h"

#include <dlfcn.h>

typedef int zlib_call(void *plain, unsigned long *size, const void *packed,
                      unsigned long packed_size);
typedef size_t zstd_call(void *plain, size_t size, const void *packed, size_t packed_size);
typedef void *deflate_create(void);
typedef void deflate_destroy(void *state);
typedef int deflate_call(void *state, const void *packed, size_t packed_size, void *plain,
                         size_t size, size_t *made);

static bks_status by_zlib(void *library, bks_span packed, void *plain, size_t size) {
    enum { Z_OK = 0, Z_MEM_ERROR = -4 };
    zlib_call *call = (zlib_call *)dlsym(library, "uncompress");
    if (!call)
        return BKS_ERROR_MISSING_FILE;
    unsigned long made = size;
    int result = call(plain, &made, packed.data, packed.size);
    if (result == Z_MEM_ERROR)
        return BKS_ERROR_NO_MEMORY;
    return result == Z_OK && made == size ? BKS_OK : BKS_ERROR_MALFORMED;
}

static bks_status by_libdeflate(void *library, bks_span packed, void *plain, size_t size) {
    deflate_create *create = (deflate_create *)dlsym(library, "libdeflate_alloc_decompressor");
    deflate_destroy *destroy = (deflate_destroy *)dlsym(library, "libdeflate_free_decompressor");
    deflate_call *call = (deflate_call *)dlsym(library, "libdeflate_zlib_decompress");
    if (!create || !destroy || !call)
        return BKS_ERROR_MISSING_FILE;
    void *state = create();
    if (!state)
        return BKS_ERROR_NO_MEMORY;
    int failure = call(state, packed.data, packed.size, plain, size, NULL);
    destroy(state);
    return failure ? BKS_ERROR_MALFORMED : BKS_OK;
}

static bks_status by_zstd(void *library, bks_span packed, void *plain, size_t size) {
    zstd_call *call = (zstd_call *)dlsym(library, "ZSTD_decompress");
    if (!call)
        return BKS_ERROR_MISSING_FILE;
    return call(plain, size, packed.data, packed.size) == size ? BKS_OK : BKS_ERROR_MALFORMED;
}

/* The first that is installed is used. Inflating the C library's debug file is most of the time
 * that a short trace takes, and libdeflate is over twice as fast at it as zlib. */
static const struct decoder {
    bks_compression kind;
    const char *library;
    bks_status (*run)(void *library, bks_span packed, void *plain, size_t size);
} decoders[] = {{BKS_ZLIB, "libdeflate.so.0", by_libdeflate},
                {BKS_ZLIB, "libz.so.1", by_zlib},
                {BKS_ZSTD, "libzstd.so.1", by_zstd}};

bks_status bks_os_inflate(bks_compression kind, bks_span packed, void *plain, size_t size,
                          bks_error *error) {
    const char *wanted = NULL;
    for (const struct decoder *each = decoders; each < decoders + BKS_COUNT(decoders); each++) {
        if (each->kind != kind)
            continue;
        wanted = each->library;
        void *library = dlopen(wanted, RTLD_LAZY | RTLD_NODELETE);
        if (!library)
            continue;
        bks_status status = each->run(library, packed, plain, size);
        dlclose(library);
        if (status == BKS_OK)
            return BKS_OK;
        if (status == BKS_ERROR_NO_MEMORY)
            return bks_fail_no_memory(error);
        if (status == BKS_ERROR_MALFORMED)
            return bks_fail(error, status, "its compressed data is damaged");
    }
    if (!wanted)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "it is compressed in an unknown way");
    return bks_fail(error, BKS_ERROR_MISSING_FILE, "to read it, install %s", wanted);
}
