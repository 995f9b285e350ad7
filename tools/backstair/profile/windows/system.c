#include "profile/system.h"

#include <errno.h>
#include <fcntl.h>
#include <io.h>
#include <sys/stat.h>

#include "host.h"
#include "os/file.h"
#include "os/search.h"
#include "os/windows/win32.h"
#include "profile/snapshots.h"

int host_sample(tally *t, const host_request *request) {
    if (request->program)
        return cli_fail("on Windows, start the program yourself and give its pid");
    snapshots s = {.t = t, .rate = request->rate ? request->rate : HOST_SNAPSHOT_RATE};
    uint64_t start = host_milliseconds();
    bks_error error;
    host_catch_interrupt();
    if (snapshots_take(&s, request->pid, &error) != BKS_OK) {
        snapshots_deinit(&s);
        return cli_fail("%s", error.message);
    }
    t->has_waits = true;
    bks_warn(&t->warnings, "on Windows each sample stops the process, and threads that wait count");
    do
        snapshots_wait(&s);
    while (!host_was_interrupted() && host_milliseconds() - start < request->milliseconds &&
           snapshots_take(&s, request->pid, &error) == BKS_OK);
    snapshots_deinit(&s);
    return EXIT_DONE;
}

FILE *host_open(const char *path, const char *mode) {
    wchar_t *wide_path = cli_allocated(bks_windows_widen(path));
    wchar_t *wide_mode = cli_allocated(bks_windows_widen(mode));
    FILE *file = _wfopen(wide_path, wide_mode);
    free(wide_path);
    free(wide_mode);
    return file;
}

void host_remove(const char *path) {
    wchar_t *wide = cli_allocated(bks_windows_widen(path));
    (void)_wremove(wide);
    free(wide);
}

FILE *host_open_regular(const char *path) {
    bks_span bytes;
    if (bks_is_network_path(path) || bks_os_map_file(path, &bytes, NULL) != BKS_OK)
        return NULL;
    bks_os_unmap_file(bytes);
    return host_open(path, "rb");
}

bks_status host_open_input(const char *path, FILE **file, bks_error *error) {
    host_catch_interrupt();
    *file = strcmp(path, "-") ? host_open(path, "rb") : stdin;
    if (!*file)
        return bks_fail_errno(error, errno, "cannot open it");
    (void)_setmode(_fileno(*file), _O_BINARY);
    return BKS_OK;
}

bool host_seek(FILE *file, uint64_t offset) {
    return offset <= INT64_MAX && _fseeki64(file, (int64_t)offset, SEEK_SET) == 0;
}

host_file host_describe(FILE *file) {
    struct _stat64 about;
    if (_fstat64(_fileno(file), &about) != 0 || (about.st_mode & _S_IFMT) != _S_IFREG)
        return (host_file){0};
    return (host_file){true, (uint64_t)about.st_size, (uint64_t)about.st_mtime * 1000000000};
}

bks_span host_map(FILE *file, uint64_t size) {
    HANDLE section =
        CreateFileMappingW((HANDLE)_get_osfhandle(_fileno(file)), NULL, PAGE_READONLY, 0, 0, NULL);
    const uint8_t *data = section ? MapViewOfFile(section, FILE_MAP_READ, 0, 0, size) : NULL;
    if (section)
        CloseHandle(section);
    return (bks_span){data, data ? size : 0};
}

/* To unlock pages that are not locked takes them out of the working set. */
void host_release(bks_span part) { (void)VirtualUnlock((void *)part.data, part.size); }

void host_unmap(bks_span bytes) { (void)UnmapViewOfFile(bytes.data); }

/* A mapped file cannot be truncated here. */
void host_survive_truncation(void) {}
bool host_met_truncation(void) { return false; }

bks_span host_vdso(void) { return (bks_span){NULL, 0}; }
