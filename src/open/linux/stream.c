/* libarchive is loaded on demand: the core needs libc alone, and most dumps are plain files. */
#include "open/linux/stream.h"

#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

enum { ARCHIVE_OK = 0, ARCHIVE_EOF = 1, BLOCK = 128 << 10, WRITER_WAIT_SECONDS = 5 };

typedef struct archive archive;
typedef ssize_t archive_source(archive *reader, void *context, const void **block);

/* Each is libarchive's function of that name after "archive_". */
typedef struct archive_calls {
    archive *(*read_new)(void);
    int (*read_support_filter_by_code)(archive *reader, int code);
    int (*read_support_format_raw)(archive *reader);
    int (*read_support_format_empty)(archive *reader);
    int (*read_open)(archive *reader, void *context, void *opener, archive_source *source,
                     void *closer);
    int (*read_next_header)(archive *reader, void **entry);
    int (*read_data_block)(archive *reader, const void **block, size_t *size, int64_t *offset);
    int (*read_free)(archive *reader);
    int (*filter_count)(archive *reader);
    const char *(*filter_name)(archive *reader, int index);
    const char *(*error_string)(archive *reader);
} archive_calls;

struct bks_stream {
    archive_calls calls;
    archive *reader;
    int descriptor;
    bool is_regular, is_empty;
    bool has_ended; /* libarchive has asked for more than there is */
    int read_error;
    uint64_t position;
    uint8_t block[BLOCK];
};

static bool bind(void *library, const char *name, void *slot) {
    void *function = dlsym(library, name);
    memcpy(slot, &function, sizeof function);
    return function != NULL;
}

static bool load(archive_calls *calls) {
    void *library = dlopen("libarchive.so.13", RTLD_LAZY | RTLD_NODELETE);
    if (!library)
        return false;
#define BIND(name) bind(library, "archive_" #name, &calls->name)
    bool is_whole = BIND(read_new) && BIND(read_support_filter_by_code) &&
                    BIND(read_support_format_raw) && BIND(read_support_format_empty) &&
                    BIND(read_open) && BIND(read_next_header) && BIND(read_data_block) &&
                    BIND(read_free) && BIND(filter_count) && BIND(filter_name) &&
                    BIND(error_string);
    dlclose(library);
    return is_whole;
}

/* A FIFO that nobody has opened for writing polls as not ready, and reads as ended. One that has a
 * writer is waited for as long as that takes. */
static ssize_t read_pipe(bks_stream *stream) {
    struct pollfd wanted = {.fd = stream->descriptor, .events = POLLIN};
    int ready = poll(&wanted, 1, WRITER_WAIT_SECONDS * 1000);
    ssize_t size = ready < 0 ? -1 : read(stream->descriptor, stream->block, BLOCK);
    if (ready || size || stream->position)
        return size;
    errno = ENXIO;
    return -1;
}

static ssize_t read_source(archive *reader, void *context, const void **block) {
    bks_stream *stream = context;
    (void)reader;
    ssize_t size;
    do
        size = stream->is_regular
                   ? pread(stream->descriptor, stream->block, BLOCK, (off_t)stream->position)
                   : read_pipe(stream);
    while (size < 0 && (errno == EINTR || (errno == EAGAIN && !stream->is_regular)));
    if (size < 0)
        stream->read_error = errno;
    else
        stream->position += (size_t)size;
    stream->has_ended = size == 0;
    *block = stream->block;
    return size;
}

static bks_status explain(const bks_stream *stream, bks_error *error) {
    if (stream->read_error == ENXIO && !stream->is_regular)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "it is not a regular file, and in %d seconds nothing opened it for writing",
                        WRITER_WAIT_SECONDS);
    if (stream->read_error)
        return bks_fail_errno(error, stream->read_error, "cannot read it");
    const char *format = "compressed";
    if (bks_stream_is_compressed(stream))
        format = stream->calls.filter_name(stream->reader, 0);
    if (stream->has_ended)
        return bks_fail(error, BKS_ERROR_TRUNCATED, "the %s stream is cut short", format);
    const char *cause = stream->calls.error_string(stream->reader);
    return bks_fail(error, BKS_ERROR_MALFORMED, "the %s stream cannot be unpacked: %s", format,
                    cause ? cause : "it is damaged");
}

bks_status bks_stream_open(int descriptor, bool is_regular, bks_stream **stream, bks_error *error) {
    /* libarchive's ARCHIVE_FILTER_*. Some of its other filters run outside programs. */
    enum { GZIP = 1, BZIP2 = 2, XZ = 6, LZ4 = 13, ZSTD = 14 };
    static const int filters[] = {GZIP, BZIP2, XZ, LZ4, ZSTD};
    bks_stream *made = calloc(1, sizeof *made);
    *stream = made;
    if (!made)
        return bks_fail_no_memory(error);
    made->descriptor = descriptor;
    made->is_regular = is_regular;
    const archive_calls *calls = &made->calls;
    if (!load(&made->calls))
        return bks_fail(error, BKS_ERROR_MISSING_FILE, BKS_INSTALL_LIBARCHIVE);
    made->reader = calls->read_new();
    if (!made->reader)
        return bks_fail_no_memory(error);
    for (size_t i = 0; i < BKS_COUNT(filters); i++)
        (void)calls->read_support_filter_by_code(made->reader, filters[i]);
    (void)calls->read_support_format_raw(made->reader);
    (void)calls->read_support_format_empty(made->reader);
    void *entry;
    int result = calls->read_open(made->reader, made, NULL, read_source, NULL);
    if (result == ARCHIVE_OK)
        result = calls->read_next_header(made->reader, &entry);
    made->is_empty = result == ARCHIVE_EOF;
    return result >= ARCHIVE_OK && !made->read_error ? BKS_OK : explain(made, error);
}

void bks_stream_close(bks_stream *stream) {
    if (stream && stream->reader)
        (void)stream->calls.read_free(stream->reader);
    free(stream);
}

/* The last filter is the source itself. */
bool bks_stream_is_compressed(const bks_stream *stream) {
    return stream->calls.filter_count(stream->reader) > 1;
}

bks_status bks_stream_read(bks_stream *stream, bks_span *block, bks_error *error) {
    if (stream->is_empty)
        return BKS_END;
    const void *data = NULL;
    size_t size = 0;
    int64_t offset;
    int result = stream->calls.read_data_block(stream->reader, &data, &size, &offset);
    if (result < ARCHIVE_OK || stream->read_error)
        return explain(stream, error);
    *block = (bks_span){data, size};
    return result == ARCHIVE_EOF ? BKS_END : BKS_OK;
}
