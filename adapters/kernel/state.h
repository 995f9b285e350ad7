/* One kernel in a dump, and the parts of the reader that fill it in. */
#ifndef BKS_KERNEL_STATE_H
#define BKS_KERNEL_STATE_H

#include <backstair/kernel.h>

#include "symbols.h"
#include "types.h"

enum { RELEASE_SIZE = 65, BUILD_ID_SIZE = 20, TASK_NAME_SIZE = 16 };

typedef struct kernel_arch kernel_arch;

typedef struct task {
    uint64_t address;
    uint64_t stack; /* its lowest address, or 0 once it has been freed */
    const char *state;
    uint32_t pid, cpu;
    uint32_t order;
    bool is_running, is_idle, has_panicked, is_kernel_thread;
    const bks_registers *registers; /* of a running task, if the dump has them */
    char name[TASK_NAME_SIZE];
} task;

typedef struct cpu_registers {
    uint32_t cpu; /* or UNKNOWN_CPU */
    uint32_t pid;
    bks_registers registers;
} cpu_registers;

#define UNKNOWN_CPU UINT32_MAX

typedef enum code_kind { CODE_IMAGE, CODE_MODULE, CODE_BPF, CODE_FTRACE } code_kind;

/* The kernel's image, a loadable module, or a piece of generated code. */
typedef struct code {
    code_kind kind;
    uint64_t address; /* of the struct that describes it */
    bks_module module;
    uint64_t init_start, init_end;
    function_table functions;
    bool has_functions;
    bool is_complete; /* `module` has all that is costly to find */
    char *name;
} code;

typedef struct code_range {
    uint64_t start, end;
    code *owner;
} code_range;

typedef struct debug_files debug_files;

typedef struct kernel {
    dump *dump;
    bks_kernel_options options;
    const kernel_arch *arch;
    char *vmcoreinfo;
    char release[RELEASE_SIZE];
    uint8_t build_id[BUILD_ID_SIZE];
    memory memory;
    landmarks at;
    fields fields;
    bool is_surveyed;
    uint64_t stack_size;
    uint64_t panicked_task; /* where panic_cpu cannot be found */
    debug_files *files;
    code image;
    void *orc_addresses; /* a copy of the image's, once an ftrace trampoline needs it */

    /* What changes as a guest runs. */
    ARRAY(code *) loaded;
    ARRAY(code_range) ranges; /* sorted */
    ARRAY(cpu_registers) cpus;
    ARRAY(task) tasks; /* sorted by address */
    ARRAY(const task *) listed;
    ARRAY(char *) warnings;
    size_t lasting_warnings;
    bool has_lost_warnings;
    unsigned broken_lists;
    bool lacks_contexts;
} kernel;

static inline uint64_t peek(kernel *self, uint64_t structure, field member) {
    return member.size ? memory_peek(&self->memory, structure + member.offset, member.size) : 0;
}

static inline bks_status read_word(kernel *self, uint64_t address, uint64_t *value) {
    return memory_read(&self->memory, address, value, sizeof *value);
}

/* state.c */

/* Reads all that does not change while the kernel runs. Gives BKS_END if `vmcoreinfo`, which it
 * takes over, is not that of a kernel in this dump. */
bks_status kernel_create(dump *from, char *vmcoreinfo, const bks_kernel_options *options,
                         kernel **created, bks_error *error);
void kernel_destroy(kernel *self);
/* Reads the tasks and the loaded code anew. */
bks_status kernel_reload(kernel *self, bks_error *error);
void kernel_warn(kernel *self, const char *format, ...) PRINTF(2, 3);

/* survey.c: for a kallsyms that names no data */

/* Finds BTF and the exported variables. */
bks_status survey_constants(kernel *self);
/* Needs the fields. Finds the run queues and the lists of code. */
void survey_variables(kernel *self);

/* list.c */

typedef bks_status (*list_visitor)(kernel *self, uint64_t item, void *context);

/* Visits each struct on a list_head's list once, as far as the list can be followed from either
 * end. `link` is their list_head, and `what` names the list in a warning. */
bks_status list_each(kernel *self, uint64_t head, field link, const char *what, list_visitor visit,
                     void *context);

/* code.c */

bks_status code_load(kernel *self);
void code_forget(kernel *self);
code *code_at(const kernel *self, uint64_t address);
bks_status code_describe(kernel *self, code *unit, uint64_t address, bks_module *module);
bks_status code_load_functions(kernel *self, code *unit);
bks_status code_find_function(kernel *self, uint64_t address, const char **name, uint64_t *start);

/* modules.c */

void module_read(kernel *self, code *unit);
bks_status module_read_functions(kernel *self, code *unit);
bool module_holds_build_id(kernel *self, const code *unit, const void *id, size_t size);

/* registers.c */

/* From the user's text if there is one, and otherwise from the dump's notes. */
bks_status registers_load(kernel *self, const char *text, bks_error *error);

/* tasks.c */

bks_status tasks_load(kernel *self);
/* Where panic_cpu cannot be found, looks for panic() on the running tasks' stacks. */
void tasks_find_panicked(kernel *self, bks_target *target);
task *task_at(const kernel *self, uint64_t address);
void task_describe(kernel *self, const task *which, bks_thread *thread);

/* hooks.c */

bool is_return_hook(const kernel *self, uint64_t pc);
/* `key` is what the kernel files the hooked frame under. */
bks_status find_hooked_return(kernel *self, uint64_t task_address, uint64_t key, uint64_t *pc);

/* debug_files.c */

/* Finds and checks vmlinux, if the options ask for it. */
bks_status debug_files_open(kernel *self, bks_error *error);
void debug_files_close(debug_files *files);
/* These give BKS_ERROR_NOT_FOUND without a vmlinux. */
bks_status vmlinux_read_symbols(kernel *self);
bks_status vmlinux_read_fields(kernel *self);
/* Gives a module its debug file, if there is one. */
bks_status debug_files_attach(kernel *self, code *unit);
void debug_files_detach(code *unit);

#endif
