/* Two functions that differ only in their tables. In the second, the push is described one
 * instruction late. */
.macro function name, late
    .globl \name
    .type \name, @function
\name:
    .cfi_startproc
    nop
    push %rbx
    .if \late
    nop
    .endif
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset %rbx, 0
    xor %ebx, %ebx
    pop %rbx
    .cfi_adjust_cfa_offset -8
    .cfi_restore %rbx
    ret
    .cfi_endproc
    .size \name, . - \name
.endm

    .text
function table_is_right, 0
function table_is_late, 1

/* Its frames are right, but it does not say that it saved rbx. */
    .globl table_omits_register
    .type table_omits_register, @function
table_omits_register:
    .cfi_startproc
    push %rbx
    .cfi_adjust_cfa_offset 8
    not %rbx
    pop %rbx
    .cfi_adjust_cfa_offset -8
    ret
    .cfi_endproc
    .size table_omits_register, . - table_omits_register

.macro saving_rbx name, body:vararg
    .globl \name
    .type \name, @function
\name:
    .cfi_startproc
    push %rbx
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset %rbx, 0
    \body
    pop %rbx
    .cfi_adjust_cfa_offset -8
    .cfi_restore %rbx
    ret
    .cfi_endproc
    .size \name, . - \name
.endm

/* All three are right. The collector moves the first one's rbx, where the second saved it. */
saving_rbx holds_a_root, call saves_the_root
saving_rbx saves_the_root, call collects
saving_rbx collects, addq $16, 16(%rsp)

    .section .note.GNU-stack, "", @progbits
