/* Calls its argument. Its table wrongly says that it has no caller. */
    .text
    .globl OVERLAID
    .type OVERLAID, @function
OVERLAID:
    .cfi_startproc
    .cfi_undefined %rip
    push %rbx
    call *%rdi
    pop %rbx
    ret
    .cfi_endproc
    .size OVERLAID, . - OVERLAID
    .section .note.GNU-stack, "", @progbits
