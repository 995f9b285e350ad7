/* Functions whose return address is there to be replaced. */
    .text

.macro function name
    .globl \name
    .type \name, %function
\name:
    hint #34 /* bti c */
.endm

.macro push_record
    stp x29, x30, [sp, #-16]!
    .cfi_def_cfa_offset 16
    .cfi_offset x29, -16
    .cfi_offset x30, -8
    mov x29, sp
.endm

/* Calls x0, which calls x1. Returns 0, or 1 if x0 returns to `detour`. */
function took_detour
    .cfi_startproc
    push_record
    blr x0
    .globl usual_return, detour
usual_return:
    mov x0, #0
    b 1f
detour:
    mov x0, #1
1:  ldp x29, x30, [sp], #16
    ret
    .cfi_endproc

/* `sign` and `authenticate` are hints. 0 is a nop. */
.macro caller name, sign, authenticate
function \name
    .cfi_startproc
    .if \sign == 27
    .cfi_b_key_frame
    .endif
    hint #\sign
    .if \sign
    .cfi_negate_ra_state
    .endif
    push_record
    blr x1
    ldp x29, x30, [sp], #16
    hint #\authenticate
    ret
    .cfi_endproc

/* As in gcc's code, the locals lie above the record. */
function \name\()_without_table
    hint #\sign
    stp x29, x30, [sp, #-48]!
    mov x29, sp
    blr x1
    ldp x29, x30, [sp], #48
    hint #\authenticate
    ret
.endm

caller no_key, 0, 0
caller a_key, 25, 29 /* paciasp, autiasp */
caller b_key, 27, 31 /* pacibsp, autibsp */

    .section .note.GNU-stack, "", %progbits
