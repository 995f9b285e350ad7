/* Saving and restoring registers in a ucontext_t. The file claims no CET support, since a jump to
 * an outer frame would leave a shadow stack behind. */

#define GREG(index) (40 + 8 * (index))
#define R8 GREG(0)
#define R9 GREG(1)
#define R10 GREG(2)
#define R11 GREG(3)
#define R12 GREG(4)
#define R13 GREG(5)
#define R14 GREG(6)
#define R15 GREG(7)
#define RDI GREG(8)
#define RSI GREG(9)
#define RBP GREG(10)
#define RBX GREG(11)
#define RDX GREG(12)
#define RAX GREG(13)
#define RCX GREG(14)
#define RSP GREG(15)
#define RIP GREG(16)
#define SEGMENTS GREG(18)
#define FPREGS 224     /* the pointer, which ends the part that a walk reads */
#define FPREGS_MEM 424 /* what it points to: the x87 control word, and MXCSR 24 bytes on */
#define SHORT_CONTEXT (FPREGS + 8)
#define SYS_RT_SIGRETURN 15

.macro begin name
    .globl \name
    .type \name, @function
    .p2align 4
\name:
    .cfi_startproc
.endm

.macro end name
    .cfi_endproc
    .size \name, . - \name
.endm

/* Stores the caller's frame. `depth` is how far the return address lies above the SP. */
.macro save_frame context, depth
    mov %rbx, RBX(\context)
    mov %rbp, RBP(\context)
    mov %r12, R12(\context)
    mov %r13, R13(\context)
    mov %r14, R14(\context)
    mov %r15, R15(\context)
    lea \depth + 8(%rsp), %rax
    mov %rax, RSP(\context)
    mov \depth(%rsp), %rax
    mov %rax, RIP(\context)
.endm

    .text

begin _Ux86_64_getcontext
    mov %rax, RAX(%rdi)
    mov %rcx, RCX(%rdi)
    mov %rdx, RDX(%rdi)
    mov %rsi, RSI(%rdi)
    mov %rdi, RDI(%rdi)
    mov %r8, R8(%rdi)
    mov %r9, R9(%rdi)
    mov %r10, R10(%rdi)
    mov %r11, R11(%rdi)
    save_frame %rdi, 0
    movq $0, SEGMENTS(%rdi) /* tells this context from the kernel's */
    lea FPREGS_MEM(%rdi), %rax
    mov %rax, FPREGS(%rdi)
    fnstcw (%rax)
    stmxcsr 24(%rax)
    xor %eax, %eax
    ret
end _Ux86_64_getcontext

/* Nothing is read from the context once the SP has moved, as a signal could overwrite it. */
    .globl standin_jump
    .hidden standin_jump
begin _Ux86_64_setcontext
standin_jump:
    .cfi_undefined %rip
    mov RAX(%rdi), %rax
    mov RBX(%rdi), %rbx
    mov RCX(%rdi), %rcx
    mov RDX(%rdi), %rdx
    mov RSI(%rdi), %rsi
    mov RBP(%rdi), %rbp
    mov R8(%rdi), %r8
    mov R9(%rdi), %r9
    mov R12(%rdi), %r12
    mov R13(%rdi), %r13
    mov R14(%rdi), %r14
    mov R15(%rdi), %r15
    mov RSP(%rdi), %r10
    mov RIP(%rdi), %r11
    mov RDI(%rdi), %rdi
    mov %r10, %rsp
    jmp *%r11
end _Ux86_64_setcontext

    .hidden standin_sigreturn
begin standin_sigreturn
    .cfi_undefined %rip
    mov %rdi, %rsp
    mov $SYS_RT_SIGRETURN, %eax
    syscall
    ud2
end standin_sigreturn

/* Calls standin_backtrace(frames, capacity, the caller's context). */
begin unw_backtrace
    sub $SHORT_CONTEXT, %rsp
    .cfi_adjust_cfa_offset SHORT_CONTEXT
    save_frame %rsp, SHORT_CONTEXT
    movq $0, FPREGS(%rsp)
    mov %rsp, %rdx
    xor %ecx, %ecx
    call standin_backtrace
    add $SHORT_CONTEXT, %rsp
    .cfi_adjust_cfa_offset -SHORT_CONTEXT
    ret
end unw_backtrace

begin unw_backtrace2
    test %rdx, %rdx
    jnz standin_backtrace
    jmp unw_backtrace
end unw_backtrace2

    .weak backtrace
    .set backtrace, unw_backtrace

    .section .note.GNU-stack, "", @progbits
