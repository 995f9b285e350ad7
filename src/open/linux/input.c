/* A plain file is read where it lies. A compressed one, or a pipe, is copied first. */
#include "open/host.h"
#include "open/linux/spool.h"
#include "os/linux/regular_file.h"

static void name_by_descriptor(bks_input *input) {
    (void)snprintf(input->link, sizeof input->link, "/proc/self/fd/%d", input->descriptor);
    input->path = input->link;
}

/* The descriptor of a regular file, a FIFO, or a socket that is the standard input. */
static bks_status open_descriptor(bks_input *input, struct stat *about, bks_error *error) {
    bool is_standard = !strcmp(input->path, "-") || !strcmp(input->path, "/dev/stdin");
    if ((is_standard ? fstat(STDIN_FILENO, about) : stat(input->path, about)) != 0)
        return bks_fail_errno(error, errno, "%s", input->path);
    if (S_ISDIR(about->st_mode))
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "it is a folder");
    if (S_ISSOCK(about->st_mode) && !is_standard)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "it is a socket; for a QEMU guest, put qmp: or gdb: before its path");
    if (!S_ISREG(about->st_mode) && !S_ISFIFO(about->st_mode) && !S_ISSOCK(about->st_mode))
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "it is not a regular file or a pipe");
    if (is_standard)
        input->descriptor = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    else if (S_ISFIFO(about->st_mode))
        input->descriptor = open(input->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    else
        input->descriptor = bks_open_regular(input->path, true, about);
    if (input->descriptor < 0)
        return bks_fail_errno(error, errno, "%s", input->path);
    if (is_standard)
        name_by_descriptor(input);
    return BKS_OK;
}

static bks_status read_head(bks_input *input, bks_error *error) {
    uint8_t head[BKS_DUMP_HEAD_SIZE];
    struct stat about;
    ssize_t size = pread(input->descriptor, head, sizeof head, 0);
    /* NOLINTNEXTLINE(clang-analyzer-unix.StdCLibraryFunctions): pread() has checked it */
    if (size < 0 || fstat(input->descriptor, &about) != 0)
        return bks_fail_errno(error, errno, "cannot read it");
    input->size = bks_max((uint64_t)about.st_size, (uint64_t)size);
    input->kind = bks_dump_kind_of((bks_span){head, (size_t)size});
    return BKS_OK;
}

/* A stream that ends early leaves a cut dump, which is still worth reading. */
static bks_status replace_with_copy(bks_input *input, bks_stream *stream, bks_error *error) {
    int copy;
    bks_status status = bks_spool(stream, &copy, error);
    close(input->descriptor);
    input->descriptor = copy;
    if (status == BKS_ERROR_TRUNCATED)
        (void)snprintf(input->warning, sizeof input->warning, "%.63s", error->message);
    else
        BKS_TRY(status);
    name_by_descriptor(input);
    return read_head(input, error);
}

bks_status bks_input_open(bks_input *input, const char *path, bks_error *error) {
    *input = (bks_input){.path = path, .descriptor = -1};
    struct stat about;
    BKS_TRY(open_descriptor(input, &about, error));
    bool is_regular = S_ISREG(about.st_mode);
    if (is_regular)
        BKS_TRY(read_head(input, error));
    if (input->kind != BKS_DUMP_UNMARKED)
        return BKS_OK;
    bks_stream *stream;
    bks_status status = bks_stream_open(input->descriptor, is_regular, &stream, error);
    if (status == BKS_ERROR_MISSING_FILE && is_regular) {
        input->unknown = BKS_INSTALL_LIBARCHIVE;
        status = BKS_OK;
    } else if (status == BKS_OK && (!is_regular || bks_stream_is_compressed(stream))) {
        status = replace_with_copy(input, stream, error);
    }
    bks_stream_close(stream);
    return status;
}

void bks_input_close(bks_input *input) {
    if (input->descriptor >= 0)
        close(input->descriptor);
}
