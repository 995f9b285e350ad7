/* Functions that trap at each stage of their frame's life. The handler skips the `brk`. */
    .text

.macro function name
    .globl \name
    .type \name, %function
\name:
    .cfi_startproc
    hint #34 /* bti c */
.endm

.macro end name
    .cfi_endproc
    .size \name, . - \name
.endm

.macro push_frame trap
    stp x29, x30, [sp, #-80]!
    .cfi_def_cfa_offset 80
    .cfi_offset x29, -80
    .cfi_offset x30, -72
    \trap
    mov x29, sp
    .irp n, 8, 9, 10, 11, 12, 13, 14, 15
    \trap
    str d\n, [sp, #16 + 8 * (\n - 8)]
    .cfi_offset d\n, -64 + 8 * (\n - 8)
    .endr
.endm

.macro pop_frame trap
    .irp n, 8, 9, 10, 11, 12, 13, 14, 15
    \trap
    ldr d\n, [sp, #16 + 8 * (\n - 8)]
    .cfi_restore d\n
    .endr
    \trap
    ldp x29, x30, [sp], #80
    .cfi_def_cfa_offset 0
    .cfi_restore x29
    .cfi_restore x30
.endm

/* Calls x0 with each of d8-d15 holding its own number. */
function call_with_numbers
    push_frame nop
    .irp n, 8, 9, 10, 11, 12, 13, 14, 15
    mov x1, #\n
    fmov d\n, x1
    .endr
    blr x0
    .globl numbered_return
numbered_return:
    pop_frame nop
    ret
end call_with_numbers

function leaf
    brk #0
    sub sp, sp, #32
    .cfi_def_cfa_offset 32
    brk #0
    add sp, sp, #32
    .cfi_def_cfa_offset 0
    brk #0
    ret
end leaf
    .globl leaf_end
leaf_end:

/* Keeps its return address in another register, as glibc's rawmemchr() does. */
function moved_link
    mov x15, x30
    .cfi_register x30, x15
    mov x30, #0
    brk #0
    mov x30, x15
    .cfi_restore x30
    ret
end moved_link

/* `sign` and `authenticate` are hints, which do nothing on a CPU that cannot sign. */
.macro framed name, sign, authenticate
function \name
    .if \sign == 27
    .cfi_b_key_frame
    .endif
    brk #0
    .if \sign
    hint #\sign
    .cfi_negate_ra_state
    .endif
    brk #0
    push_frame "brk #0"
    .irp n, 8, 9, 10, 11, 12, 13, 14, 15
    fmov d\n, xzr
    .endr
    brk #0
    bl leaf
    pop_frame "brk #0"
    brk #0
    .if \sign
    hint #\authenticate
    .cfi_negate_ra_state
    .endif
    brk #0
    ret
end \name
.endm

framed no_key, 0, 0
framed a_key, 25, 29 /* paciasp, autiasp */
framed b_key, 27, 31 /* pacibsp, autibsp */

/* A signal trampoline with the table that older kernels' vDSOs have. It describes the frame record
 * that the kernel pushes, which lacks the interrupted PC. */
    .cfi_startproc
    .cfi_signal_frame
    .cfi_def_cfa x29, 0
    .cfi_offset x29, 0
    .cfi_offset x30, 8
    nop
    .globl described_trampoline
described_trampoline:
    mov x8, #139 /* rt_sigreturn */
    svc #0
    .cfi_endproc

    .section .note.GNU-stack, "", %progbits
