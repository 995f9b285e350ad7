#include "dump/codec.h"

#include <zlib.h>

static bool expand_zlib(const uint8_t *input, size_t input_size, uint8_t *page, size_t size) {
    uLongf done = size;
    return uncompress(page, &done, input, input_size) == Z_OK && done == size;
}

#ifdef HAVE_LZO2
#include <lzo/lzo1x.h>

static bool expand_lzo(const uint8_t *input, size_t input_size, uint8_t *page, size_t size) {
    lzo_uint done = size;
    return lzo1x_decompress_safe(input, input_size, page, &done, NULL) == LZO_E_OK && done == size;
}
#else
#define expand_lzo NULL
#endif

#ifdef HAVE_SNAPPY
#include <snappy-c.h>

static bool expand_snappy(const uint8_t *input, size_t input_size, uint8_t *page, size_t size) {
    size_t done = size;
    return snappy_uncompress((const char *)input, input_size, (char *)page, &done) == SNAPPY_OK &&
           done == size;
}
#else
#define expand_snappy NULL
#endif

#ifdef HAVE_ZSTD
#include <zstd.h>

static bool expand_zstd(const uint8_t *input, size_t input_size, uint8_t *page, size_t size) {
    return ZSTD_decompress(page, size, input, input_size) == size;
}
#else
#define expand_zstd NULL
#endif

const codec *codec_for(uint32_t flags) {
    static const codec codecs[] = {{0x01, "zlib", expand_zlib},
                                   {0x02, "LZO", expand_lzo},
                                   {0x04, "snappy", expand_snappy},
                                   {0x20, "zstd", expand_zstd}};
    for (size_t i = 0; i < COUNT(codecs); i++)
        if (flags & codecs[i].flag)
            return &codecs[i];
    return NULL;
}
