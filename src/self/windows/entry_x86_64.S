/* Entry points that need their caller's exact registers. */

#define HOME 32 /* the callee's four argument slots */
/* Offsets in bks_registers, by DWARF number. */
#define VALUE(number) (HOME + 8 + 8 * (number))
#define FRAME_SIZE (HOME + 280) /* sizeof(bks_registers), plus 8 to align the stack */
#define KNOWN 0x1f0f8           /* rbx, rsi, rdi, rbp, rsp, r12-r15, rip */

    .text

/* Calls bks_cursor_init_captured(cursor, flags, &registers). */
    .globl bks_cursor_init_here
    .def bks_cursor_init_here; .scl 2; .type 32; .endef
    .p2align 4
    .seh_proc bks_cursor_init_here
bks_cursor_init_here:
    sub $FRAME_SIZE, %rsp
    .seh_stackalloc FRAME_SIZE
    .seh_endprologue
    movq $KNOWN, HOME(%rsp)
    mov %rbx, VALUE(3)(%rsp)
    mov %rsi, VALUE(4)(%rsp)
    mov %rdi, VALUE(5)(%rsp)
    mov %rbp, VALUE(6)(%rsp)
    lea FRAME_SIZE + 8(%rsp), %rax
    mov %rax, VALUE(7)(%rsp)
    mov %r12, VALUE(12)(%rsp)
    mov %r13, VALUE(13)(%rsp)
    mov %r14, VALUE(14)(%rsp)
    mov %r15, VALUE(15)(%rsp)
    mov FRAME_SIZE(%rsp), %rax
    mov %rax, VALUE(16)(%rsp)
    lea HOME(%rsp), %r8
    call bks_cursor_init_captured
    add $FRAME_SIZE, %rsp
    ret
    .seh_endproc
