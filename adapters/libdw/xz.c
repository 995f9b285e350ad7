#include "xz.h"

#ifdef HAVE_LZMA
#include <lzma.h>

enum { MAX_XZ_SIZE = 256 << 20 };
enum { MAX_XZ_DECODER = 80 << 20 }; /* xz -9 needs 65 MiB */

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
            return "its compressed data is damaged";
    }
    return "it is over the limit of 256 MiB";
}
#endif

const char *unpack_xz(bks_span packed, bks_writer *plain) {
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
