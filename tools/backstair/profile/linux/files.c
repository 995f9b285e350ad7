#include <signal.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "image/elf/elf.h"
#include "open/linux/spool.h"
#include "os/linux/regular_file.h"
#include "profile/linux/endings.h"
#include "profile/system.h"

FILE *host_open(const char *path, const char *mode) {
    char closing[8];
    (void)snprintf(closing, sizeof closing, "%se", mode);
    return fopen(path, closing);
}

FILE *host_open_regular(const char *path) {
    struct stat about;
    int file = bks_open_regular(path, false, &about);
    return file < 0 ? NULL : cli_allocated(fdopen(file, "rb"));
}

/* A recording's build IDs come last, so a stream would not do. The copy keeps the file's time, by
 * which programs without one are judged. Leaves *copy at -1 if the file is not compressed. */
static bks_status unpack_whole(int file, int *copy, bks_error *error) {
    char magic[sizeof "PERFILE2"] = "";
    struct stat about;
    if (fstat(file, &about) != 0 || !S_ISREG(about.st_mode) ||
        pread(file, magic, sizeof magic - 1, 0) <= 0 || !strcmp(magic, "PERFILE2"))
        return BKS_OK;
    bks_stream *stream;
    bks_status status = bks_stream_open(file, true, &stream, error);
    if (status == BKS_OK && bks_stream_is_compressed(stream))
        status = bks_spool(stream, copy, error);
    bks_stream_close(stream);
    if (*copy < 0)
        return status == BKS_ERROR_MISSING_FILE ? BKS_OK : status;
    (void)futimens(*copy, (struct timespec[]){about.st_atim, about.st_mtim});
    if (status != BKS_ERROR_TRUNCATED)
        return status;
    cli_warn("%s", error->message);
    return BKS_OK;
}

bks_status host_open_input(const char *path, FILE **file, bks_error *error) {
    *file = strcmp(path, "-") ? host_open(path, "rb") : stdin;
    if (!*file)
        return bks_fail_errno(error, errno, "cannot open it");
    int copy = -1;
    bks_status status = unpack_whole(fileno(*file), &copy, error);
    if (copy >= 0) {
        (void)dup3(copy, fileno(*file), O_CLOEXEC);
        close(copy);
    }
    endings_catch(false);
    return status;
}

void host_remove(const char *path) { (void)unlink(path); }

bool host_seek(FILE *file, uint64_t offset) {
    return offset <= INT64_MAX && fseeko(file, (off_t)offset, SEEK_SET) == 0;
}

host_file host_describe(FILE *file) {
    struct stat about;
    if (fstat(fileno(file), &about) != 0 || !S_ISREG(about.st_mode))
        return (host_file){0};
    return (host_file){true, (uint64_t)about.st_size,
                       (uint64_t)about.st_mtim.tv_sec * 1000000000 +
                           (uint64_t)about.st_mtim.tv_nsec};
}

bks_span host_map(FILE *file, uint64_t size) {
    void *data = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fileno(file), 0);
    return data == MAP_FAILED ? (bks_span){NULL, 0} : (bks_span){data, size};
}

void host_release(bks_span part) { (void)madvise((void *)part.data, part.size, MADV_DONTNEED); }

void host_unmap(bks_span bytes) { (void)munmap((void *)bytes.data, bytes.size); }

static volatile sig_atomic_t met_truncation;
static uint64_t page_size;

static void supply_zeros(int number, siginfo_t *info, void *context) {
    void *page = bks_pointer(bks_align_down(bks_address(info->si_addr), page_size));
    (void)context;
    met_truncation = true;
    if (info->si_code == BUS_ADRERR &&
        mmap(page, page_size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == page)
        return;
    (void)signal(number, SIG_DFL);
    (void)raise(number);
}

void host_survive_truncation(void) {
    const struct sigaction action = {.sa_sigaction = supply_zeros, .sa_flags = SA_SIGINFO};
    page_size = getauxval(AT_PAGESZ);
    /* A program that we start inherits a signal that is ignored, but not one that is caught. */
    if (signal(SIGBUS, SIG_IGN) != SIG_IGN)
        (void)sigaction(SIGBUS, &action, NULL);
}

bool host_met_truncation(void) { return met_truncation; }

/* It is mapped whole, and its section table comes last. */
bks_span host_vdso(void) {
    enum { PAGE = 4096 };
    const bks_elf_header *header = bks_pointer(getauxval(AT_SYSINFO_EHDR));
    if (!header)
        return (bks_span){NULL, 0};
    uint64_t size = header->sections_offset + header->section_count * sizeof(bks_elf_section);
    return (bks_span){(const uint8_t *)header, bks_align_up(size, PAGE)};
}
