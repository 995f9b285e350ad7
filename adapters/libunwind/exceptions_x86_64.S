/* libunwind's second names for the C++ ABI's calls, which libgcc supplies. A jump leaves no frame
 * of ours in a trace or a throw. */

.macro function name, first, second
    .globl \name
    .type \name, @function
\name:
    .cfi_startproc
    \first
    \second
    .cfi_endproc
    .size \name, . - \name
.endm

    .text

.irp name, Backtrace, DeleteException, FindEnclosingFunction, ForcedUnwind, GetCFA, \
           GetDataRelBase, GetGR, GetIP, GetIPInfo, GetLanguageSpecificData, GetRegionStart, \
           GetTextRelBase, RaiseException, Resume, Resume_or_Rethrow, SetGR, SetIP
    function __libunwind_Unwind_\name, "jmp *_Unwind_\name@GOTPCREL(%rip)"
.endr

/* Only IA-64 has a second stack, and libgcc lacks the call elsewhere. */
.irp name, _Unwind_GetBSP, __libunwind_Unwind_GetBSP
    function \name, "xor %eax, %eax", ret
.endr

    .section .note.GNU-stack, "", @progbits
