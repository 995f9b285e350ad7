#include "support/faults.h"

#include <errno.h>

static unsigned armed_kinds;
static long countdown;
static bool is_lasting, has_struck;

void faults_arm(unsigned kinds, long position, bool keeps_failing) {
    countdown = position;
    is_lasting = keeps_failing;
    has_struck = false;
    armed_kinds = kinds;
}

bool faults_disarm(void) {
    armed_kinds = 0;
    return has_struck;
}

bool faults_struck(void) { return has_struck; }
bool faults_keep_failing(void) { return is_lasting; }

bool faults_strike(unsigned kind, int number) {
    if (!(armed_kinds & kind) || countdown-- > 0)
        return false;
    if (!is_lasting)
        armed_kinds = 0;
    errno = number;
    return has_struck = true;
}

#define WRAP(kind, number, failure, type, name, parameters, ...)                                   \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters {                                                                \
        return faults_strike(kind, number) ? (failure) : __real_##name(__VA_ARGS__);               \
    }
#define WRAP_HEAP(...) WRAP(FAULT_MEMORY, ENOMEM, NULL, __VA_ARGS__)

WRAP_HEAP(void *, malloc, (size_t size), size)
WRAP_HEAP(void *, calloc, (size_t count, size_t size), count, size)
WRAP_HEAP(void *, realloc, (void *old, size_t size), old, size)

#ifdef _WIN32
#include <windows.h>

/* A call to a DLL goes through a pointer, so it is the pointer that is wrapped. */
#define WRAP_IMPORT(kind, code, failure, type, name, parameters, ...)                              \
    extern type(WINAPI *__real___imp_##name) parameters;                                           \
    static type WINAPI failing_##name parameters {                                                 \
        if (!faults_strike(kind, ENOMEM))                                                          \
            return __real___imp_##name(__VA_ARGS__);                                               \
        SetLastError(code);                                                                        \
        return failure;                                                                            \
    }                                                                                              \
    type(WINAPI *__wrap___imp_##name) parameters = failing_##name;
#define WRAP_PAGES(...) WRAP_IMPORT(FAULT_MAPPING, ERROR_NOT_ENOUGH_MEMORY, 0, __VA_ARGS__)

WRAP_PAGES(void *, VirtualAlloc, (void *at, SIZE_T size, DWORD type, DWORD access), at, size, type,
           access)
WRAP_PAGES(BOOL, VirtualProtect, (void *at, SIZE_T size, DWORD access, DWORD *old), at, size,
           access, old)
WRAP_PAGES(HANDLE, CreateFileMappingW,
           (HANDLE file, void *security, DWORD access, DWORD high, DWORD low, const WCHAR *name),
           file, security, access, high, low, name)
WRAP_PAGES(void *, MapViewOfFile,
           (HANDLE section, DWORD access, DWORD high, DWORD low, SIZE_T size), section, access,
           high, low, size)
WRAP_PAGES(HMODULE, LoadLibraryW, (const WCHAR *path), path)
WRAP_IMPORT(FAULT_FILE, ERROR_DISK_FULL, INVALID_HANDLE_VALUE, HANDLE, CreateFileW,
            (const WCHAR *path, DWORD access, DWORD sharing, void *security, DWORD how, DWORD flags,
             HANDLE model),
            path, access, sharing, security, how, flags, model)
WRAP_IMPORT(FAULT_FILE, ERROR_DISK_FULL, FALSE, BOOL, WriteFile,
            (HANDLE file, const void *bytes, DWORD size, DWORD *done, void *overlapped), file,
            bytes, size, done, overlapped)

#else
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

WRAP_HEAP(void *, reallocarray, (void *old, size_t count, size_t size), old, count, size)
WRAP_HEAP(char *, strdup, (const char *text), text)
WRAP(FAULT_MEMORY, ENOMEM, ENOMEM, int, pthread_create,
     (pthread_t * thread, const pthread_attr_t *how, void *(*run)(void *), void *context), thread,
     how, run, context)

WRAP(FAULT_MAPPING, ENOMEM, -1, int, mprotect, (void *at, size_t size, int access), at, size,
     access)
WRAP(FAULT_MAPPING, ENOMEM, MAP_FAILED, void *, mmap,
     (void *at, size_t size, int access, int flags, int file, off_t offset), at, size, access,
     flags, file, offset)
WRAP(FAULT_MAPPING, ENOMEM, -1, int, memfd_create, (const char *name, unsigned flags), name, flags)

bool faults_without_mremap_copies;

void *__real_mremap(void *at, size_t old, size_t size, int flags, void *to);
void *__wrap_mremap(void *at, size_t old, size_t size, int flags, void *to) {
    if (faults_without_mremap_copies && !old)
        return errno = EINVAL, MAP_FAILED;
    return faults_strike(FAULT_MAPPING, ENOMEM) ? MAP_FAILED
                                                : __real_mremap(at, old, size, flags, to);
}

WRAP(FAULT_FILE, EMFILE, -1, int, open, (const char *path, int flags, mode_t mode), path, flags,
     mode)
WRAP(FAULT_FILE, EMFILE, -1, int, openat, (int folder, const char *path, int flags, mode_t mode),
     folder, path, flags, mode)
WRAP(FAULT_FILE, EMFILE, NULL, FILE *, fopen, (const char *path, const char *mode), path, mode)
WRAP(FAULT_FILE, ENOSPC, -1, ssize_t, pwrite, (int file, const void *bytes, size_t size, off_t at),
     file, bytes, size, at)

/* A full disk does not keep a file from shrinking, which is how half a record is taken back. */
int __real_ftruncate(int file, off_t size);
int __wrap_ftruncate(int file, off_t size) {
    bool grows = size > lseek(file, 0, SEEK_END);
    return grows && faults_strike(FAULT_FILE, ENOSPC) ? -1 : __real_ftruncate(file, size);
}

ssize_t __real_write(int file, const void *bytes, size_t size);
ssize_t __wrap_write(int file, const void *bytes, size_t size) {
    static bool is_halfway;
    if (is_halfway) {
        is_halfway = false;
        return errno = ENOSPC, -1;
    }
    if (!faults_strike(FAULT_FILE, ENOSPC))
        return __real_write(file, bytes, size);
    is_halfway = size > 1;
    return is_halfway ? __real_write(file, bytes, size / 2) : -1;
}
#endif
