/* Where the kernel's structures keep what the reader needs, from BTF or DWARF. */
#ifndef BKS_KERNEL_SYMBOLS_TYPES_H
#define BKS_KERNEL_SYMBOLS_TYPES_H

#include "memory/memory.h"
#include "symbols/user_fields.h"

/* Our name, the struct, and the path of members within it. An empty path stands for the whole
 * struct. Of lines with one name, the first that the kernel has counts. */
#define EACH_FIELD(X, OR)                                                                          \
    X(task_tasks, task_struct, "tasks")                                                            \
    X(task_pid, task_struct, "pid")                                                                \
    X(task_comm, task_struct, "comm")                                                              \
    X(task_stack, task_struct, "stack")                                                            \
    X(task_flags, task_struct, "flags")                                                            \
    X(task_state, task_struct, "__state")                                                          \
    OR(task_state, task_struct, "state")                                                           \
    X(task_exit_state, task_struct, "exit_state")                                                  \
    X(task_on_cpu, task_struct, "on_cpu")                                                          \
    X(task_cpu, task_struct, "thread_info.cpu")                                                    \
    OR(task_cpu, task_struct, "cpu")                                                               \
    OR(task_cpu, task_struct, "wake_cpu")                                                          \
    X(task_signal, task_struct, "signal")                                                          \
    X(task_thread_node, task_struct, "thread_node")                                                \
    X(task_context, task_struct, "thread.cpu_context")                                             \
    OR(task_context, task_struct, "thread.sp")                                                     \
    OR(task_context, task_struct, "thread.ksp")                                                    \
    X(task_graph_stack, task_struct, "ret_stack")                                                  \
    X(task_graph_top, task_struct, "curr_ret_stack")                                               \
    X(task_rethooks, task_struct, "rethooks")                                                      \
    X(task_kretprobes, task_struct, "kretprobe_instances")                                         \
    X(task_fair_queue, task_struct, "se.cfs_rq")                                                   \
    X(fair_queue_owner, cfs_rq, "rq")                                                              \
    X(signal_threads, signal_struct, "thread_head")                                                \
    X(runqueue_current, rq, "curr")                                                                \
    X(runqueue_idle, rq, "idle")                                                                   \
    X(runqueue_online, rq, "online")                                                               \
    X(runqueue_clock, rq, "clock")                                                                 \
    X(runqueue_task_clock, rq, "clock_task")                                                       \
    X(task_last_run, task_struct, "se.exec_start")                                                 \
    X(task_last_queued, task_struct, "sched_info.last_queued")                                     \
    X(task_blocker, task_struct, "blocker")                                                        \
    X(task_rt_waiter, task_struct, "pi_blocked_on")                                                \
    X(mutex_owner, mutex, "owner")                                                                 \
    X(mutex_list, mutex, "wait_list")                                                              \
    X(mutex_waiter_list, mutex_waiter, "list")                                                     \
    X(mutex_waiter_task, mutex_waiter, "task")                                                     \
    X(rwsem_owner, rw_semaphore, "owner")                                                          \
    X(rwsem_list, rw_semaphore, "wait_list")                                                       \
    X(rwsem_waiter_list, rwsem_waiter, "list")                                                     \
    X(rwsem_waiter_task, rwsem_waiter, "task")                                                     \
    X(rt_mutex_owner, rt_mutex_base, "owner")                                                      \
    OR(rt_mutex_owner, rt_mutex, "owner")                                                          \
    X(rt_waiter_lock, rt_mutex_waiter, "lock")                                                     \
    X(fault_area, vm_fault, "vma")                                                                 \
    X(fault_page, vm_fault, "address")                                                             \
    X(fault_exact_address, vm_fault, "real_address")                                               \
    X(switch_frame, inactive_task_frame, "")                                                       \
    X(pt_regs, pt_regs, "")                                                                        \
    X(pt_regs_record, pt_regs, "stackframe")                                                       \
    X(module_list, module, "list")                                                                 \
    X(module_itself, module, "mkobj.mod")                                                          \
    X(module_name, module, "name")                                                                 \
    X(module_symbols, module, "kallsyms")                                                          \
    X(module_orc_count, module, "arch.num_orcs")                                                   \
    X(module_orc_addresses, module, "arch.orc_unwind_ip")                                          \
    X(module_orc_entries, module, "arch.orc_unwind")                                               \
    X(module_areas, module, "mem")                                                                 \
    X(module_core, module, "core_layout")                                                          \
    X(module_init, module, "init_layout")                                                          \
    X(area, module_memory, "")                                                                     \
    X(area_base, module_memory, "base")                                                            \
    OR(area_base, module_layout, "base")                                                           \
    X(area_size, module_memory, "size")                                                            \
    OR(area_size, module_layout, "size")                                                           \
    X(area_text_size, module_layout, "text_size")                                                  \
    OR(area_text_size, module_memory, "size")                                                      \
    X(symbols_table, mod_kallsyms, "symtab")                                                       \
    X(symbols_count, mod_kallsyms, "num_symtab")                                                   \
    X(symbols_names, mod_kallsyms, "strtab")                                                       \
    X(bpf_start, bpf_ksym, "start")                                                                \
    X(bpf_end, bpf_ksym, "end")                                                                    \
    X(bpf_name, bpf_ksym, "name")                                                                  \
    X(bpf_list, bpf_ksym, "lnode")                                                                 \
    X(ftrace_list, ftrace_ops, "list")                                                             \
    X(ftrace_flags, ftrace_ops, "flags")                                                           \
    X(ftrace_start, ftrace_ops, "trampoline")                                                      \
    X(ftrace_size, ftrace_ops, "trampoline_size")                                                  \
    X(graph_tracer_index, fgraph_ops, "idx")                                                       \
    X(graph_entry, ftrace_ret_stack, "")                                                           \
    X(graph_return, ftrace_ret_stack, "ret")                                                       \
    X(graph_key, ftrace_ret_stack, "retp")                                                         \
    OR(graph_key, ftrace_ret_stack, "fp")                                                          \
    X(rethook_list, rethook_node, "llist")                                                         \
    X(rethook_return, rethook_node, "ret_addr")                                                    \
    X(rethook_key, rethook_node, "frame")                                                          \
    X(kretprobe_list, kretprobe_instance, "llist")                                                 \
    X(kretprobe_return, kretprobe_instance, "ret_addr")                                            \
    X(kretprobe_key, kretprobe_instance, "fp")                                                     \
    EACH_USER_FIELD(X, OR)                                                                         \
    X(orc_type, orc_entry, "type")                                                                 \
    X(orc_signal, orc_entry, "signal")                                                             \
    X(orc_end, orc_entry, "end")

/* Its size is 0 if the kernel lacks it. */
typedef struct field {
    uint32_t offset, size;
} field;

typedef struct fields {
#define DECLARE(name, type, path) field name;
#define SKIP(name, type, path)
    EACH_FIELD(DECLARE, SKIP)
#undef DECLARE
#undef SKIP
} fields;

/* A member of the struct at `structure`, or 0 if the kernel lacks it or it cannot be read. */
static inline uint64_t peek(virtual_memory *space, uint64_t structure, field member) {
    return member.size ? memory_peek(space, structure + member.offset, member.size) : 0;
}

static inline uint64_t peek_pointer(virtual_memory *space, uint64_t structure, field member) {
    return without_tag(space, peek(space, structure, member));
}

/* These give BKS_ERROR_MALFORMED if the types cannot be parsed. */
bks_status fields_from_btf(const void *btf, size_t size, fields *found);
bks_status fields_from_dwarf(bks_span vmlinux, fields *found); /* may write its section headers */

/* The rest is for those two. Each knows a type by a number that is never 0. */

typedef struct type_source {
    void *self;
    /* Looks within unnamed members too. Adds the member's offset to `offset`. `budget` bounds
     * the work on types that contain themselves. */
    uint64_t (*member)(void *self, uint64_t type, const char *name, uint64_t *offset,
                       unsigned *budget);
    uint64_t (*size)(void *self, uint64_t type);
} type_source;

enum { MAX_FIELD_LINES = UINT8_MAX + 1, MAX_UNNAMED_MEMBERS = 256 };

typedef struct struct_index {
    uint64_t types[MAX_FIELD_LINES]; /* of each struct, by its first line in EACH_FIELD */
    /* Chains of those lines, since a kernel offers some 10,000 structs. */
    uint8_t by_letter[UINT8_MAX + 1], same_letter[MAX_FIELD_LINES];
} struct_index;

void struct_index_init(struct_index *index);
/* Offer each struct that has a definition. */
void struct_index_offer(struct_index *index, const char *name, uint64_t type);
void fields_resolve(const struct_index *index, const type_source *source, fields *found);

#endif
