/* The frames of an x86-64 kernel that no ORC entry covers. */
#ifndef BKS_KERNEL_X86_64_FRAMES_H
#define BKS_KERNEL_X86_64_FRAMES_H

#include "arch.h"

/* DWARF numbers. */
enum { RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15, RIP };

bks_status x86_64_describe_frame(kernel *self, const bare_frame *frame, bks_frame_layout *layout);

#endif
