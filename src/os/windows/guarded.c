/* Reads and writes that cannot fault. Catching an exception would not do: its dispatch takes the
 * function tables' lock, which a suspended thread may hold. */
#include <string.h>

#include "os/self.h"
#include "os/windows/win32.h"

enum { PAGE = 4096 };

uint64_t bks_os_stack_top(uint64_t sp) {
    /* The system updates these for each fiber. Other stack switchers may not. */
    uint64_t low = __readgsqword(offsetof(NT_TIB, StackLimit));
    uint64_t high = __readgsqword(offsetof(NT_TIB, StackBase));
    return low <= sp && sp < high ? high : bks_align_up(sp + 1, PAGE);
}

static bool on_own_stack(uint64_t address, size_t length) {
    uint64_t sp = bks_os_stack_pointer();
    return address >= sp && bks_fits(address, length, bks_os_stack_top(sp));
}

bks_status bks_os_guarded_read(uint64_t address, void *buffer, size_t length) {
    if (on_own_stack(address, length)) {
        memcpy(buffer, bks_pointer(address), length);
        return BKS_OK;
    }
    DWORD saved = GetLastError();
    bool whole = ReadProcessMemory(GetCurrentProcess(), bks_pointer(address), buffer, length, NULL);
    SetLastError(saved);
    return whole ? BKS_OK : BKS_ERROR_UNMAPPED;
}

/* WriteProcessMemory() would lift the protection of code. */
static bool is_writable(uint64_t address, size_t length) {
    const DWORD writable =
        PAGE_READWRITE | PAGE_WRITECOPY | PAGE_EXECUTE_READWRITE | PAGE_EXECUTE_WRITECOPY;
    uint64_t end;
    if (!bks_add(address, length, &end))
        return false;
    for (MEMORY_BASIC_INFORMATION area; address < end;
         address = bks_address(area.BaseAddress) + area.RegionSize)
        if (!VirtualQuery(bks_pointer(address), &area, sizeof area) || area.State != MEM_COMMIT ||
            !(area.Protect & writable) || (area.Protect & PAGE_GUARD))
            return false;
    return true;
}

bks_status bks_os_guarded_write(uint64_t address, const void *buffer, size_t length) {
    if (on_own_stack(address, length)) {
        memcpy(bks_pointer(address), buffer, length);
        return BKS_OK;
    }
    DWORD saved = GetLastError();
    bool whole =
        is_writable(address, length) &&
        WriteProcessMemory(GetCurrentProcess(), bks_pointer(address), buffer, length, NULL);
    SetLastError(saved);
    return whole ? BKS_OK : BKS_ERROR_UNMAPPED;
}
