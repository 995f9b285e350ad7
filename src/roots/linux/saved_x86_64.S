/* Entry points that put their caller's registers in memory, where they can be changed. */
#include <cet.h>

#include "roots/saved_x86_64.h"

.macro save name, number
    store \name, \number
    .cfi_offset \number, BKS_SAVED_GENERAL(\number) - BKS_SAVED_END
.endm

.macro reload name, number
    load \name, \number
    .cfi_restore \number
.endm

/* Neither of these two changes the flags. */
.macro enter_frame name
    .globl \name
    .type \name, @function
    .p2align 4
\name:
    .cfi_startproc
    _CET_ENDBR
    push %rbp
    .cfi_adjust_cfa_offset 8
    .cfi_offset %rbp, -16
    lea -BKS_SAVED_RBP(%rsp), %rsp
    .cfi_adjust_cfa_offset BKS_SAVED_RBP
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    each_always_preserved save
.endm

.macro leave_frame name
    each_always_preserved reload
    lea BKS_SAVED_RBP(%rbp), %rsp
    .cfi_def_cfa %rsp, 16
    pop %rbp
    .cfi_adjust_cfa_offset -8
    .cfi_restore %rbp
    ret
    .cfi_endproc
    .size \name, . - \name
.endm

    .text

    .hidden bks_os_trampoline
enter_frame bks_os_trampoline
    each_always_scratch save
    each_win64_preserved save
    each_low_xmm store_xmm
    each_high_xmm store_xmm
    save_extended_state
    mov %rbp, %rdi
    mov %rsp, %rsi
    call bks_hook_dispatch
    restore_extended_state
    each_low_xmm load_xmm
    each_high_xmm load_xmm
    each_win64_preserved reload
    each_always_scratch reload
leave_frame bks_os_trampoline

/* Calls bks_capture_dispatch(use, context, frame). */
enter_frame bks_cursor_capture
    mov %rbp, %rdx
    call bks_capture_dispatch
leave_frame bks_cursor_capture

    .section .note.GNU-stack, "", @progbits
