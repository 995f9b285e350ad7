/* Functions that call their argument, with tables that compilers seldom write. */
.macro function name
    .section .text.\name, "ax", @progbits
    .globl \name
    .type \name, @function
\name:
    .cfi_startproc
.endm

.macro call_and_end
    push %rax
    .cfi_adjust_cfa_offset 8
    call *%rdi
    pop %rax
    .cfi_adjust_cfa_offset -8
    ret
    .cfi_endproc
.endm

function never_restores
    .rept 200
    .cfi_remember_state
    nop
    .endr
    call_and_end

function same_sp
    .cfi_same_value rsp
    call_and_end

function undefined_sp
    .cfi_undefined rsp
    call_and_end

#ifdef EMPTY
function nothing
    .cfi_endproc
#endif

function after_nothing
    call_and_end

.section .note.GNU-stack, "", @progbits
