/* Entry points that put their caller's registers in memory, where they can be changed. */
#include "roots/saved_aarch64.h"

#define PRESERVED 19, 20, 21, 22, 23, 24, 25, 26, 27, 28
#define SCRATCH 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 17, 18
#define PRESERVED_VECTORS 8, 9, 10, 11, 12, 13, 14, 15
#define SCRATCH_VECTORS \
    0, 1, 2, 3, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
#define DWARF_V0 64

.macro save numbers:vararg
    .irp number, \numbers
    str x\number, [sp, #BKS_ARM_SAVED_GENERAL(\number)]
    .cfi_offset \number, BKS_ARM_SAVED_GENERAL(\number) - BKS_ARM_SAVED_END
    .endr
.endm

.macro reload numbers:vararg
    .irp number, \numbers
    ldr x\number, [sp, #BKS_ARM_SAVED_GENERAL(\number)]
    .cfi_restore \number
    .endr
.endm

/* Neither of these two changes the flags. */
.macro enter_frame name
    .globl \name
    .type \name, %function
    .p2align 4
\name:
    .cfi_startproc
    hint #34 /* bti c */
    sub sp, sp, #BKS_ARM_SAVED_END
    .cfi_def_cfa_offset BKS_ARM_SAVED_END
    stp x29, x30, [sp, #BKS_ARM_SAVED_FP]
    .cfi_offset x29, BKS_ARM_SAVED_FP - BKS_ARM_SAVED_END
    .cfi_offset x30, BKS_ARM_SAVED_PC - BKS_ARM_SAVED_END
    mov x29, sp
    save PRESERVED
    .irp index, PRESERVED_VECTORS
    str q\index, [sp, #BKS_ARM_SAVED_VECTOR(\index)]
    .cfi_offset DWARF_V0 + \index, BKS_ARM_SAVED_VECTOR(\index) - BKS_ARM_SAVED_END
    .endr
.endm

.macro leave_frame name
    .irp index, PRESERVED_VECTORS
    ldr q\index, [sp, #BKS_ARM_SAVED_VECTOR(\index)]
    .cfi_restore DWARF_V0 + \index
    .endr
    reload PRESERVED
    ldp x29, x30, [sp, #BKS_ARM_SAVED_FP]
    .cfi_restore x29
    .cfi_restore x30
    add sp, sp, #BKS_ARM_SAVED_END
    .cfi_def_cfa_offset 0
    ret
    .cfi_endproc
    .size \name, . - \name
.endm

    .text

    .hidden bks_arm_trampoline
enter_frame bks_arm_trampoline
    save SCRATCH
    .irp index, SCRATCH_VECTORS
    str q\index, [sp, #BKS_ARM_SAVED_VECTOR(\index)]
    .endr
    mrs x0, nzcv
    mrs x1, fpsr
    stp x0, x1, [sp, #BKS_ARM_SAVED_FLAGS]
    mov x0, sp
    bl bks_arm_hook_dispatch
    ldp x0, x1, [sp, #BKS_ARM_SAVED_FLAGS]
    msr nzcv, x0
    msr fpsr, x1
    .irp index, SCRATCH_VECTORS
    ldr q\index, [sp, #BKS_ARM_SAVED_VECTOR(\index)]
    .endr
    reload SCRATCH
    isb /* the hook may have had the code rewritten that this returns to */
leave_frame bks_arm_trampoline

/* Calls bks_capture_dispatch(use, context, frame). */
enter_frame bks_cursor_capture
    mov x2, sp
    bl bks_capture_dispatch
leave_frame bks_cursor_capture

    .section .note.GNU-stack, "", %progbits
