/* Cores as systemd-coredump stores them. A zstd stream cannot be read out of order, so it is
 * unpacked into a sparse file that has no name and goes away with us. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <zstd.h>

#include "../open.h"

enum { BLOCK = 128 << 10, PAGE = 4096, CHECK_EVERY = 16 << 20, SPACE_TO_LEAVE = 64 << 20 };
static const uint64_t slow_size = UINT64_C(1) << 30, largest_size = UINT64_C(1) << 40;

typedef struct unpacking {
    const char *path, *folder;
    bks_error *error;
    int input, output;
    uint64_t size, written;
    uint8_t packed[BLOCK], plain[BLOCK];
} unpacking;

static bks_status fail(const unpacking *u, bks_status status, const char *what, const char *why) {
    snprintf(u->error->message, sizeof u->error->message, "%.200s: %s: %.240s", u->path, what, why);
    return u->error->status = status;
}

static bks_status fail_to_write(const unpacking *u, int number) {
    snprintf(u->error->message, sizeof u->error->message,
             "%s: cannot unpack it in %s: %s; set TMPDIR to a folder with room", u->path, u->folder,
             strerror(number));
    return u->error->status = BKS_ERROR_SYSTEM;
}

static int create_nameless(const char *folder) {
    int file = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    char name[4096];
    if (file >= 0 || snprintf(name, sizeof name, "%s/backstair-XXXXXX", folder) >= (int)sizeof name)
        return file;
    file = mkostemp(name, O_CLOEXEC);
    if (file >= 0)
        unlink(name);
    return file;
}

/* Other programs need the last of the disk more than we do. */
static bool is_nearly_full(int file) {
    struct statvfs disk;
    return fstatvfs(file, &disk) == 0 && disk.f_blocks &&
           disk.f_bavail * disk.f_frsize < SPACE_TO_LEAVE;
}

static bks_status write_run(unpacking *u, size_t start, size_t end) {
    while (start < end) {
        ssize_t size = pwrite(u->output, u->plain + start, end - start, (off_t)(u->size + start));
        if (size <= 0)
            return fail_to_write(u, size ? errno : ENOSPC);
        start += (size_t)size;
        u->written += (size_t)size;
    }
    if (u->written < CHECK_EVERY)
        return BKS_OK;
    u->written = 0;
    return is_nearly_full(u->output) ? fail_to_write(u, ENOSPC) : BKS_OK;
}

/* Leaves a hole for each page of zeros, which is most of a core with many threads. */
static bks_status write_block(unpacking *u, size_t size) {
    static const uint8_t zeros[PAGE];
    if (!u->size && size >= 4 && memcmp(u->plain, "\177ELF", 4) != 0)
        return fail(u, BKS_ERROR_UNSUPPORTED, "it does not hold an ELF core",
                    "unpack it with zstd -d");
    if (u->size > largest_size)
        return fail(u, BKS_ERROR_LIMIT, "it unpacks to over 1 TiB", "unpack it with zstd -d");
    if (u->size < slow_size && u->size + size >= slow_size && isatty(STDERR_FILENO))
        fputs("backstair: unpacking a large core...\n", stderr);
    bks_status status = BKS_OK;
    size_t start = 0;
    for (size_t at = 0; status == BKS_OK && at + PAGE <= size; at += PAGE) {
        if (memcmp(u->plain + at, zeros, PAGE) == 0) {
            status = write_run(u, start, at);
            start = at + PAGE;
        }
    }
    if (status == BKS_OK)
        status = write_run(u, start, size);
    u->size += size;
    return status;
}

/* A stream that ends early leaves a cut core, which is still worth reading. */
static bks_status unpack(unpacking *u, ZSTD_DStream *stream) {
    size_t wanted = 1;
    ssize_t size;
    while ((size = read(u->input, u->packed, sizeof u->packed)) > 0) {
        ZSTD_inBuffer in = {u->packed, (size_t)size, 0};
        for (bool is_full = true; in.pos < in.size || (is_full && wanted);) {
            ZSTD_outBuffer out = {u->plain, sizeof u->plain, 0};
            wanted = ZSTD_decompressStream(stream, &out, &in);
            if (ZSTD_isError(wanted))
                return fail(u, BKS_ERROR_MALFORMED, "the zstd stream cannot be unpacked",
                            ZSTD_getErrorName(wanted));
            bks_status status = write_block(u, out.pos);
            if (status != BKS_OK)
                return status;
            is_full = out.pos == out.size;
        }
    }
    if (size < 0)
        return fail(u, BKS_ERROR_SYSTEM, "cannot read it", strerror(errno));
    if (wanted)
        cli_warn("%s: the zstd stream is cut short", u->path);
    return ftruncate(u->output, (off_t)u->size) == 0 ? BKS_OK : fail_to_write(u, errno);
}

static bks_status open_unpacked(const unpacking *u, const bks_open_options *options,
                                bks_target **target) {
    char path[32];
    size_t length = (size_t)snprintf(path, sizeof path, "/proc/self/fd/%d", u->output);
    bks_error cause;
    bks_status status = bks_target_open_core(path, options, target, &cause);
    if (status == BKS_OK)
        return BKS_OK;
    size_t skipped = strncmp(cause.message, path, length) == 0 ? length + strlen(": ") : 0;
    return fail(u, status, "once unpacked", cause.message + skipped);
}

static bks_status unpack_and_open(unpacking *u, const bks_open_options *options,
                                  bks_target **target) {
    u->input = open(u->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (u->input < 0)
        return fail(u, BKS_ERROR_SYSTEM, "cannot open it", strerror(errno));
    u->output = create_nameless(u->folder);
    if (u->output < 0)
        return fail_to_write(u, errno);
    ZSTD_DStream *stream = ZSTD_createDStream();
    if (!stream)
        return fail(u, BKS_ERROR_NO_MEMORY, "cannot unpack it", "out of memory");
    bks_status status = unpack(u, stream);
    ZSTD_freeDStream(stream);
    return status == BKS_OK ? open_unpacked(u, options, target) : status;
}

static bks_status open_zstd(const input_file *file, const bks_open_options *options,
                            bks_target **target, bks_error *error) {
    static unpacking u;
    const char *folder = getenv("TMPDIR");
    u.path = file->path;
    u.folder = folder && *folder ? folder : "/var/tmp"; /* /tmp is often held in memory */
    u.error = error;
    u.input = u.output = -1;
    u.size = u.written = 0;
    bks_status status = unpack_and_open(&u, options, target);
    if (u.input >= 0)
        close(u.input);
    if (u.output >= 0)
        close(u.output);
    return status;
}

static bool claims_zstd(const input_file *file) {
    return memcmp(file->head, "\x28\xb5\x2f\xfd", 4) == 0;
}

const input_kind zstd_input = {NULL, NULL, claims_zstd, open_zstd};
