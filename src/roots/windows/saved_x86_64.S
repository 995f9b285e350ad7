/* Entry points that put their caller's registers in memory, where they can be changed. */
#include "roots/saved_x86_64.h"

#define HOME_SPACE 32

.macro save name, number
    store \name, \number
    .seh_savereg %\name, BKS_SAVED_GENERAL(\number)
.endm

.macro save_xmm index
    store_xmm \index
    .seh_savexmm %xmm\index, BKS_SAVED_XMM(\index)
.endm

/* Neither of these two changes the flags. */
.macro enter_frame name
    .globl \name
    .def \name; .scl 2; .type 32; .endef
    .p2align 4
    .seh_proc \name
\name:
    push %rbp
    .seh_pushreg %rbp
    lea -BKS_SAVED_RBP(%rsp), %rsp
    .seh_stackalloc BKS_SAVED_RBP
    mov %rsp, %rbp
    .seh_setframe %rbp, 0
    each_always_preserved save
    each_win64_preserved save
    each_high_xmm save_xmm
    .seh_endprologue
.endm

.macro leave_frame
    each_high_xmm load_xmm
    each_win64_preserved load
    each_always_preserved load
    lea BKS_SAVED_RBP(%rbp), %rsp
    pop %rbp
    ret
    .seh_endproc
.endm

    .text

/* The frame and the XSAVE area together stay under a page, so there is no need to probe. */
enter_frame bks_os_trampoline
    each_always_scratch store
    each_low_xmm store_xmm
    save_extended_state
    mov %rbp, %rcx
    mov %rsp, %rdx
    sub $HOME_SPACE, %rsp
    call bks_hook_dispatch
    add $HOME_SPACE, %rsp
    restore_extended_state
    each_low_xmm load_xmm
    each_always_scratch load
leave_frame

/* Calls bks_capture_dispatch(use, context, frame). */
enter_frame bks_cursor_capture
    mov %rbp, %r8
    sub $HOME_SPACE, %rsp
    call bks_capture_dispatch
leave_frame
