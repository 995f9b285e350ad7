/* Reads and writes that ask the kernel first. That leaves a moment in which another thread could
 * unmap the page.
 *
 * Catching an exception would not do: its dispatch takes the function tables' lock, which a
 * suspended thread may hold. Wine serves ReadProcessMemory() by ptrace, which ignores protection.
 */
#include <string.h>

#include "os/self.h"
#include "os/windows/win32.h"

enum {
    WRITABLE = PAGE_READWRITE | PAGE_WRITECOPY | PAGE_EXECUTE_READWRITE | PAGE_EXECUTE_WRITECOPY,
    READABLE = WRITABLE | PAGE_READONLY | PAGE_EXECUTE_READ
};

static const NT_TIB *thread_block(void) {
#ifdef _MSC_VER
    return (const NT_TIB *)NtCurrentTeb();
#else
    /* gcc 12 takes mingw's NtCurrentTeb() for a read out of bounds. */
    const NT_TIB *block;
    __asm__ volatile("mov %%gs:%c1, %0" : "=r"(block) : "i"(offsetof(NT_TIB, Self)));
    return block;
#endif
}

/* The system updates the limits for each fiber. */
uint64_t bks_os_stack_top(uint64_t address) {
    const NT_TIB *block = thread_block();
    uint64_t top = bks_address(block->StackBase);
    return bks_address(block->StackLimit) <= address && address < top ? top : 0;
}

/* The end of the run of pages at `address` if they have one of these protections, or else 0. */
static uint64_t end_of_access(uint64_t address, DWORD protections) {
    MEMORY_BASIC_INFORMATION area;
    DWORD saved = GetLastError();
    bool allowed = VirtualQuery(bks_pointer(address), &area, sizeof area) &&
                   area.State == MEM_COMMIT && (area.Protect & protections) &&
                   !(area.Protect & PAGE_GUARD);
    SetLastError(saved);
    return allowed ? bks_address(area.BaseAddress) + area.RegionSize : 0;
}

bool bks_os_page_is_readable(uint64_t address) { return end_of_access(address, READABLE) != 0; }

static bool allows(uint64_t address, size_t length, DWORD protections) {
    uint64_t end;
    if (!bks_add(address, length, &end))
        return false;
    if (address && end <= bks_os_stack_top(address))
        return true;
    while (address < end)
        if (!(address = end_of_access(address, protections)))
            return false;
    return true;
}

bks_status bks_os_guarded_read(uint64_t address, void *buffer, size_t length) {
    if (!allows(address, length, READABLE))
        return BKS_ERROR_UNMAPPED;
    memcpy(buffer, bks_pointer(address), length);
    return BKS_OK;
}

bks_status bks_os_guarded_write(uint64_t address, const void *buffer, size_t length) {
    if (!allows(address, length, WRITABLE))
        return BKS_ERROR_UNMAPPED;
    memcpy(bks_pointer(address), buffer, length);
    return BKS_OK;
}
