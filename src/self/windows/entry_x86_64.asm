; entry_x86_64.S for Microsoft's assembler. A test holds the two to the same instructions.

EXTERN bks_cursor_init_captured:PROC

HOME_SPACE EQU 32
VALUES EQU HOME_SPACE + 8
FRAME_SIZE EQU HOME_SPACE + 280
KNOWN EQU 1f0f8h

.code

bks_cursor_init_here PROC FRAME
    sub rsp, FRAME_SIZE
    .allocstack FRAME_SIZE
    .endprolog
    mov QWORD PTR [rsp + HOME_SPACE], KNOWN
    mov [rsp + VALUES + 8 * 3], rbx
    mov [rsp + VALUES + 8 * 4], rsi
    mov [rsp + VALUES + 8 * 5], rdi
    mov [rsp + VALUES + 8 * 6], rbp
    lea rax, [rsp + FRAME_SIZE + 8]
    mov [rsp + VALUES + 8 * 7], rax
    mov [rsp + VALUES + 8 * 12], r12
    mov [rsp + VALUES + 8 * 13], r13
    mov [rsp + VALUES + 8 * 14], r14
    mov [rsp + VALUES + 8 * 15], r15
    mov rax, [rsp + FRAME_SIZE]
    mov [rsp + VALUES + 8 * 16], rax
    lea r8, [rsp + HOME_SPACE]
    call bks_cursor_init_captured
    add rsp, FRAME_SIZE
    ret
bks_cursor_init_here ENDP

END
