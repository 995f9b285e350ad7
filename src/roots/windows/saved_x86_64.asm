; saved_x86_64.S for Microsoft's assembler. A test holds the two to the same instructions, and
; roots/saved_x86_64.h explains the frame.

EXTERN bks_capture_dispatch:PROC
EXTERN bks_hook_dispatch:PROC
EXTERN bks_xsave:DWORD

HOME_SPACE EQU 32
SAVED_GENERAL EQU 256
SAVED_FLAGS EQU 384
SAVED_RBP EQU 400
XSAVE_HEADER EQU 512

; Each of these applies a macro to registers, by name and number.
each_preserved MACRO apply
    apply rbx, 3
    apply r12, 12
    apply r13, 13
    apply r14, 14
    apply r15, 15
ENDM

each_win64_preserved MACRO apply
    apply rsi, 4
    apply rdi, 5
ENDM

each_scratch MACRO apply
    apply rax, 0
    apply rdx, 1
    apply rcx, 2
    apply r8, 8
    apply r9, 9
    apply r10, 10
    apply r11, 11
ENDM

each_low_xmm MACRO apply
    apply xmm0, 0
    apply xmm1, 1
    apply xmm2, 2
    apply xmm3, 3
    apply xmm4, 4
    apply xmm5, 5
ENDM

each_high_xmm MACRO apply
    apply xmm6, 6
    apply xmm7, 7
    apply xmm8, 8
    apply xmm9, 9
    apply xmm10, 10
    apply xmm11, 11
    apply xmm12, 12
    apply xmm13, 13
    apply xmm14, 14
    apply xmm15, 15
ENDM

store_general MACRO which, number
    mov [rbp + SAVED_GENERAL + 8 * number], which
ENDM

load_general MACRO which, number
    mov which, [rbp + SAVED_GENERAL + 8 * number]
ENDM

save_general MACRO which, number
    store_general which, number
    .savereg which, SAVED_GENERAL + 8 * number
ENDM

store_xmm MACRO which, number
    movups XMMWORD PTR [rbp + 16 * number], which
ENDM

load_xmm MACRO which, number
    movups which, XMMWORD PTR [rbp + 16 * number]
ENDM

save_xmm MACRO which, number
    store_xmm which, number
    .savexmm128 which, 16 * number
ENDM

enter_frame MACRO
    push rbp
    .pushreg rbp
    lea rsp, [rsp - SAVED_RBP]
    .allocstack SAVED_RBP
    mov rbp, rsp
    .setframe rbp, 0
    each_preserved save_general
    each_win64_preserved save_general
    each_high_xmm save_xmm
    .endprolog
ENDM

leave_frame MACRO
    each_high_xmm load_xmm
    each_win64_preserved load_general
    each_preserved load_general
    lea rsp, [rbp + SAVED_RBP]
    pop rbp
    ret
ENDM

.code

bks_os_trampoline PROC FRAME
    enter_frame
    each_scratch store_general
    each_low_xmm store_xmm
    pushfq
    pop QWORD PTR [rbp + SAVED_FLAGS]
    cld
    mov eax, DWORD PTR [bks_xsave]
    sub rsp, rax
    and rsp, -64
    mov eax, DWORD PTR [bks_xsave + 4]
    xor edx, edx
    test eax, eax
    jz save_legacy
    FOR place, <0, 8, 16, 24, 32, 40, 48, 56>
        mov [rsp + XSAVE_HEADER + place], rdx
    ENDM
    xsave64 [rsp]
    jmp saved
save_legacy:
    fxsave64 [rsp]
saved:
    mov rcx, rbp
    mov rdx, rsp
    sub rsp, HOME_SPACE
    call bks_hook_dispatch
    add rsp, HOME_SPACE
    mov eax, DWORD PTR [bks_xsave + 4]
    xor edx, edx
    test eax, eax
    jz restore_legacy
    xrstor64 [rsp]
    jmp restored
restore_legacy:
    fxrstor64 [rsp]
restored:
    push QWORD PTR [rbp + SAVED_FLAGS]
    popfq
    each_low_xmm load_xmm
    each_scratch load_general
    leave_frame
bks_os_trampoline ENDP

ALIGN 16
bks_cursor_capture PROC FRAME
    enter_frame
    mov r8, rbp
    sub rsp, HOME_SPACE
    call bks_capture_dispatch
    leave_frame
bks_cursor_capture ENDP

END
