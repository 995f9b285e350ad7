/* Entry points that need their caller's exact registers. */

/* Offsets in bks_registers, by DWARF number, above our frame record. */
#define REGISTERS 16
#define VALUE(number) (REGISTERS + 8 + 8 * (number))
#define FRAME_SIZE 288     /* the frame record and sizeof(bks_registers) */
#define KNOWN 0x1bff80000  /* x19-x29, sp, pc */

    .text

/* Calls bks_cursor_init_captured(cursor, flags, &registers). */
    .globl bks_cursor_init_here
    .type bks_cursor_init_here, %function
    .p2align 4
bks_cursor_init_here:
    .cfi_startproc
    hint #34 /* bti c */
    stp x29, x30, [sp, #-FRAME_SIZE]!
    .cfi_def_cfa_offset FRAME_SIZE
    .cfi_offset x29, -FRAME_SIZE
    .cfi_offset x30, -FRAME_SIZE + 8
    movz x2, #(KNOWN >> 16 & 0xffff), lsl #16
    movk x2, #(KNOWN >> 32), lsl #32
    str x2, [sp, #REGISTERS]
    stp x19, x20, [sp, #VALUE(19)]
    stp x21, x22, [sp, #VALUE(21)]
    stp x23, x24, [sp, #VALUE(23)]
    stp x25, x26, [sp, #VALUE(25)]
    stp x27, x28, [sp, #VALUE(27)]
    str x29, [sp, #VALUE(29)]
    add x2, sp, #FRAME_SIZE
    stp x2, x30, [sp, #VALUE(31)]
    mov x29, sp
    add x2, sp, #REGISTERS
    bl bks_cursor_init_captured
    ldp x29, x30, [sp], #FRAME_SIZE
    .cfi_def_cfa_offset 0
    .cfi_restore x29
    .cfi_restore x30
    ret
    .cfi_endproc
    .size bks_cursor_init_here, . - bks_cursor_init_here

    .section .note.GNU-stack, "", %progbits
