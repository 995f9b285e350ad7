/* The _UPT_* accessors, for a thread that the caller traces and has stopped. */
#include <backstair/open.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/user.h>

#include "standin.h"

typedef struct tracee {
    pid_t id;
    bool has_run; /* since its modules were read */
} tracee;

/* A target holds descriptors and a tracer may follow thousands of threads, so threads share a few
 * slots. */
typedef struct target_slot {
    pthread_mutex_t lock;
    const tracee *holder;
    bks_target *target;
} target_slot;

enum { SLOT_COUNT = 16 };

static target_slot slots[SLOT_COUNT]; /* all zeros is an unlocked mutex on Linux */

#define AT(name) offsetof(struct user_regs_struct, name)
UNW_PUBLIC const int _UPT_reg_offset[UNW_REG_COUNT] = {
    AT(rax), AT(rdx), AT(rcx), AT(rbx), AT(rsi), AT(rdi), AT(rbp), AT(rsp), AT(r8),
    AT(r9),  AT(r10), AT(r11), AT(r12), AT(r13), AT(r14), AT(r15), AT(rip)};

static target_slot *lock_slot(const tracee *thread) {
    target_slot *slot = &slots[(unsigned)thread->id % SLOT_COUNT];
    pthread_mutex_lock(&slot->lock);
    return slot;
}

static void close_target(target_slot *slot) {
    bks_target_destroy(slot->target);
    slot->target = NULL;
    slot->holder = NULL;
}

static bool bring_up_to_date(target_slot *slot, tracee *thread) {
    static const bks_open_options options = {.size = sizeof options, .flags = BKS_OPEN_NO_STOP};
    if (slot->holder != thread ||
        (thread->has_run && bks_target_refresh(slot->target, NULL) != BKS_OK))
        close_target(slot);
    thread->has_run = false;
    if (!slot->holder &&
        bks_target_open_process((uint64_t)thread->id, &options, &slot->target, NULL) == BKS_OK)
        slot->holder = thread;
    return slot->holder;
}

/* The target that knows the code at `ip`, or NULL. */
static bks_target *target_for(target_slot *slot, tracee *thread, uint64_t ip) {
    bks_module module;
    /* A caller with its own access_reg gives no sign that the thread has run, but a miss does. */
    if (slot->holder == thread && !thread->has_run)
        thread->has_run = bks_target_find_module(slot->target, ip, &module) != BKS_OK;
    return bring_up_to_date(slot, thread) ? slot->target : NULL;
}

UNW_PUBLIC void *_UPT_create(pid_t id) {
    tracee *thread = malloc(sizeof *thread);
    if (thread)
        *thread = (tracee){.id = id};
    return thread;
}

UNW_PUBLIC void _UPT_destroy(void *arg) {
    if (!arg)
        return;
    target_slot *slot = lock_slot(arg);
    if (slot->holder == arg)
        close_target(slot);
    pthread_mutex_unlock(&slot->lock);
    free(arg);
}

UNW_PUBLIC int _UPT_find_proc_info(unw_space *space, uint64_t ip, unw_proc_info *info,
                                   int need_table, void *arg) {
    (void)space;
    target_slot *slot = lock_slot(arg);
    bks_target *target = target_for(slot, arg, ip);
    int result = target ? standin_describe(target, ip, info, need_table) : -UNW_EUNSPEC;
    pthread_mutex_unlock(&slot->lock);
    return result;
}

typedef int name_finder(bks_target *target, uint64_t ip, char *name, size_t capacity,
                        uint64_t *offset);

static int find_name(name_finder *find, uint64_t ip, char *name, size_t capacity, uint64_t *offset,
                     void *arg) {
    target_slot *slot = lock_slot(arg);
    bks_target *target = target_for(slot, arg, ip);
    int result = target ? find(target, ip, name, capacity, offset) : -UNW_EUNSPEC;
    pthread_mutex_unlock(&slot->lock);
    return result;
}

UNW_PUBLIC int _UPT_get_proc_name(unw_space *space, uint64_t ip, char *name, size_t capacity,
                                  uint64_t *offset, void *arg) {
    (void)space;
    return find_name(standin_name, ip, name, capacity, offset, arg);
}

UNW_PUBLIC int _UPT_get_elf_filename(unw_space *space, uint64_t ip, char *name, size_t capacity,
                                     uint64_t *offset, void *arg) {
    (void)space;
    return find_name(standin_file_name, ip, name, capacity, offset, arg);
}

UNW_PUBLIC uint64_t _UPT_ptrauth_insn_mask(unw_space *space, void *arg) {
    (void)space, (void)arg;
    return 0;
}

static bool peek(unsigned request, const tracee *thread, uint64_t address, uint64_t *value) {
    errno = 0;
    *value = (uint64_t)ptrace(request, thread->id, bks_pointer(address), NULL);
    return !errno;
}

static bool poke(unsigned request, const tracee *thread, uint64_t address, uint64_t value) {
    return ptrace(request, thread->id, bks_pointer(address), bks_pointer(value)) == 0;
}

UNW_PUBLIC int _UPT_access_mem(unw_space *space, uint64_t address, uint64_t *value, int write,
                               void *arg) {
    (void)space;
    bool is_done = write ? poke(PTRACE_POKEDATA, arg, address, *value)
                         : peek(PTRACE_PEEKDATA, arg, address, value);
    return is_done ? 0 : -UNW_EINVAL;
}

UNW_PUBLIC int _UPT_access_reg(unw_space *space, int number, uint64_t *value, int write,
                               void *arg) {
    (void)space;
    tracee *thread = arg;
    if (!standin_is_register(number))
        return -UNW_EBADREG;
    /* Every walk begins here, and a JIT changes its code without a system call. */
    thread->has_run |= number == UNW_REG_IP;
    uint64_t offset = (uint64_t)_UPT_reg_offset[number];
    bool is_done = write ? poke(PTRACE_POKEUSER, thread, offset, *value)
                         : peek(PTRACE_PEEKUSER, thread, offset, value);
    return is_done ? 0 : -UNW_EBADREG;
}

UNW_PUBLIC int _UPT_resume(unw_space *space, unw_cursor *cursor, void *arg) {
    (void)space, (void)cursor;
    return poke(PTRACE_CONT, arg, 0, 0) ? 0 : -UNW_EINVAL;
}

UNW_PUBLIC void _UPT_put_unwind_info(unw_space *space, unw_proc_info *info, void *arg) {
    standin_put_nothing(space, info, arg);
}

UNW_PUBLIC int _UPT_get_dyn_info_list_addr(unw_space *space, uint64_t *address, void *arg) {
    return standin_no_list(space, address, arg);
}

UNW_PUBLIC int _UPT_access_fpreg(unw_space *space, int number, long double *value, int write,
                                 void *arg) {
    return standin_no_fpreg(space, number, value, write, arg);
}

/* It keeps the size that it has in 1.6: the loader warns a program that holds a smaller copy. */
UNW_PUBLIC unw_accessors _UPT_accessors = {
    _UPT_find_proc_info, _UPT_put_unwind_info, _UPT_get_dyn_info_list_addr,
    _UPT_access_mem,     _UPT_access_reg,      _UPT_access_fpreg,
    _UPT_resume,         _UPT_get_proc_name};
