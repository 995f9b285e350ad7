/* This process, as a walk sees it. Signal-safe, but for bks_os_module_at(). */
#ifndef BKS_OS_SELF_H
#define BKS_OS_SELF_H

#include <backstair/target.h>

#include "arch/sites.h"

#ifdef _WIN32
#define BKS_HOST_IS_WINDOWS true
#else
#define BKS_HOST_IS_WINDOWS false
#endif

enum { BKS_SMALLEST_PAGE = 4096 };

/* An address within the caller's frame. That of a local will not do: ASan may move it. */
#ifdef _MSC_VER
void *_AddressOfReturnAddress(void); /* as in <intrin.h>, which is slow to compile */
#pragma intrinsic(_AddressOfReturnAddress)
#define bks_os_stack_pointer() ((uint64_t)_AddressOfReturnAddress())
#else
#define bks_os_stack_pointer() ((uint64_t)(uintptr_t)__builtin_frame_address(0))
#endif

/* These never fault. */
bks_status bks_os_guarded_read(uint64_t address, void *buffer, size_t length);
bks_status bks_os_guarded_write(uint64_t address, const void *buffer, size_t length);
bool bks_os_page_is_readable(uint64_t address);

/* The first of those, as the `read` of a bks_memory or of accessors. */
static inline bks_status bks_os_guarded_reader(void *context, uint64_t address, void *buffer,
                                               size_t length) {
    (void)context;
    return bks_os_guarded_read(address, buffer, length);
}

/* The top of the calling thread's own stack if `address` lies on it, and else 0. All that lies
 * between the two is readable. */
uint64_t bks_os_stack_top(uint64_t address);

/* Identifies the image that holds `pc`, for cached rules. *identity is 0 if the image is never
 * unloaded, and otherwise tells it from any other that may take its place. Returns false if there
 * is no image, or nothing to tell it by. */
bool bks_os_image_identity(uint64_t pc, uint64_t *identity);

/* Whether an image's tables may cover `address`, as they cannot a buffer among its data. */
bool bks_os_is_image_code(uint64_t address);

/* Whether `address` lies in the .eh_frame of a static program. */
bool bks_os_is_program_table(uint64_t address);

/* A loaded image. `module` arrives zeroed, and its sections get local data. Its path is only the
 * loader's word until bks_own_file_prove() has judged it. No step needs its build ID, so that may
 * be left out unless it is wanted. */
bks_status bks_os_find_module(uint64_t pc, bool wants_build_id, bks_module *module);
bks_status bks_os_module_at(size_t index, bks_module *module);

/* Where a ucontext_t or CONTEXT keeps the register in `slot`, or 0 if it does not. */
uint64_t bks_os_context_slot(const void *context, unsigned slot);

/* A CPU that we run on has a header with the following, as constants for the fast path.
 *
 *   BKS_HOST_ARCH, BKS_HOST_CPU     its bks_arch and its table
 *   BKS_HOST_PC, _SP, _FP           as in the table; the PC is the last general register
 *   BKS_HOST_CALL_PUSHES            whether a return address is always the word below the CFA
 *   BKS_HOST_SIGNS_RETURNS          as in the table
 *   bks_cached_slots, and BKS_CACHED_SLOT_COUNT of them: what a cached rule holds beside the FP
 *
 *   BKS_CODE_UNIT                   as in the table
 *   BKS_BRANCH_SIZE, BKS_REACH_BITS of a direct call or jump
 *   BKS_LLVM_CALL_SIZE, _CAN_CHANGE of a patchpoint's call, and whether it may while it runs
 *   BKS_WAITING_LOOP                a two-byte jump to itself, if a branch can straddle two words
 *
 * BKS_CAPTURE(pc, sp, fp) stores those registers as they are at this point of the calling function.
 * They are the same at the instruction before that PC, so it may count as a return address.
 * BKS_CAPTURE_CALLER does so for the caller, as it will be once the calling function has returned,
 * which spares every trace a step, and the first one the pages of our own tables. Either is left
 * undefined where the compiler cannot do it. */

/* Removes a return address's signature. Only the CPU knows how many bits the kernel gave it. */
static inline uint64_t bks_os_strip_signature(uint64_t address);

/* Signs a return address as at a function's entry, where the SP is `sp`. A CPU that cannot sign
 * leaves it as it is. */
static inline uint64_t bks_os_sign(uint64_t address, uint64_t sp, bool b_key);

/* If swapcontext() recorded `pc` within itself: the slot that holds its return address. Otherwise
 * BKS_NO_SLOT. */
static inline unsigned bks_os_swapped_return_slot(uint64_t pc);

#if defined(__x86_64__) || defined(_M_X64)
#include "os/host_x86_64.h"
#elif defined(__aarch64__) && !defined(_WIN32)
#include "os/host_aarch64.h"
#else
#error "backstair does not run on this CPU: it needs a src/os/host_<cpu>.h"
#endif

#endif
