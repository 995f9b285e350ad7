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

/* These never fault. */
bks_status bks_os_guarded_read(uint64_t address, void *buffer, size_t length);
bks_status bks_os_guarded_write(uint64_t address, const void *buffer, size_t length);

/* An address within the caller's frame. That of a local will not do: ASan may move it. */
#ifdef _MSC_VER
#define bks_os_stack_pointer() ((uint64_t)_AddressOfReturnAddress())
#else
#define bks_os_stack_pointer() ((uint64_t)(uintptr_t)__builtin_frame_address(0))
#endif

/* The end of the memory above `sp`, the caller's own stack pointer, that is known to be readable
 * while the caller runs. On the thread's own stack that is all of it. */
uint64_t bks_os_stack_top(uint64_t sp);

/* A loaded image. `module` arrives zeroed, and its sections get local data. */
bks_status bks_os_find_module(uint64_t pc, bks_module *module);
bks_status bks_os_module_at(size_t index, bks_module *module);

/* Where a ucontext_t or CONTEXT keeps the register in `slot`, or 0 if it does not. */
uint64_t bks_os_context_slot(const void *context, unsigned slot);

#endif
