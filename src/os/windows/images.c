/* The loader's own list needs its lock, which a suspended thread may hold. So the loader's
 * notifications keep a table that is read without one. An image that is not in it, because it is
 * still loading or was mapped by hand, is found by asking the kernel, and has no name. */
#include "os/windows/images.h"

#include <stdlib.h>

#include "base/atomic.h"
#include "os/self.h"

#define PSAPI_VERSION 2 /* the functions in kernel32 */
#include <psapi.h>
#include <winternl.h>

enum { MAX_IMAGES = 2048, LONGEST_PATH = 1 << 15, HEADERS_SIZE = 4096, BASE_ZERO_BITS = 16 };

/* A range is one word, so that it is read whole: the base's significant bits, then the size. */
static uint64_t ranges[MAX_IMAGES];
static struct known_image {
    uint64_t stamp; /* a serial number, or 0 if the image cannot be unloaded */
    char *path;
    bks_section pdata;
    const uint8_t *build_id;
} known[MAX_IMAGES];
static uint64_t used_count, load_count;
static SRWLOCK writers = SRWLOCK_INIT;

static uint64_t base_of(uint64_t range) { return range >> 32 << BASE_ZERO_BITS; }

HMODULE *bks_windows_list_images(HANDLE process, size_t *count) {
    enum { ATTEMPTS = 8, MOST_IMAGES = 1 << 16 };
    DWORD size = 256 * sizeof(HMODULE);
    for (int attempt = 0; attempt < ATTEMPTS && size <= MOST_IMAGES * sizeof(HMODULE); attempt++) {
        HMODULE *images = (HMODULE *)malloc(size);
        DWORD needed = 0;
        if (!images) {
            SetLastError(ERROR_OUTOFMEMORY);
            return NULL;
        }
        /* It fails if the list changes while it reads. */
        if (EnumProcessModules(process, images, size, &needed) && needed <= size) {
            *count = needed / sizeof(HMODULE);
            return images;
        }
        free((void *)images);
        size = needed > size ? 2 * needed : size;
    }
    return NULL;
}

char *bks_windows_image_path(HANDLE process, HMODULE image) {
    wchar_t *wide = malloc(LONGEST_PATH * sizeof *wide);
    if (!wide) {
        SetLastError(ERROR_OUTOFMEMORY);
        return NULL;
    }
    DWORD length = process == GetCurrentProcess()
                       ? GetModuleFileNameW(image, wide, LONGEST_PATH)
                       : GetModuleFileNameExW(process, image, wide, LONGEST_PATH);
    char *path = length ? bks_windows_narrow(wide, (int)length) : NULL;
    free(wide);
    return path;
}

bool bks_windows_parse_image(const void *base, bks_pe *pe) {
    if (bks_pe_parse((bks_span){base, HEADERS_SIZE}, BKS_PE_LOADED, pe, NULL) != BKS_OK)
        return false;
    pe->coff.file.size = pe->header.image_size;
    return true;
}

bool bks_windows_hold_image(HMODULE base) {
    HMODULE held;
    if (!GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, (const wchar_t *)base, &held))
        return false;
    if (held != base)
        FreeLibrary(held);
    return held == base;
}

static size_t index_of(uint64_t address, uint64_t *range) {
    for (size_t i = 0, count = bks_atomic_load(&used_count); i < count; i++) {
        *range = bks_atomic_load(&ranges[i]);
        if (address - base_of(*range) < (uint32_t)*range)
            return i;
    }
    return MAX_IMAGES;
}

bool bks_windows_is_in_image(uint64_t address) {
    uint64_t range;
    return index_of(address, &range) < MAX_IMAGES;
}

static bks_status describe_stranger(const void *base, bks_module *module) {
    bks_pe pe;
    if (!base || !bks_windows_parse_image(base, &pe))
        return BKS_ERROR_NOT_FOUND;
    bks_pe_describe(&pe, bks_address(base), module);
    return BKS_OK;
}

static void describe_known(size_t index, uint64_t range, bks_module *module) {
    const struct known_image *image = &known[index];
    uint64_t base = module->start = module->base = base_of(range);
    module->end = base + (uint32_t)range;
    module->name = module->path = image->path;
    module->flags = BKS_MODULE_WIN64;
    module->build_id = image->build_id;
    module->build_id_size = image->build_id ? BKS_PE_ID_SIZE : 0;
    module->sections[BKS_SECTION_PDATA] = image->pdata;
    module->sections[BKS_SECTION_XDATA] = (bks_section){base, (uint32_t)range, bks_pointer(base)};
}

/* Takes `path` over. */
static void add_image(const void *base, char *path, bool stays) {
    bks_module module = {0};
    bool is_valid = describe_stranger(base, &module) == BKS_OK;
    uint64_t range = (module.base >> BASE_ZERO_BITS << 32) | (module.end - module.start);
    AcquireSRWLockExclusive(&writers);
    size_t index = 0;
    while (index < MAX_IMAGES && ranges[index])
        index++;
    if (is_valid && index < MAX_IMAGES && base_of(range) == module.base &&
        !bks_windows_is_in_image(module.base)) {
        char *stale = known[index].path;
        known[index] = (struct known_image){stays ? 0 : ++load_count, path,
                                            module.sections[BKS_SECTION_PDATA], module.build_id};
        path = stale;
        bks_atomic_store(&ranges[index], range);
        bks_atomic_store(&used_count, bks_max(used_count, index + 1));
    }
    ReleaseSRWLockExclusive(&writers);
    free(path);
}

static void remove_image(uint64_t base) {
    uint64_t range;
    AcquireSRWLockExclusive(&writers);
    size_t index = index_of(base, &range);
    if (index < MAX_IMAGES)
        bks_atomic_store(&ranges[index], 0);
    ReleaseSRWLockExclusive(&writers);
}

/* LDR_DLL_NOTIFICATION_DATA, which no header declares. */
typedef struct notice {
    ULONG flags;
    const UNICODE_STRING *path, *name;
    void *base;
    ULONG size;
} notice;

static void CALLBACK on_notice(ULONG reason, const notice *image, void *context) {
    enum { LOADED = 1, UNLOADED = 2 };
    (void)context;
    if (reason == LOADED)
        add_image(image->base, bks_windows_narrow(image->path->Buffer, image->path->Length / 2),
                  false);
    else if (reason == UNLOADED)
        remove_image(bks_address(image->base));
}

static void *subscription;

static void stop_watching(void) {
    typedef LONG(NTAPI * unsubscribe)(void *);
    bks_windows_function found =
        bks_windows_find_function(L"ntdll.dll", "LdrUnregisterDllNotification");
    if (found)
        ((unsubscribe)found)(subscription);
    /* Other threads may still be walking as the process exits, so the paths stay. */
    bks_atomic_store(&used_count, 0);
}

static bool stays_loaded(HMODULE image, const bks_pe *pe) {
    static const wchar_t *const pinned[] = {NULL, L"ntdll.dll", L"kernel32.dll", L"kernelbase.dll"};
    for (size_t i = 0; i < BKS_COUNT(pinned); i++)
        if (image == GetModuleHandleW(pinned[i]))
            return true;
    return bks_address(ranges) - bks_address(image) < pe->header.image_size;
}

BKS_ON_LOAD(watch_images) {
    typedef LONG(NTAPI * subscribe)(ULONG, void(CALLBACK *)(ULONG, const notice *, void *), void *,
                                    void **);
    bks_windows_function found =
        bks_windows_find_function(L"ntdll.dll", "LdrRegisterDllNotification");
    if (!found || ((subscribe)found)(0, on_notice, NULL, &subscription) != 0)
        return;
    (void)atexit(stop_watching); /* in a DLL, this runs when it is unloaded */
    size_t count = 0;
    HMODULE *images = bks_windows_list_images(GetCurrentProcess(), &count);
    for (size_t i = 0; i < count; i++) {
        bks_pe pe;
        if (!bks_windows_hold_image(images[i]))
            continue;
        if (bks_windows_parse_image(images[i], &pe))
            add_image(images[i], bks_windows_image_path(GetCurrentProcess(), images[i]),
                      stays_loaded(images[i], &pe));
        FreeLibrary(images[i]);
    }
    free((void *)images);
}

/* The base of the image that the kernel has at `address`, or NULL. */
static const void *ask_kernel(uint64_t address) {
    MEMORY_BASIC_INFORMATION area;
    DWORD saved = GetLastError();
    bool is_image = VirtualQuery(bks_pointer(address), &area, sizeof area) &&
                    area.State == MEM_COMMIT && area.Type == MEM_IMAGE;
    SetLastError(saved);
    return is_image ? area.AllocationBase : NULL;
}

bks_status bks_os_find_module(uint64_t pc, bool wants_build_id, bks_module *module) {
    (void)wants_build_id;
    uint64_t range;
    size_t index = index_of(pc, &range);
    if (index == MAX_IMAGES)
        return describe_stranger(ask_kernel(pc), module);
    describe_known(index, range, module);
    return BKS_OK;
}

bool bks_os_image_identity(uint64_t pc, uint64_t *identity) {
    static uint64_t strays;
    uint64_t range;
    size_t index = index_of(pc, &range);
    if (index < MAX_IMAGES) {
        *identity = known[index].stamp;
        return true;
    }
    /* Nothing would tell us that such an image has gone, so its stamp never repeats. */
    *identity = ~atomic_fetch_add((bks_atomic_word *)&strays, 1);
    return ask_kernel(pc) != NULL;
}

bool bks_os_is_image_code(uint64_t address) { return ask_kernel(address) != NULL; }

bool bks_os_is_program_table(uint64_t address) {
    (void)address;
    return false;
}

bks_status bks_os_module_at(size_t index, bks_module *module) {
    for (size_t i = 0, count = bks_atomic_load(&used_count); i < count; i++) {
        uint64_t range = bks_atomic_load(&ranges[i]);
        if (range && !index--) {
            describe_known(i, range, module);
            return BKS_OK;
        }
    }
    return BKS_END;
}
