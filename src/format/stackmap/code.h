/* The machine code found at sites, for any host. Signal-safe. */
#ifndef BKS_FORMAT_STACKMAP_CODE_H
#define BKS_FORMAT_STACKMAP_CODE_H

#include <backstair/base.h>

#include "base/reader.h"

enum {
    BKS_X86_CALL = 0xe8,
    BKS_X86_JUMP = 0xe9,
    BKS_X86_BRANCH_SIZE = 5,
    BKS_X86_LLVM_CALL_SIZE = 13, /* movabs $target, %r11; call *%r11 */
    /* No call that begins a site returns further into it: ours ends with the first of the site's
     * own instructions that leaves room for it, and an instruction takes at most 15 bytes. */
    BKS_FURTHEST_RETURN = BKS_X86_BRANCH_SIZE - 1 + 15
};

/* Fills `size` bytes with as few nops as is fast. */
void bks_x86_write_nops(uint8_t *code, size_t size);

/* The length of the nop that begins `code`, or 0. */
size_t bks_x86_nop_length(bks_span code);

/* Whether `code` is exactly the call that LLVM puts in a patchpoint. */
bool bks_is_llvm_call(bks_arch arch, bks_span code);

/* Whether `code` is exactly what bks_patch_call() puts before its return address. */
bool bks_is_patched_call(bks_arch arch, bks_span code);

#endif
