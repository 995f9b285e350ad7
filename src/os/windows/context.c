#include "os/windows/context.h"

#include <string.h>

#include "os/self.h"
#include "os/windows/win32.h"

#define AT(field) offsetof(CONTEXT, field)

uint64_t bks_os_context_slot(const void *context, unsigned slot) {
    static const uint16_t offsets[] = {AT(Rax), AT(Rdx), AT(Rcx), AT(Rbx), AT(Rsi), AT(Rdi),
                                       AT(Rbp), AT(Rsp), AT(R8),  AT(R9),  AT(R10), AT(R11),
                                       AT(R12), AT(R13), AT(R14), AT(R15), AT(Rip)};
    enum { VECTOR_COUNT = 16 };
    DWORD part = slot >= BKS_X86_XMM0                         ? CONTEXT_FLOATING_POINT
                 : slot == BKS_X86_RIP || slot == BKS_X86_RSP ? CONTEXT_CONTROL
                                                              : CONTEXT_INTEGER;
    if (slot >= BKS_X86_XMM0 + VECTOR_COUNT ||
        (((const CONTEXT *)context)->ContextFlags & part) != part)
        return 0;
    if (slot >= BKS_X86_XMM0)
        return bks_address(context) + AT(Xmm0) + (slot - BKS_X86_XMM0) * sizeof(M128A);
    return bks_address(context) + offsets[slot];
}

void bks_windows_context_registers(const void *context, bks_registers *registers) {
    registers->known = 0;
    for (unsigned slot = 0; slot <= BKS_X86_RIP; slot++) {
        uint64_t address = bks_os_context_slot(context, slot);
        if (address) {
            memcpy(&registers->value[slot], bks_pointer(address), sizeof(uint64_t));
            registers->known |= BKS_BIT(slot);
        }
    }
}
