/* The frame that the trampoline and bks_cursor_capture() build, and the assembly that both hosts
 * share. With %rbp at its base:
 *
 *     0    xmm0 to xmm15
 *     256  the general registers by DWARF number, but for rbp and rsp
 *     384  the flags
 *     400  the caller's rbp
 *     408  the return address
 *
 * The trampoline keeps its XSAVE area below. */
#ifndef BKS_ROOTS_SAVED_X86_64_H
#define BKS_ROOTS_SAVED_X86_64_H

#define BKS_SAVED_XMM(index) (16 * (index))
#define BKS_SAVED_GENERAL(number) (256 + 8 * (number))
#define BKS_SAVED_FLAGS 384
#define BKS_SAVED_RBP 400
#define BKS_SAVED_RIP 408
#define BKS_SAVED_END 416

#ifndef __ASSEMBLER__

/* Saves every register, calls bks_hook_dispatch(frame, xsave_area), and reloads them. */
void bks_os_trampoline(void);

#else
/* clang-format off */

/* Applies a macro to each register, by name and DWARF number. */
.macro each_always_preserved apply
    \apply rbx, 3
    \apply r12, 12
    \apply r13, 13
    \apply r14, 14
    \apply r15, 15
.endm

.macro each_always_scratch apply
    \apply rax, 0
    \apply rdx, 1
    \apply rcx, 2
    \apply r8, 8
    \apply r9, 9
    \apply r10, 10
    \apply r11, 11
.endm

.macro each_win64_preserved apply
    \apply rsi, 4
    \apply rdi, 5
.endm

.macro each_low_xmm apply
    .irp index, 0, 1, 2, 3, 4, 5
    \apply \index
    .endr
.endm

.macro each_high_xmm apply
    .irp index, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    \apply \index
    .endr
.endm

.macro store name, number
    mov %\name, BKS_SAVED_GENERAL(\number)(%rbp)
.endm

.macro load name, number
    mov BKS_SAVED_GENERAL(\number)(%rbp), %\name
.endm

.macro store_xmm index
    movups %xmm\index, BKS_SAVED_XMM(\index)(%rbp)
.endm

/* The legacy encoding leaves the upper parts as XRSTOR made them. */
.macro load_xmm index
    movups BKS_SAVED_XMM(\index)(%rbp), %xmm\index
.endm

/* Leaves the area at %rsp. bks_xsave begins with its size and the mask of its parts. */
.macro save_extended_state
    pushfq
    popq BKS_SAVED_FLAGS(%rbp)
    cld
    mov bks_xsave(%rip), %eax
    sub %rax, %rsp
    and $-64, %rsp
    mov bks_xsave + 4(%rip), %eax
    xor %edx, %edx
    test %eax, %eax
    jz 1f
    /* XRSTOR faults unless the rest of the header is zero, and XSAVE does not write it. */
    .irp offset, 0, 8, 16, 24, 32, 40, 48, 56
    mov %rdx, 512 + \offset(%rsp)
    .endr
    xsave64 (%rsp)
    jmp 2f
1:  fxsave64 (%rsp)
2:
.endm

.macro restore_extended_state
    mov bks_xsave + 4(%rip), %eax
    xor %edx, %edx
    test %eax, %eax
    jz 1f
    xrstor64 (%rsp)
    jmp 2f
1:  fxrstor64 (%rsp)
2:  pushq BKS_SAVED_FLAGS(%rbp)
    popfq
.endm

/* clang-format on */
#endif
#endif
