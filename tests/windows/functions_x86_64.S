/* Functions that between them use every unwind code and every form of epilog. Each takes no
 * argument, and overwrites the registers that it saves. */
    .text

.macro function name
    .globl \name
    .def \name; .scl 2; .type 32; .endef
    .p2align 4
\name:
.endm

.macro begin name
    function \name
    .seh_proc \name
.endm

.macro save register
    push \register
    .seh_pushreg \register
.endm

.macro allocate size
    sub $\size, %rsp
    .seh_stackalloc \size
.endm

/* Calls the function in rcx with the trap flag set, and with each preserved register holding
 * 0x1000 plus its DWARF number. */
begin call_traced
.irp register, %rbx, %rbp, %rsi, %rdi, %r12, %r13, %r14, %r15
    save \register
.endr
    allocate 200
.irp n, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps %xmm\n, 16 * \n - 64(%rsp)
    .seh_savexmm %xmm\n, 16 * \n - 64
.endr
    .seh_endprologue
.irp n, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    mov $0x1011 + \n, %eax
    movq %rax, %xmm\n
.endr
    mov $0x1003, %ebx
    mov $0x1004, %esi
    mov $0x1005, %edi
    mov $0x1006, %ebp
.irp n, 12, 13, 14, 15
    mov $0x1000 + \n, %r\n
.endr
    mov %rsp, traced_sp(%rip)
    pushfq
    orq $0x100, (%rsp)
    popfq
    call *%rcx
    .globl traced_return
traced_return:
.irp n, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps 16 * \n - 64(%rsp), %xmm\n
.endr
    add $200, %rsp
.irp register, %r15, %r14, %r13, %r12, %rdi, %rsi, %rbp, %rbx
    pop \register
.endr
    ret
    .seh_endproc

function leaf
    mov $1, %eax
    ret

begin pushes
    save %rbx
    save %r12
    save %rsi
    allocate 32
    .seh_endprologue
    xor %ebx, %ebx
    xor %r12d, %r12d
    xor %esi, %esi
    call leaf
    jmp 1f
    int3
1:  add $32, %rsp
    pop %rsi
    pop %r12
    pop %rbx
    rep ret
    .seh_endproc

begin home_saves
    mov %rbx, 8(%rsp)
    mov %rbp, 16(%rsp)
    save %rdi
    allocate 0x1c0
    .seh_savereg %rbx, 0x1d0
    .seh_savereg %rbp, 0x1d8
    movaps %xmm6, 0x20(%rsp)
    .seh_savexmm %xmm6, 0x20
    .seh_endprologue
    xor %ebx, %ebx
    xor %ebp, %ebp
    xor %edi, %edi
    xorps %xmm6, %xmm6
    call pushes
    movaps 0x20(%rsp), %xmm6
    mov 0x1d0(%rsp), %rbx
    mov 0x1d8(%rsp), %rbp
    add $0x1c0, %rsp
    pop %rdi
    ret $0
    .seh_endproc

begin far_saves
    allocate 0x100028
    mov %r15, 0x80000(%rsp)
    .seh_savereg %r15, 0x80000
    movaps %xmm15, 0x100010(%rsp)
    .seh_savexmm %xmm15, 0x100010
    .seh_endprologue
    xor %r15d, %r15d
    xorps %xmm15, %xmm15
    call leaf
    mov 0x80000(%rsp), %r15
    movaps 0x100010(%rsp), %xmm15
    add $0x100028, %rsp
    ret
    .seh_endproc

.macro framed name, register, size, offset
begin \name
    save \register
    save %rdi
    allocate \size
    lea \offset(%rsp), \register
    .seh_setframe \register, \offset
    mov %rbx, 0x28 - \offset(\register)
    .seh_savereg %rbx, 0x28
    .seh_endprologue
    xor %ebx, %ebx
    xor %edi, %edi
    sub $0x150, %rsp
    and $-64, %rsp
    call pushes
    mov 0x28 - \offset(\register), %rbx
    lea \size - \offset(\register), %rsp
    pop %rdi
    pop \register
    ret
    .seh_endproc
.endm

framed frame_in_rbp, %rbp, 0x48, 0x20
framed frame_in_r13, %r13, 0x408, 0xf0
framed frame_in_r12, %r12, 0x38, 0

.macro tail_caller name, jump:vararg
begin \name
    save %rbx
    allocate 32
    .seh_endprologue
    xor %ebx, %ebx
    lea pushes(%rip), %rax
    add $32, %rsp
    pop %rbx
    \jump
    .seh_endproc
.endm

tail_caller tail_direct, jmp pushes
tail_caller tail_to_leaf, jmp leaf
tail_caller tail_through_slot, jmp *pushes_slot(%rip)
tail_caller tail_through_register, .byte 0x48, 0xff, 0xe0 /* jmp *%rax, with a REX.W */

/* Neither jump is a tail call. gcc lays out cold code like this. */
begin has_cold_part
    save %rbx
    allocate 32
    .seh_endprologue
    xor %ebx, %ebx
    lea 1f(%rip), %rax
    jmp *%rax
1:  jmp cold_part
.Lback_from_cold:
    add $32, %rsp
    pop %rbx
    ret
    .seh_endproc

begin cold_part
    .seh_stackalloc 40
    .seh_savereg %rbx, 32
    .seh_endprologue
    call leaf
    jmp .Lback_from_cold
    .seh_endproc

/* Each builds what the processor pushes for an interrupt. */
.macro interrupted name, code
begin \name
    save %rbp
    mov %rsp, %rbp
    .seh_setframe %rbp, 0
    .seh_endprologue
    lea 1f(%rip), %rax
    push $0
    push %rbp
    push $0
    push $0
    push %rax
.ifnb \code
    push $0
.endif
    lea \name\()_handler(%rip), %rdx
    jmp *%rdx
1:  lea 0(%rbp), %rsp
    pop %rbp
    ret
    .seh_endproc

begin \name\()_handler
    .seh_pushframe \code
    .seh_endprologue
    nop
    jmp *%rax
    .seh_endproc
.endm

interrupted machine_frame
#ifdef __clang__
interrupted machine_frame_with_code, @code
#else
interrupted machine_frame_with_code, code
#endif

/* The assembler has no directives for the rest, so their tables are spelled out. */

function chained
    push %rbx
    sub $48, %rsp
    xor %ebx, %ebx
    jmp .Lsecond
.Lfirst_resumes:
    add $48, %rsp
    pop %rbx
    ret
.Lsecond:
    mov %rsi, 32(%rsp)
    xor %esi, %esi
.Lthird:
    mov %rdi, 40(%rsp)
    xor %edi, %edi
    call pushes
    mov 40(%rsp), %rdi
    mov 32(%rsp), %rsi
    jmp .Lindirect
.Lindirect:
    nop
    jmp .Lfirst_resumes
.Lchained_end:

/* The first call leaves by the epilog in the middle, and the second by the one at the end. */
function version_2
    push %rbx
    push %r14
    sub $40, %rsp
    xor %ebx, %ebx
    xor %r14d, %r14d
    call pushes
    notb second_time(%rip)
    cmpb $0, second_time(%rip)
    je 1f
    add $40, %rsp
.Lmiddle_epilog:
    pop %r14
    pop %rbx
    ret
    .fill 300, 1, 0xcc
1:  add $40, %rsp
    pop %r14
    pop %rbx
    ret
.Lversion_2_end:

    .section .xdata
    .p2align 2
.Lfirst_info:
    .byte 1, 5, 2, 0,   5, 0x52,   1, 0x30
.Lsecond_info:
    .byte 0x21, 5, 2, 0,   5, 0x64, 4, 0
    .rva chained, .Lsecond, .Lfirst_info
.Lthird_info:
    .byte 0x21, 5, 2, 0,   5, 0x74, 5, 0
    .rva .Lsecond, .Lthird, .Lsecond_info
.Lprimary_entry:
    .rva chained, .Lsecond, .Lfirst_info
.Lversion_2_info:
    .set distance, .Lversion_2_end - .Lmiddle_epilog
    .byte 2, 7, 5, 0,   4, 0x16,   distance & 0xff, (distance >> 8 << 4) + 6
    .byte 7, 0x42,   3, 0xe0,   1, 0x30,   0, 0

    .section .pdata
    .rva chained, .Lsecond, .Lfirst_info
    .rva .Lsecond, .Lthird, .Lsecond_info
    .rva .Lthird, .Lindirect, .Lthird_info
    .rva .Lindirect, .Lchained_end, .Lprimary_entry + 1
    .rva version_2, .Lversion_2_end, .Lversion_2_info

    .data
    .globl traced_sp
traced_sp:
    .quad 0
pushes_slot:
    .quad pushes
second_time:
    .byte 0
