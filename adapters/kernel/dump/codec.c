#include "dump/codec.h"

#define ZLIB_CONST
#include <zlib.h>
#ifdef HAVE_ZSTD
#include <zstd.h>
#endif

struct codec_memory {
    z_stream zlib;
#ifdef HAVE_ZSTD
    ZSTD_DCtx *zstd;
#endif
};

codec_memory *codec_memory_create(void) {
    codec_memory *memory = calloc(1, sizeof *memory);
    bool is_whole = memory && inflateInit(&memory->zlib) == Z_OK;
#ifdef HAVE_ZSTD
    is_whole = is_whole && (memory->zstd = ZSTD_createDCtx());
#endif
    if (is_whole)
        return memory;
    codec_memory_destroy(memory);
    return NULL;
}

void codec_memory_destroy(codec_memory *memory) {
    if (!memory)
        return;
    inflateEnd(&memory->zlib);
#ifdef HAVE_ZSTD
    ZSTD_freeDCtx(memory->zstd);
#endif
    free(memory);
}

static bool expand_zlib(codec_memory *memory, const uint8_t *input, size_t input_size,
                        uint8_t *page, size_t size) {
    z_stream *stream = &memory->zlib;
    inflateReset(stream);
    stream->next_in = input;
    stream->avail_in = (uInt)input_size;
    stream->next_out = page;
    stream->avail_out = (uInt)size;
    return inflate(stream, Z_FINISH) == Z_STREAM_END && !stream->avail_out;
}

#ifdef HAVE_LZO2
#include <lzo/lzo1x.h>

static bool expand_lzo(codec_memory *memory, const uint8_t *input, size_t input_size, uint8_t *page,
                       size_t size) {
    (void)memory;
    lzo_uint done = size;
    return lzo1x_decompress_safe(input, input_size, page, &done, NULL) == LZO_E_OK && done == size;
}
#else
#define expand_lzo NULL
#endif

#ifdef HAVE_SNAPPY
#include <snappy-c.h>

static bool expand_snappy(codec_memory *memory, const uint8_t *input, size_t input_size,
                          uint8_t *page, size_t size) {
    (void)memory;
    size_t done = size;
    return snappy_uncompress((const char *)input, input_size, (char *)page, &done) == SNAPPY_OK &&
           done == size;
}
#else
#define expand_snappy NULL
#endif

#ifdef HAVE_ZSTD
static bool expand_zstd(codec_memory *memory, const uint8_t *input, size_t input_size,
                        uint8_t *page, size_t size) {
    return ZSTD_decompressDCtx(memory->zstd, page, size, input, input_size) == size;
}
#else
#define expand_zstd NULL
#endif

const codec *codec_for(uint32_t flags) {
    static const codec codecs[] = {{0x01, "zlib", expand_zlib},
                                   {0x02, "LZO", expand_lzo},
                                   {0x04, "snappy", expand_snappy},
                                   {0x20, "zstd", expand_zstd}};
    for (size_t i = 0; i < BKS_COUNT(codecs); i++)
        if (flags & codecs[i].flag)
            return &codecs[i];
    return NULL;
}
