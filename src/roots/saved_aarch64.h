/* The frame that the trampoline and bks_cursor_capture() build. With x29 at its base:
 *
 *     0    the caller's x29
 *     8    the return address
 *     16   x0 to x28
 *     248  NZCV and FPSR
 *     272  v0 to v31 */
#ifndef BKS_ROOTS_SAVED_AARCH64_H
#define BKS_ROOTS_SAVED_AARCH64_H

#define BKS_ARM_SAVED_FP 0
#define BKS_ARM_SAVED_PC 8
#define BKS_ARM_SAVED_GENERAL(number) (16 + 8 * (number))
#define BKS_ARM_SAVED_FLAGS 248
#define BKS_ARM_SAVED_VECTOR(index) (272 + 16 * (index))
#define BKS_ARM_SAVED_END 784

#ifndef __ASSEMBLER__
/* Saves every register, calls bks_arm_hook_dispatch(frame), and reloads them. The call that leads
 * here has overwritten x30, and its veneer x16. */
void bks_arm_trampoline(void);
#endif

#endif
