/* The host compiles this for its BTF, which kernel.s includes. The data there follows it. */
struct list_head {
    struct list_head *next, *prev;
};

struct task_struct {
    struct list_head tasks;
    long pid, __state;
    void *stack;
    char comm[16];
    struct {
        long ksp;
    } thread;
} task;

struct rq {
    struct task_struct *curr, *idle;
} queue;

struct module_layout {
    long base, size, text_size;
};

struct mod_kallsyms {
    long symtab, num_symtab, strtab;
};

struct module {
    struct list_head list;
    char name[16];
    struct module_layout core_layout, init_layout;
    struct mod_kallsyms *kallsyms;
} module;
