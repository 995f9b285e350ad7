#include "inflate.h"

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
enum { MAX_XZ_DECODER = 80 << 20 }; /* xz -9 needs 65 MiB */

static const char damaged[] = "its compressed data is damaged";

/* Inflating the C library's debug file is most of the time that a short trace takes, and libdeflate
 * is over twice as fast at it. */
static const char *inflate_zlib(bks_span packed, void *plain, size_t size) {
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

const char *inflate_section(uint32_t type, bks_span packed, void *plain, size_t size) {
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

#ifdef HAVE_LZMA
/* The buffer grows only when it is full. liblzma 5.4's one-call decoder asks for a larger one when
 * the input is merely cut short. */
static const char *decode_xz(lzma_stream *stream, bks_writer *plain) {
    enum { STEP = 1 << 16 };
    while (plain->size < MAX_XZ_SIZE) {
        stream->next_out = bks_write_zeros(plain, STEP);
        stream->avail_out = STEP;
        lzma_ret result = plain->failed ? LZMA_MEM_ERROR : lzma_code(stream, LZMA_FINISH);
        plain->size = stream->total_out;
        if (result == LZMA_STREAM_END)
            return NULL;
        if (result == LZMA_MEM_ERROR)
            return "out of memory";
        if (result != LZMA_OK || stream->avail_out)
            return damaged;
    }
    return "it is over the limit of 256 MiB";
}
#endif

const char *inflate_xz(bks_span packed, bks_writer *plain) {
#ifdef HAVE_LZMA
    lzma_stream stream = LZMA_STREAM_INIT;
    if (lzma_stream_decoder(&stream, MAX_XZ_DECODER, 0) != LZMA_OK)
        return "out of memory";
    stream.next_in = packed.data;
    stream.avail_in = packed.size;
    const char *problem = decode_xz(&stream, plain);
    lzma_end(&stream);
    return problem;
#else
    (void)packed, (void)plain;
    return "this build lacks liblzma";
#endif
}
