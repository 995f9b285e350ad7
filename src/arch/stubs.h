/* Code that a walk knows by its instructions. */
#ifndef BKS_ARCH_STUBS_H
#define BKS_ARCH_STUBS_H

#include "arch/cpu.h"

typedef enum bks_stub_kind {
    BKS_STUB_FRAMELESS,   /* `pushed` bytes lie on top of what the call left */
    BKS_STUB_BARE_JUMP,   /* the same, but any function may hold such code within its frame */
    BKS_STUB_SIGRETURN,   /* Linux's signal frame lies at the SP */
    BKS_STUB_CLONE,       /* frameless in the parent, and outermost where register 0 is zero */
    BKS_STUB_FIBER_START, /* the outermost frame of a makecontext() stack */
    BKS_STUB_THREAD_START /* that of a thread: it calls a function, and then exits */
} bks_stub_kind;

/* Code that commonly has no table. A bare jump's pattern ends where its operand begins: 32 bits of
 * distance from the next instruction to the word that it jumps through. */
typedef struct bks_stub {
    const char *pattern; /* bytes in hex; '.' matches any digit */
    uint32_t stops;      /* bit n: the PC can be at byte n */
    uint8_t kind;
    uint8_t pushed;
} bks_stub;

typedef struct bks_known_code {
    const bks_stub *stubs;
    size_t stub_count;
    /* Whether the 8 bytes before a return address can end in a call. */
    bool (*ends_in_call)(const uint8_t code[8]);
    /* Where that call goes if it is a direct one, and else 0. */
    uint64_t (*callee)(const uint8_t code[8], uint64_t return_address);
    /* Optional: visits each address that `code` may take or jump to, by its distance. It tries each
     * byte as an instruction, and so visits too many. */
    void (*each_reference)(bks_span code, uint64_t address, void (*visit)(void *, uint64_t),
                           void *context);
} bks_known_code;

extern const bks_known_code bks_x86_64_known_code, bks_aarch64_known_code;

#endif
