/* Code that is known by its instructions. */
#include <string.h>

#include "arch/table.h"

#define AT(byte) (1U << (byte))

/* lld and mold write no table for their PLTs, nor do JIT linkers for their stubs. The first match
 * wins, so the bare indirect jump comes after the PLT headers that contain one. */
static const bks_stub stubs[] = {
    /* mov $SYS_rt_sigreturn, %rax; syscall */
    {"48c7c00f0000000f05", AT(0) | AT(7), BKS_STUB_SIGRETURN, 0},
    /* glibc's __start_context: mov %rbx, %rsp; mov (%rsp), %rdi; test %rdi, %rdi */
    {"4889dc488b3c244885ff", AT(0), BKS_STUB_FIBER_START, 0},
    /* glibc's clone and clone3, whose tables stop short: syscall; test %rax, %rax; jl; je; ret */
    {"0f054885c07c..7401c3", AT(0) | AT(2) | AT(5) | AT(7) | AT(9), BKS_STUB_CLONE, 0},
    /* musl's __clone: call *%r9; mov %eax, %edi; xor %eax, %eax; mov $SYS_exit, %al; syscall */
    {"41ffd189c731c0b03c0f05", AT(0) | AT(3) | AT(5) | AT(7) | AT(9), BKS_STUB_THREAD_START, 0},
    /* PLT header: push GOT+8; jmp *GOT+16 */
    {"ff35........ff25", AT(0), BKS_STUB_FRAMELESS, 8},
    {"ff35........ff25", AT(6), BKS_STUB_FRAMELESS, 16},
    /* Lazy PLT entry: jmp *slot; push $index; jmp header */
    {"ff25........68........e9", AT(0) | AT(6), BKS_STUB_FRAMELESS, 0},
    {"ff25........68........e9", AT(11), BKS_STUB_FRAMELESS, 8},
    /* The same with branch tracking: endbr64; push $index; jmp header */
    {"f30f1efa68........e9", AT(0) | AT(4), BKS_STUB_FRAMELESS, 0},
    {"f30f1efa68........e9", AT(9), BKS_STUB_FRAMELESS, 8},
    /* mold's entry: endbr64; mov $index, %r11d; jmp *slot */
    {"f30f1efa41bb........ff25", AT(0) | AT(4) | AT(10), BKS_STUB_FRAMELESS, 0},
    /* mold's header: endbr64; push %r11; push GOT+8; jmp *GOT+16 */
    {"f30f1efa4153ff35", AT(0) | AT(4), BKS_STUB_FRAMELESS, 0},
    /* Bound entry or JIT stub: [endbr64;] jmp *slot */
    {"f30f1efaff25", AT(0) | AT(4), BKS_STUB_BARE_JUMP, 0},
    {"ff25", AT(0), BKS_STUB_BARE_JUMP, 0},
};

enum { GROUP_5 = 0xff, CALL_INDIRECT = 2 };

static bool ends_in_call(const uint8_t code[8]) {
    if (code[3] == BKS_X86_CALL)
        return true;
    for (unsigned length = 2; length <= 7; length++) {
        const uint8_t *call = code + 8 - length;
        unsigned mode = call[1] >> 6;
        unsigned base = call[1] & 7U;
        if (call[0] != GROUP_5 || ((call[1] >> 3) & 7U) != CALL_INDIRECT)
            continue;
        bool has_index = mode != 3 && base == 4;
        if (has_index && length > 2)
            base = call[2] & 7U;
        bool long_offset = mode == 2 || (mode == 0 && base == 5);
        if (length == 2U + has_index + (mode == 1) + 4U * long_offset)
            return true;
    }
    return false;
}

static uint64_t callee(const uint8_t code[8], uint64_t return_address) {
    int32_t distance;
    memcpy(&distance, code + 4, sizeof distance);
    return code[3] == BKS_X86_CALL ? return_address + (uint64_t)distance : 0;
}

static void each_reference(bks_span code, uint64_t address, void (*visit)(void *, uint64_t),
                           void *context) {
    enum { LEA = 0x8d, PC_RELATIVE = 5, SHORT_JUMP = 0xeb, ESCAPE = 0x0f };
    enum { BRANCH = 0x80, SHORT_BRANCH = 0x70 };
    int32_t distance;
    for (size_t at = 2; at + sizeof distance <= code.size; at++) {
        unsigned before = code.data[at - 2], last = code.data[at - 1];
        memcpy(&distance, code.data + at, sizeof distance);
        if (last == BKS_X86_JUMP || (before == LEA && (last & 0xc7U) == PC_RELATIVE) ||
            (before == ESCAPE && (last & 0xf0U) == BRANCH))
            visit(context, address + at + sizeof distance + (uint64_t)distance);
        else if (last == SHORT_JUMP || (last & 0xf0U) == SHORT_BRANCH)
            visit(context, address + at + 1 + (uint64_t)(int8_t)code.data[at]);
    }
}

const bks_known_code bks_x86_64_known_code = {stubs, BKS_COUNT(stubs), ends_in_call, callee,
                                              each_reference};
