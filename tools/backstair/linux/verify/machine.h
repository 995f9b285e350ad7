/* What the checker needs to know of the host's CPU. It shares nothing with the unwinder. */
#ifndef BACKSTAIR_VERIFY_MACHINE_H
#define BACKSTAIR_VERIFY_MACHINE_H

#include <backstair/target.h>
#include <sys/types.h>
#include <sys/user.h>
#include <ucontext.h>

typedef enum instruction_kind {
    INSTRUCTION_OTHER,
    INSTRUCTION_CALL,
    INSTRUCTION_RETURN,
    INSTRUCTION_INDIRECT_JUMP,
    INSTRUCTION_SYSCALL,
    INSTRUCTION_LOAD_EXCLUSIVE
} instruction_kind;

typedef enum fence_result { FENCE_RAISED, FENCE_NEEDLESS, FENCE_IMPOSSIBLE } fence_result;

enum { INSTRUCTION_BYTES = 8, MOST_PRESERVED = 11, CALL_ARGUMENTS = 6 };

typedef struct machine_traits {
    int pc, sp;
    int link;           /* the register that a call leaves its return address in, or -1 */
    unsigned call_push; /* otherwise, the bytes that it pushes */
    int preserved[MOST_PRESERVED];
    size_t preserved_count;
    size_t handler_context; /* from the SP at a handler's first instruction to its ucontext_t */
    uint8_t syscall[4];
    size_t syscall_size;
    long vfork;         /* that system call's number, or one that none has */
    int vector_sets[2]; /* the first of these that ptrace gives holds all that a call may change */
    /* For a CPU that has INSTRUCTION_LOAD_EXCLUSIVE. Any stop between that and its store makes the
     * store fail, so a thread must run through: this has it stop wherever it leaves the sequence.
     */
    fence_result (*raise_fence)(pid_t thread, uint64_t pc);
    void (*lower_fence)(pid_t thread);
} machine_traits;

extern const machine_traits machine;

instruction_kind machine_classify(const uint8_t code[INSTRUCTION_BYTES]);

void machine_convert(const struct user_regs_struct *from, bks_registers *to);
void machine_convert_context(const ucontext_t *from, bks_registers *to);
void machine_fill_context(const bks_registers *from, ucontext_t *to);

/* Whether a thread that was not being watched has just been called, rather than having come back by
 * longjmp() or an exception. */
bool machine_at_entry(const bks_registers *registers);

/* Sets the registers up to run the system call instruction at `pc`. */
void machine_prepare_syscall(struct user_regs_struct *registers, uint64_t pc, long number,
                             const uint64_t arguments[CALL_ARGUMENTS]);

/* Sets them up as a call leaves them. If calls push, `sp` must point at the return address. */
void machine_prepare_call(struct user_regs_struct *registers, uint64_t function, uint64_t sp,
                          uint64_t return_address, const uint64_t arguments[CALL_ARGUMENTS]);

#endif
