/* Describe a prologue and its epilogues once. A commit turns that into the host's unwind tables.
 *
 *     push %rbx            {1,  BKS_FRAME_PUSH, BKS_RBX, 0}
 *     sub $32, %rsp        {5,  BKS_FRAME_ALLOCATE, 0, 32}
 *     ...                  {-6, BKS_FRAME_EPILOGUE, 0, 0}
 *     add $32, %rsp        {-2, BKS_FRAME_FREE, 0, 32}
 *     pop %rbx             {-1, BKS_FRAME_POP, BKS_RBX, 0}
 *     ret
 */
#ifndef BACKSTAIR_FRAME_H
#define BACKSTAIR_FRAME_H

#include <backstair/jit.h>

BKS_BEGIN_DECLS

/* DWARF numbers, which differ from those in x86 instructions. On AArch64, xN is N. */
enum {
    BKS_RAX = 0,
    BKS_RDX = 1,
    BKS_RCX = 2,
    BKS_RBX = 3,
    BKS_RSI = 4,
    BKS_RDI = 5,
    BKS_RBP = 6,
    BKS_R8 = 8,    /* to r15 */
    BKS_XMM0 = 17, /* to xmm15 */
    BKS_AARCH64_V0 = 64
};

/* An instruction may take several steps at one offset. `leave` is RESET_STACK and POP, and
 * `stp x29, x30, [sp, -32]!` is ALLOCATE and two SAVEs. */
typedef enum bks_frame_operation BKS_INT_ENUM {
    BKS_FRAME_PUSH = 1,     /* x86-64: push `reg` */
    BKS_FRAME_POP = 2,      /* x86-64: pop `reg` */
    BKS_FRAME_ALLOCATE = 3, /* sp -= bytes */
    BKS_FRAME_FREE = 4,     /* sp += bytes */
    BKS_FRAME_SAVE = 5,     /* [sp + bytes] = `reg` */
    BKS_FRAME_RESTORE = 6,  /* `reg` holds the caller's value again */
    /* `reg` = sp + bytes. Until `reg` is restored the stack pointer may move undescribed, as for
     * alloca or realignment, provided that no step depends on it before a RESET_STACK. */
    BKS_FRAME_SET_POINTER = 7,
    BKS_FRAME_RESET_STACK = 8,   /* sp = the frame pointer + bytes, which may be negative */
    BKS_FRAME_SIGN = 9,          /* AArch64: paciasp */
    BKS_FRAME_AUTHENTICATE = 10, /* AArch64: autiasp */
    BKS_FRAME_EPILOGUE = 11,     /* an epilogue's first instruction starts here */
    /* Its return or tail call ends here, and the code that follows has the frame as it was at
     * EPILOGUE. An epilogue that ends the function needs none. */
    BKS_FRAME_EXIT = 12,
    /* The return address is now in `reg`, or at [sp + bytes] if that is BKS_REGISTER_SP. Its old
     * place may then be freed. Win64's tables cannot say this. */
    BKS_FRAME_MOVE_RETURN = 13
} bks_frame_operation;

typedef struct bks_frame_step {
    /* Where the instruction ENDS, from the function's start. A negative offset counts from the
     * function's end, so that functions of any length can share a frame. */
    int32_t offset;
    bks_frame_operation operation;
    int32_t reg; /* a DWARF number, or BKS_REGISTER_FP */
    int32_t bytes;
} bks_frame_step;

typedef struct bks_frame_options {
    size_t size;
    const bks_frame_step *steps; /* in the order of the code; none for a leaf */
    size_t step_count;
    /* Optional: for a block that is jumped to with this frame already set up. `steps` go on from
     * there. */
    const bks_frame *inside;
    /* Optional: the personality routine, or on Windows the language-specific handler, and its data.
     * Both must last as long as the regions do. */
    void (*personality)(void);
    const void *language_data;
} bks_frame_options;

/* Checks the steps and copies them, with those of `inside`. The error names the first step that is
 * refused. NULL `options` describe a leaf. A frame never changes, and any number of functions, JITs
 * and threads may share it. Thread-safe. */
BKS_API bks_status bks_frame_create(const bks_frame_options *options, bks_frame **frame,
                                    bks_error *error);

/* Committed regions do not depend on the frame. Accepts NULL. Exclusive. */
BKS_API void bks_frame_destroy(bks_frame *frame);

BKS_END_DECLS
#endif
