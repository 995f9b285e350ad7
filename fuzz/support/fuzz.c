#include "support/fuzz.h"

#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* libFuzzer's own timeout is in wall time, which says little on a busy machine. */
static const double MAX_CPU_SECONDS_PER_INPUT = 2;

static bks_writer blocks; /* void *: freed after each input */
static bks_writer files;  /* int: closed after each input */
static const char *seed_folder;

void fuzz_fail(const char *file, int line, const char *claim) {
    (void)fprintf(stderr, "%s:%d: it does not hold that %s\n", file, line, claim);
    abort();
}

void fuzz_check_error(bks_status status, const bks_error *error) {
    if (status == BKS_OK)
        return;
    FUZZ_CHECK(error->status == status);
    FUZZ_CHECK(error->message[0] && memchr(error->message, 0, sizeof error->message));
}

void fuzz_touch(const void *data, size_t size) {
    static uint8_t sink[4096];
    /* Through a pointer, or the compiler would drop copies that nothing reads. */
    void *(*volatile copy)(void *, const void *, size_t) = memcpy;
    for (size_t done = 0; done < size; done += sizeof sink)
        copy(sink, (const uint8_t *)data + done,
             size - done < sizeof sink ? size - done : sizeof sink);
}

void fuzz_touch_text(const char *text) {
    if (text)
        fuzz_touch(text, strlen(text) + 1);
}

bool fuzz_is_within(bks_span part, bks_span whole) {
    uintptr_t offset = (uintptr_t)part.data - (uintptr_t)whole.data;
    return !part.size || (offset <= whole.size && part.size <= whole.size - offset);
}

bks_span fuzz_copy(bks_span bytes) {
    /* The sanitizer lets a program read one byte of an empty block, so that case gets an end. */
    uint8_t *block = malloc(bytes.size ? bytes.size : 1);
    bks_write_bytes(&blocks, (const void *)&block, sizeof block);
    FUZZ_CHECK(block && !blocks.failed);
    if (!bytes.size)
        return (bks_span){block + 1, 0};
    memcpy(block, bytes.data, bytes.size);
    return (bks_span){block, bytes.size};
}

bks_span fuzz_next_part(bks_span *rest) {
    size_t gap = strlen(FUZZ_SEPARATOR);
    const uint8_t *cut = memmem(rest->data, rest->size, FUZZ_SEPARATOR, gap);
    bks_span part = {rest->data, cut ? (size_t)(cut - rest->data) : rest->size};
    size_t used = part.size + (cut ? gap : 0);
    *rest = (bks_span){rest->data + used, rest->size - used};
    return fuzz_copy(part);
}

void fuzz_take(bks_span *rest, void *out, size_t size) {
    size_t used = size < rest->size ? size : rest->size;
    memset(out, 0, size);
    memcpy(out, rest->data, used);
    *rest = (bks_span){rest->data + used, rest->size - used};
}

const char *fuzz_file(bks_span bytes) {
    int file = memfd_create("input", MFD_CLOEXEC);
    FUZZ_CHECK(file >= 0 && write(file, bytes.data, bytes.size) == (ssize_t)bytes.size);
    bks_write_bytes(&files, &file, sizeof file);
    char path[32];
    int length = snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    return (const char *)fuzz_copy((bks_span){(uint8_t *)path, (size_t)length + 1}).data;
}

__attribute__((weak)) void fuzz_make_seeds(void) {}

void fuzz_add_seed(bks_span seed) {
    static int count;
    char path[4096];
    (void)snprintf(path, sizeof path, "%s/built-%03d", seed_folder, count++);
    FILE *file = fopen(path, "wb");
    FUZZ_CHECK(file && fwrite(seed.data, 1, seed.size, file) == seed.size && fclose(file) == 0);
}

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* NOLINTBEGIN(readability-identifier-naming,readability-non-const-parameter): libFuzzer's API */
int LLVMFuzzerInitialize(int *count, char ***arguments) {
    if (*count != 3 || strcmp((*arguments)[1], "--write-seeds") != 0)
        return 0;
    seed_folder = (*arguments)[2];
    fuzz_make_seeds();
    _exit(0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    double start = cpu_seconds();
    fuzz_one((bks_span){data, size});
    FUZZ_CHECK(cpu_seconds() - start < MAX_CPU_SECONDS_PER_INPUT);
    for (size_t i = 0; i < blocks.size / sizeof(void *); i++)
        free(((void **)blocks.data)[i]);
    for (size_t i = 0; i < files.size / sizeof(int); i++)
        close(((int *)files.data)[i]);
    blocks.size = files.size = 0;
    return 0;
}
/* NOLINTEND(readability-identifier-naming,readability-non-const-parameter) */
