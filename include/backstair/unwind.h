/* A cursor walks one stack a frame at a time, with its registers and where each was saved. */
#ifndef BACKSTAIR_UNWIND_H
#define BACKSTAIR_UNWIND_H

#include <backstair/backtrace.h>
#include <backstair/target.h>

BKS_BEGIN_DECLS

/* A plain value: copy it to keep a frame, and drop it without clean-up. Saved registers are read
 * on demand, so the frames that it has passed must stay as they are. */
typedef struct bks_cursor {
    uint64_t opaque[96];
} bks_cursor;

/* How a frame was reached from the one before it. */
typedef enum bks_method BKS_INT_ENUM {
    BKS_METHOD_CONTEXT = 0, /* the first frame, from the registers given */
    BKS_METHOD_DWARF = 1,
    BKS_METHOD_WIN64 = 2,
    BKS_METHOD_ORC = 3,
    BKS_METHOD_FRAME_POINTER = 4,
    BKS_METHOD_STUB = 5,     /* a PLT entry or signal trampoline, known by its instructions */
    BKS_METHOD_LEAF = 6,     /* the return address was taken from where a call leaves it */
    BKS_METHOD_EPILOGUE = 7, /* the function's instructions were followed to its return */
    BKS_METHOD_IA64 = 8,     /* Itanium's own table, .IA_64.unwind */
    BKS_METHOD_DERIVED = 9,  /* the function's instructions were followed from its entry */
    BKS_METHOD_SCAN = 10,    /* the stack was searched for a return address */
    BKS_METHOD_GO = 11       /* Go's own table, .gopclntab */
} bks_method;

/* Flags for starting a walk. */
enum {
    /* Where there is no table, go by the code, the frame pointer or a search of the stack, and
     * mark all further frames as guessed. */
    BKS_WALK_GUESS = 1,
    /* The first PC is a return address, as in a fiber's saved context. In a context of this
     * process, a fiber that has yet to start is recognised, and its PC is taken for a function's
     * first. */
    BKS_WALK_RETURN_ADDRESS = 2,
    /* In this process: ask the system about each page of the stack before reading it, in case one
     * has been protected. Without it, a thread's stack is trusted once it has been found whole. */
    BKS_WALK_CHECK_PAGES = 4
};

/* Each of the next four gives BKS_ERROR_UNAVAILABLE if the PC or SP is unknown. After any failure
 * there is no first frame, and the cursor is stopped with BKS_STOP_NO_REGISTERS. */

/* Starts at the calling function, which must not return while the cursor is in use. Signal-safe. */
BKS_API bks_status bks_cursor_init_here(bks_cursor *cursor, uint32_t flags);

/* Starts at a ucontext_t or Windows CONTEXT of this process. Registers count as saved in it, so it
 * must outlive the cursor, and bks_cursor_set() writes to it. Signal-safe. */
BKS_API bks_status bks_cursor_init_context(bks_cursor *cursor, const void *context, uint32_t flags);

/* Starts at a copy of `registers`. The target must outlive the cursor. Signal-safe. */
BKS_API bks_status bks_cursor_init(bks_cursor *cursor, bks_target *target,
                                   const bks_registers *registers, uint32_t flags);

/* Starts at a thread from bks_target_thread(). Signal-safe. */
BKS_API bks_status bks_cursor_init_thread(bks_cursor *cursor, bks_target *target,
                                          const bks_thread *thread, uint32_t flags);

/* Moves to the calling frame. Returns BKS_END at the outermost frame. On any other failure the
 * cursor stays where it was, and bks_cursor_stop() says why. As its target. */
BKS_API bks_status bks_cursor_step(bks_cursor *cursor);

/* Signal-safe. */
BKS_API bks_target *bks_cursor_target(const bks_cursor *cursor);
BKS_API uint64_t bks_cursor_pc(const bks_cursor *cursor);
BKS_API uint64_t bks_cursor_sp(const bks_cursor *cursor);

/* False in an interrupted frame. If true, look up names and lines at the PC less one.
 * Signal-safe. */
BKS_API bool bks_cursor_at_return_address(const bks_cursor *cursor);

/* Says what stopped the frame. It serves an interrupted frame of a kernel's task, other than the
 * task's first frame. In a target from bks_target_find_process() it serves the first frame, unless
 * that made a system call. Set interruption->size first. Gives BKS_ERROR_NOT_FOUND at any other
 * frame. As its target. */
BKS_API bks_status bks_cursor_interruption(const bks_cursor *cursor,
                                           bks_interruption *interruption);

/* Signal-safe. */
BKS_API bks_method bks_cursor_method(const bks_cursor *cursor);

/* True from the first guess outward. Signal-safe. */
BKS_API bool bks_cursor_guessed(const bks_cursor *cursor);

/* Why the last step failed. `detail` and `address` may be NULL. They receive static text, and
 * the address or table offset that it speaks of. Signal-safe. */
BKS_API bks_stop bks_cursor_stop(const bks_cursor *cursor, const char **detail, uint64_t *address);

/* After BKS_END: the frame that the target's fix_return accessor ruled out, such as the user PC
 * and SP under a kernel stack. Returns false if there is none, or both are 0. Signal-safe. */
BKS_API bool bks_cursor_outer_frame(const bks_cursor *cursor, uint64_t *pc, uint64_t *sp);

/* Reads a register (a vector's low 8 bytes) by DWARF number or BKS_REGISTER_* role. Returns
 * BKS_ERROR_UNAVAILABLE if a callee was free to overwrite it, or cursors do not follow it. As its
 * target. */
BKS_API bks_status bks_cursor_get(const bks_cursor *cursor, int number, uint64_t *value);

/* The address at which a register is saved. Returns BKS_ERROR_NOT_FOUND if its value is known but
 * is not in memory, and BKS_ERROR_UNAVAILABLE if it is lost. Signal-safe. */
BKS_API bks_status bks_cursor_location(const bks_cursor *cursor, int number, uint64_t *address);

/* Changes a register: in the target's memory if it is saved there, otherwise in the cursor. Gives
 * BKS_ERROR_ARGUMENT if cursors do not follow it, and BKS_ERROR_UNSUPPORTED if the target cannot be
 * written or, on AArch64, a return address cannot be signed as its callee expects.
 * As its target. */
BKS_API bks_status bks_cursor_set(bks_cursor *cursor, int number, uint64_t value);

/* The method as it appears in JSON, such as "dwarf", or "unknown". Signal-safe. */
BKS_API const char *bks_method_name(bks_method method);

BKS_END_DECLS
#endif
