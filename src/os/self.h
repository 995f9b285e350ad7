/* This process, as a walk sees it. Signal-safe, but for bks_os_module_at(). */
#ifndef BKS_OS_SELF_H
#define BKS_OS_SELF_H

#include <backstair/target.h>

#include "arch/cpu.h"

#if defined(_WIN32)
#define BKS_HOST_CPU bks_cpu_win64
#define BKS_HOST_IS_WINDOWS true
#define BKS_HOST_ARCH BKS_ARCH_X86_64
#elif defined(__aarch64__)
#define BKS_HOST_CPU bks_cpu_aarch64
#define BKS_HOST_IS_WINDOWS false
#define BKS_HOST_ARCH BKS_ARCH_AARCH64
#else
#define BKS_HOST_CPU bks_cpu_x86_64
#define BKS_HOST_IS_WINDOWS false
#define BKS_HOST_ARCH BKS_ARCH_X86_64
#endif

enum { BKS_SMALLEST_PAGE = 4096 };

/* An address within the caller's frame. That of a local will not do: ASan may move it. */
#ifdef _MSC_VER
#define bks_os_stack_pointer() ((uint64_t)_AddressOfReturnAddress())
#else
#define bks_os_stack_pointer() ((uint64_t)(uintptr_t)__builtin_frame_address(0))
#endif

/* Stores the PC, SP and frame pointer as they are at this point of the calling function. It is not
 * defined for compilers without inline assembly. */
#if defined(__GNUC__) && defined(__aarch64__)
#define BKS_CAPTURE(pc, sp, fp)                                                                    \
    __asm__ volatile("mov %2, x29\n\tmov %1, sp\n\tadr %0, ." : "=r"(pc), "=r"(sp), "=r"(fp))
#elif defined(__GNUC__)
#define BKS_CAPTURE(pc, sp, fp)                                                                    \
    __asm__ volatile("1: mov %%rbp, %2\n\tmov %%rsp, %1\n\tlea 1b(%%rip), %0"                      \
                     : "=a"(pc), "=c"(sp), "=d"(fp))
#endif

/* The same for the caller, as it will be once the calling function has returned. That spares every
 * trace a step, and the first one the pages of our own tables. */
#if defined(__GNUC__) && defined(__x86_64__) && !defined(_WIN32)
#define BKS_CAPTURE_CALLER(pc, sp, fp)                                                             \
    ((pc) = (uint64_t)__builtin_return_address(0), (sp) = (uint64_t)__builtin_dwarf_cfa(),         \
     (fp) = *(const uint64_t *)__builtin_frame_address(0))
#endif

/* Removes a return address's signature. Only the CPU knows how many bits the kernel gave it. */
static inline uint64_t bks_os_strip_signature(uint64_t address) {
#if defined(__GNUC__) && defined(__aarch64__)
    __asm__("mov x30, %0\n\thint #7 /* xpaclri */\n\tmov %0, x30" : "+r"(address) : : "x30");
#endif
    return address;
}

/* Signs a return address as paciasp or pacibsp does at a function's entry, where the SP is `sp`. A
 * CPU that cannot sign leaves it as it is. */
static inline uint64_t bks_os_sign(uint64_t address, uint64_t sp, bool b_key) {
#if defined(__GNUC__) && defined(__aarch64__)
#define BKS_SIGN_WITH(hint)                                                                        \
    __asm__("mov x17, %0\n\tmov x16, %1\n\t" hint "\n\tmov %0, x17"                                \
            : "+r"(address)                                                                        \
            : "r"(sp)                                                                              \
            : "x16", "x17")
    if (b_key)
        BKS_SIGN_WITH("hint #10 /* pacib1716 */");
    else
        BKS_SIGN_WITH("hint #8 /* pacia1716 */");
#endif
    (void)sp, (void)b_key;
    return address;
}

/* These never fault. */
bks_status bks_os_guarded_read(uint64_t address, void *buffer, size_t length);
bks_status bks_os_guarded_write(uint64_t address, const void *buffer, size_t length);
bool bks_os_page_is_readable(uint64_t address);

/* The top of the calling thread's own stack if `address` lies on it, and else 0. All that lies
 * between the two is readable. */
uint64_t bks_os_stack_top(uint64_t address);

/* Identifies the image that holds `pc`, for cached rules. *identity is 0 if the image is never
 * unloaded, and otherwise tells it from any other that may take its place. Returns false if there
 * is no image, or nothing to tell it by. */
bool bks_os_image_identity(uint64_t pc, uint64_t *identity);

/* A loaded image. `module` arrives zeroed, and its sections get local data. */
bks_status bks_os_find_module(uint64_t pc, bks_module *module);
bks_status bks_os_module_at(size_t index, bks_module *module);

/* Where a ucontext_t or CONTEXT keeps the register in `slot`, or 0 if it does not. */
uint64_t bks_os_context_slot(const void *context, unsigned slot);

#endif
