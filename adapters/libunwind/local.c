/* This process: its address space, contexts, unw_backtrace() and unw_resume(). Signal-safe. */
#include "standin.h"

/* The other halves of these are in context_x86_64.S. */
_Noreturn void standin_jump(const ucontext_t *context);
_Noreturn void standin_sigreturn(const ucontext_t *context);
int standin_backtrace(void **frames, int capacity, const ucontext_t *context, int flags);

static const uint8_t greg_of[UNW_REG_COUNT] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                               REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                               REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};

static bool is_from_kernel(const ucontext_t *context) {
    enum { USER_CODE_SEGMENT = 0x33 };
    return (uint16_t)context->uc_mcontext.gregs[REG_CSGSFS] == USER_CODE_SEGMENT;
}

int standin_init_local(unw_cursor *cursor, ucontext_t *context, int flags) {
    if (flags & ~UNW_INIT_SIGNAL_FRAME)
        return -UNW_EINVAL;
    /* Many profilers pass a handler's context without the flag. Taking its PC for a return address
     * would choose the wrong row just after a push. */
    bool is_interrupted = flags || is_from_kernel(context);
    bks_cursor_init_context(&cursor->walk, context,
                            BKS_WALK_GUESS | BKS_WALK_CHECK_PAGES |
                                (is_interrupted ? 0U : BKS_WALK_RETURN_ADDRESS));
    cursor->space = &standin_local_space;
    cursor->arg = context;
    cursor->signal_context = flags && is_from_kernel(context) ? (uintptr_t)context : 0;
    cursor->redirected_from = 0;
    cursor->has_moved = false;
    return 0;
}
UNW_ALIAS(standin_init_local, _Ux86_64_init_local2);
UNW_ALIAS(standin_init_local, _ULx86_64_init_local2);

static int unw_init_local(unw_cursor *cursor, ucontext_t *context) {
    return standin_init_local(cursor, context, 0);
}
UNW_EXPORT(init_local);

/* Out of line, so that the usual trace does not pay for a cursor's stack. */
__attribute__((noinline)) static int guess_frames(void **frames, int capacity,
                                                  const ucontext_t *context, uint32_t flags) {
    bks_cursor cursor;
    bks_cursor_init_context(&cursor, context, BKS_WALK_GUESS | flags);
    int count = 0;
    do
        frames[count++] = bks_pointer(bks_cursor_pc(&cursor));
    while (count < capacity && bks_cursor_step(&cursor) == BKS_OK);
    return count;
}

int standin_backtrace(void **frames, int capacity, const ucontext_t *context, int flags) {
    if (flags & ~UNW_INIT_SIGNAL_FRAME)
        return 0;
    bks_stop stop;
    int count = bks_backtrace_from(context, frames, capacity, &stop);
    if (count >= capacity || (stop != BKS_STOP_NO_MODULE && stop != BKS_STOP_NO_TABLE))
        return count;
    return guess_frames(frames, capacity, context,
                        flags || is_from_kernel(context) ? 0U : BKS_WALK_RETURN_ADDRESS);
}

static int find_proc_info(unw_space *space, uint64_t ip, unw_proc_info *info, int need_table,
                          void *arg) {
    (void)space, (void)arg;
    return standin_describe(bks_target_self(), ip, info, need_table);
}

static int access_mem(unw_space *space, uint64_t address, uint64_t *value, int write, void *arg) {
    (void)space, (void)arg;
    if (!write)
        return standin_error(bks_target_read(bks_target_self(), address, value, sizeof *value));
    *(uint64_t *)bks_pointer(address) = *value;
    return 0;
}

static int access_reg(unw_space *space, int number, uint64_t *value, int write, void *arg) {
    (void)space;
    if (!standin_is_register(number))
        return -UNW_EBADREG;
    greg_t *place = &((ucontext_t *)arg)->uc_mcontext.gregs[greg_of[number]];
    if (write)
        *place = (greg_t)*value;
    else
        *value = (uint64_t)*place;
    return 0;
}

/* Only the kernel can restore every register and the signal mask at once, so a jump out of a
 * handler goes through the handler's own context. */
static int resume(unw_space *space, unw_cursor *cursor, void *arg) {
    (void)space, (void)arg;
    if (!cursor->space->is_local)
        return -UNW_EINVAL;
    uint64_t values[UNW_REG_COUNT];
    bool known[UNW_REG_COUNT];
    for (int number = 0; number < UNW_REG_COUNT; number++)
        known[number] = bks_cursor_get(&cursor->walk, number, &values[number]) == BKS_OK;
    ucontext_t fresh = {0};
    ucontext_t *context = cursor->signal_context ? bks_pointer(cursor->signal_context) : &fresh;
    for (int number = 0; number < UNW_REG_COUNT; number++)
        if (known[number])
            context->uc_mcontext.gregs[greg_of[number]] = (greg_t)values[number];
    if (cursor->signal_context)
        standin_sigreturn(context);
    standin_jump(context);
}

static int get_proc_name(unw_space *space, uint64_t ip, char *name, size_t capacity,
                         uint64_t *offset, void *arg) {
    (void)space, (void)arg;
    return standin_name(bks_target_self(), ip, name, capacity, offset);
}

static int get_elf_filename(unw_space *space, uint64_t ip, char *name, size_t capacity,
                            uint64_t *offset, void *arg) {
    (void)space, (void)arg;
    return standin_file_name(bks_target_self(), ip, name, capacity, offset);
}

unw_space standin_local_space = {.accessors = {find_proc_info, standin_put_nothing, standin_no_list,
                                               access_mem, access_reg, standin_no_fpreg, resume,
                                               get_proc_name},
                                 .later = {.get_elf_filename = get_elf_filename},
                                 .is_local = true,
                                 .lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP};

UNW_PUBLIC unw_space *_Ux86_64_local_addr_space = &standin_local_space;
UNW_PUBLIC unw_space *_ULx86_64_local_addr_space = &standin_local_space;
