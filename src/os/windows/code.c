#include "os/code.h"

#include <windows.h>

#include "base/arithmetic.h"
#include "os/windows/win32.h"

static bks_status fail_system(bks_error *error, const char *what, const void *address) {
    DWORD cause = GetLastError();
    bks_error_set(error, BKS_ERROR_SYSTEM, "cannot %s at %p: error %lu", what, address, cause);
    if (error)
        error->os_error = (int32_t)cause;
    return BKS_ERROR_SYSTEM;
}

/* Taking access away from a page in use makes the kernel interrupt each processor that may have it
 * in its TLB, which is each that runs one of our threads. Callers hold the writers' lock. */
static void interrupt_by_protection(void) {
    enum { PAGE = 4096 };
    static uint8_t room[2 * PAGE];
    void *page = bks_pointer(bks_align_up(bks_address(room), PAGE));
    DWORD old;
    if (!VirtualProtect(page, PAGE, PAGE_READWRITE, &old))
        return;
    ++*(volatile uint8_t *)page;
    (void)VirtualProtect(page, PAGE, PAGE_READONLY, &old);
}

/* It interrupts each processor that runs one of our threads, and the return serializes. */
bks_status bks_os_sync_cores(bks_error *error) {
    (void)error;
    FlushProcessWriteBuffers();
    /* In Wine 8 that does nothing, and a thread could then run half of each displacement. */
    static int is_wine = -1;
    if (is_wine < 0)
        is_wine = bks_windows_find_function(L"ntdll.dll", "wine_get_version") != NULL;
    if (is_wine)
        interrupt_by_protection();
    return BKS_OK;
}

/* A section of its own gives it pages of its own, which no site can share. It calls only through
 * the import table, and the volatile keeps the copy from becoming a call. */
#ifdef _MSC_VER
__declspec(code_seg(".bkspat"))
#else
__attribute__((section(".bkspat")))
#endif
BKS_NOINLINE static bool
write_unprotected(volatile uint8_t *to, const uint8_t *from, size_t size) {
    DWORD protection;
    if (!VirtualProtect((void *)to, size, PAGE_READWRITE, &protection))
        return false;
    for (size_t i = 0; i < size; i++)
        to[i] = from[i];
    return VirtualProtect((void *)to, size, protection, &protection);
}

bks_status bks_os_write_code(void *address, const void *bytes, size_t size, bks_error *error) {
    if (!write_unprotected(address, bytes, size))
        return fail_system(error, "change the protection of the code", address);
    FlushInstructionCache(GetCurrentProcess(), address, size);
    return BKS_OK;
}

void *bks_os_map_at(uint64_t wanted, size_t size) {
    return VirtualAlloc(bks_pointer(wanted), size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

bks_status bks_os_seal_mapped(void *address, size_t size, size_t mapped, bks_error *error) {
    DWORD before;
    (void)mapped;
    if (VirtualProtect(address, size, PAGE_EXECUTE_READ, &before)) {
        FlushInstructionCache(GetCurrentProcess(), address, size);
        return BKS_OK;
    }
    bks_status status = fail_system(error, "seal the veneers", address);
    VirtualFree(address, 0, MEM_RELEASE);
    return status;
}
