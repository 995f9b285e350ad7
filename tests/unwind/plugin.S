/* Built twice with different frame sizes. The two have the same layout, so one is loaded where the
 * other was, and a rule that outlived its library would be wrong for the next. */
    .text
    .globl plugin_call
    .type plugin_call, @function
plugin_call:
    .cfi_startproc
    sub $FRAME, %rsp
    .cfi_adjust_cfa_offset FRAME
    movq $0, 8(%rsp)
    call *%rdi
    add $FRAME, %rsp
    .cfi_adjust_cfa_offset -FRAME
    ret
    .cfi_endproc
    .size plugin_call, . - plugin_call
    .section .note.GNU-stack, "", @progbits
