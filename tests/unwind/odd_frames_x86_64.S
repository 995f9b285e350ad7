/* Frames that libgcc crosses although no compiler writes them. Each function calls its first
 * argument. The second is the top of an array in an outer frame. */
.macro function name
    .globl \name
    .type \name, @function
\name:
    .cfi_startproc
.endm
.macro end name
    .cfi_endproc
    .size \name, . - \name
.endm
    .text

.macro pops_its_return
    mov %r12, kept(%rip)
    pop %r12
    .cfi_def_cfa_offset 0
    .cfi_register %rip, %r12
    call *%rdi
    push %r12
    mov kept(%rip), %r12
    ret
.endm

function return_in_register
    pops_its_return
end return_in_register

function signal_frame_of_no_size
    .cfi_signal_frame
    pops_its_return
end signal_frame_of_no_size

/* 30 frames with one SP. Their return addresses lie on a stack that rbx points into. */
function return_stack
    push %rbx
    .cfi_adjust_cfa_offset 8
    .cfi_offset %rbx, -16
    mov %rsi, %rbx
    mov $30, %eax
    call threaded
    pop %rbx
    ret
end return_stack

function threaded
    sub $8, %rbx
    pop (%rbx)
    .cfi_def_cfa_offset 0
    .cfi_escape 0x10, 16, 2, 0x73, 0 /* rip is at rbx */
    .cfi_escape 0x16, 3, 2, 0x73, 8  /* rbx is rbx + 8 */
    dec %eax
    jz 1f
    test $1, %al /* backtrace() gives up where two frames in a row look alike */
    jz 3f
    call threaded
    jmp 2f
3:  call threaded
    jmp 2f
1:  call *%rdi
2:  push (%rbx)
    add $8, %rbx
    ret
end threaded

function same_sp
    push %rax
    .cfi_adjust_cfa_offset 8
    .cfi_same_value %rsp
    call *%rdi
    pop %rax
    ret
end same_sp

function undefined_sp
    push %rax
    .cfi_adjust_cfa_offset 8
    .cfi_undefined %rsp
    call *%rdi
    pop %rax
    ret
end undefined_sp

function callee_above
    push %rbp
    .cfi_adjust_cfa_offset 8
    .cfi_offset %rbp, -16
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    mov %rsi, %rsp
    call *%rdi
    leave
    ret
end callee_above

/* Its table is wrong: two return addresses lead to each other, with no change of the SP. */
function endless
    push %r12
    push %r13
    push %rax
    lea 1f(%rip), %r12
    lea 2f(%rip), %r13
    .cfi_def_cfa_offset 0
    .cfi_register %rip, %r12
    .cfi_register %r12, %r13
    .cfi_register %r13, %r12
    call *%rdi
    nop
1:  nop
2:  pop %rax
    pop %r13
    pop %r12
    ret
end endless

    .lcomm kept, 8
    .section .note.GNU-stack, "", @progbits
