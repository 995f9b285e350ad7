/* Entry points that need their caller's exact registers. */
#include <cet.h>

/* Offsets in bks_registers, by DWARF number. */
#define VALUE(number) (8 + 8 * (number))
#define REGISTERS_SIZE 280 /* sizeof(bks_registers), plus 8 to align the stack */
#define KNOWN 0x1f0c8      /* rbx, rbp, rsp, r12-r15, rip */

    .text

/* Calls bks_cursor_init_captured(cursor, flags, &registers). */
    .globl bks_cursor_init_here
    .type bks_cursor_init_here, @function
    .p2align 4
bks_cursor_init_here:
    .cfi_startproc
    _CET_ENDBR
    sub $REGISTERS_SIZE, %rsp
    .cfi_adjust_cfa_offset REGISTERS_SIZE
    movq $KNOWN, (%rsp)
    mov %rbx, VALUE(3)(%rsp)
    mov %rbp, VALUE(6)(%rsp)
    lea REGISTERS_SIZE + 8(%rsp), %rax
    mov %rax, VALUE(7)(%rsp)
    mov %r12, VALUE(12)(%rsp)
    mov %r13, VALUE(13)(%rsp)
    mov %r14, VALUE(14)(%rsp)
    mov %r15, VALUE(15)(%rsp)
    mov REGISTERS_SIZE(%rsp), %rax
    mov %rax, VALUE(16)(%rsp)
    mov %rsp, %rdx
    call bks_cursor_init_captured
    add $REGISTERS_SIZE, %rsp
    .cfi_adjust_cfa_offset -REGISTERS_SIZE
    ret
    .cfi_endproc
    .size bks_cursor_init_here, . - bks_cursor_init_here

    .section .note.GNU-stack, "", @progbits
