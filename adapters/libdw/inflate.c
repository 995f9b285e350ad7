#include "inflate.h"

#include <stdlib.h>
#include <zlib.h>
#ifdef HAVE_DEFLATE
#include <libdeflate.h>
#endif
#ifdef HAVE_LZMA
#include <lzma.h>
#endif
#ifdef HAVE_ZSTD
#include <zstd.h>
#endif

enum { SECTION_ZLIB = 1, SECTION_ZSTD = 2, MAX_XZ_SIZE = 256 << 20 };

static const char damaged[] = "its compressed data is damaged";

/* Inflating the C library's debug file is most of the time that a short trace takes, and libdeflate
 * is over twice as fast at it. */
static const char *inflate_zlib(byte_span packed, void *plain, size_t size) {
#ifdef HAVE_DEFLATE
    struct libdeflate_decompressor *state = libdeflate_alloc_decompressor();
    if (!state)
        return "out of memory";
    enum libdeflate_result result =
        libdeflate_zlib_decompress(state, packed.data, packed.size, plain, size, NULL);
    libdeflate_free_decompressor(state);
    return result == LIBDEFLATE_SUCCESS ? NULL : damaged;
#else
    uLongf made = size;
    return uncompress(plain, &made, packed.data, packed.size) == Z_OK && made == size ? NULL
                                                                                      : damaged;
#endif
}

const char *inflate_section(uint32_t type, byte_span packed, void *plain, size_t size) {
    if (type == SECTION_ZLIB)
        return inflate_zlib(packed, plain, size);
    if (type != SECTION_ZSTD)
        return "it is compressed in an unknown way";
#ifdef HAVE_ZSTD
    return ZSTD_decompress(plain, size, packed.data, packed.size) == size ? NULL : damaged;
#else
    return "this build lacks libzstd";
#endif
}

const char *inflate_xz(byte_span packed, uint8_t **plain, size_t *size) {
    *plain = NULL;
    *size = 0;
#ifdef HAVE_LZMA
    for (size_t wanted = 8 * packed.size + 4096, capacity = 0; capacity < MAX_XZ_SIZE;
         wanted *= 4) {
        capacity = wanted < MAX_XZ_SIZE ? wanted : MAX_XZ_SIZE;
        free(*plain);
        if (!(*plain = malloc(capacity)))
            return "out of memory";
        uint64_t memory_limit = MAX_XZ_SIZE;
        size_t consumed = 0;
        lzma_ret result = lzma_stream_buffer_decode(&memory_limit, 0, NULL, packed.data, &consumed,
                                                    packed.size, *plain, size, capacity);
        if (result != LZMA_BUF_ERROR)
            return result == LZMA_OK ? NULL : damaged;
    }
    return "it is over the limit of 256 MiB";
#else
    (void)packed;
    return "this build lacks liblzma";
#endif
}
