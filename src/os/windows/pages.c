/* A dual reservation is one view of a section that the paging file backs, and its alias is a second
 * view of the front. A private tail would need placeholders, which older systems lack.
 *
 * Each reservation ends in an annex for unwind info, which is thus in reach of the code however
 * full the address space around it becomes. */
#include "os/pages.h"

#include "os/windows/nearby.h"
#include "os/windows/win32.h"

enum { PAGE = 4096, LARGEST_ANNEX = 1 << 29 };

size_t bks_os_page_size(void) { return PAGE; }

static void map_views(bks_pages *pages, size_t total) {
    HANDLE section =
        CreateFileMappingW(INVALID_HANDLE_VALUE, NULL, PAGE_EXECUTE_READWRITE | SEC_RESERVE,
                           (DWORD)(total >> 32), (DWORD)total, NULL);
    if (!section)
        return;
    pages->alias = MapViewOfFile(section, FILE_MAP_WRITE, 0, 0, pages->shared_size);
    if (pages->alias)
        pages->base = MapViewOfFile(section, FILE_MAP_WRITE | FILE_MAP_EXECUTE, 0, 0, total);
    DWORD cause = GetLastError();
    if (pages->alias && !pages->base)
        UnmapViewOfFile(pages->alias);
    CloseHandle(section);
    SetLastError(cause);
}

bks_status bks_os_reserve(size_t size, size_t shared_size, bks_pages *pages, bks_error *error) {
    size_t annex_size = bks_min(size, LARGEST_ANNEX);
    *pages = (bks_pages){.size = size, .shared_size = shared_size};
    if (shared_size)
        map_views(pages, size + annex_size);
    else
        pages->base = VirtualAlloc(NULL, size + annex_size, MEM_RESERVE, PAGE_NOACCESS);
    if (!pages->base)
        return bks_fail_win32(error, GetLastError(), "cannot reserve %zu bytes for code", size);
    if (bks_nearby_add_annex(pages->base, pages->base + size, annex_size))
        return BKS_OK;
    bks_os_release(pages);
    return bks_fail_no_memory(error);
}

void bks_os_release(const bks_pages *pages) {
    bks_nearby_remove_annex(pages->base + pages->size);
    if (pages->alias) {
        UnmapViewOfFile(pages->alias);
        UnmapViewOfFile(pages->base);
    } else {
        VirtualFree(pages->base, 0, MEM_RELEASE);
    }
}

/* The view at `base` goes first: a page committed through the alias would appear there with all the
 * access that the view allows. */
bks_status bks_os_provide(const bks_pages *pages, size_t offset, size_t size, bks_error *error) {
    size_t shared = offset < pages->shared_size ? bks_min(size, pages->shared_size - offset) : 0;
    if ((size && !VirtualAlloc(pages->base + offset, size, MEM_COMMIT, PAGE_READWRITE)) ||
        (shared && !VirtualAlloc(pages->alias + offset, shared, MEM_COMMIT, PAGE_READWRITE)))
        return bks_fail_win32(error, GetLastError(), "cannot commit %zu bytes for code", size);
    return BKS_OK;
}

bks_status bks_os_protect(const bks_pages *pages, size_t offset, size_t size, bks_access access,
                          bks_error *error) {
    static const DWORD protections[] = {[BKS_ACCESS_NONE] = PAGE_NOACCESS,
                                        [BKS_ACCESS_READ] = PAGE_READONLY,
                                        [BKS_ACCESS_WRITE] = PAGE_READWRITE,
                                        [BKS_ACCESS_EXECUTE] = PAGE_EXECUTE_READ};
    DWORD old;
    if (size && !VirtualProtect(pages->base + offset, size, protections[access], &old))
        return bks_fail_win32(error, GetLastError(), "cannot change the protection of JIT memory");
    return BKS_OK;
}

bks_status bks_os_open_unused(const bks_pages *pages, size_t offset, size_t size, bks_access access,
                              bks_error *error) {
    BKS_TRY(bks_os_provide(pages, offset, size, error));
    return bks_os_protect(pages, offset, size, access, error);
}

void bks_os_discard(const bks_pages *pages, size_t offset, size_t size) {
    uint8_t *view = offset < pages->shared_size ? pages->alias : pages->base;
    (void)VirtualAlloc(view + offset, size, MEM_RESET, PAGE_READWRITE);
}

void bks_os_flush_code(void *address, size_t size) {
    FlushInstructionCache(GetCurrentProcess(), address, size);
}
