; BKS_CAPTURE for compilers that have no inline assembly, and no intrinsic that reads rbp.

.code

; void bks_os_capture(uint64_t *pc, uint64_t *sp, uint64_t *fp)
bks_os_capture PROC
    mov rax, [rsp]
    mov [rcx], rax
    lea rax, [rsp + 8]
    mov [rdx], rax
    mov [r8], rbp
    ret
bks_os_capture ENDP

END
