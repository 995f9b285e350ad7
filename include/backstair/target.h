/* A target is whatever owns the stack: this process, another, a dump, or anything that you can
 * describe with a table of accessors. The built-in targets fill in the same table. */
#ifndef BACKSTAIR_TARGET_H
#define BACKSTAIR_TARGET_H

#include <backstair/backtrace.h>

BKS_BEGIN_DECLS

typedef struct bks_target bks_target;

/* A run of bytes that the target sees at `address`. `data` is a local copy or mapping of it, or
 * NULL to have it read through the `read` accessor. An absent section has size 0. */
typedef struct bks_section {
    uint64_t address;
    uint64_t size;
    const void *data;
} bks_section;

typedef enum bks_section_kind BKS_INT_ENUM {
    BKS_SECTION_EH_FRAME_HDR = 0, /* enough by itself if the target's memory holds .eh_frame */
    BKS_SECTION_EH_FRAME = 1,
    BKS_SECTION_DEBUG_FRAME = 2, /* needs `data`; its addresses are relative to `base` */
    BKS_SECTION_PDATA = 3,       /* Win64 function table; its RVAs are relative to `base` */
    BKS_SECTION_XDATA = 4,       /* optional copy of the unwind info that PDATA refers to */
    BKS_SECTION_ORC_IP = 5,
    BKS_SECTION_ORC = 6,
    BKS_SECTION_STACK_MAP = 7, /* .llvm_stackmaps, relocated */
    BKS_SECTION_OBJECT = 8,    /* an ELF or COFF image of code that has no file */
    BKS_SECTION_REGION = 9,    /* a JIT region's record; see registry_format.h */
    /* On Itanium these two take the places of PDATA and XDATA. */
    BKS_SECTION_IA64_UNWIND = 3,  /* .IA_64.unwind */
    BKS_SECTION_IA64_SEGMENT = 4, /* the segment that its offsets count from */
    BKS_SECTION_CAPACITY = 12     /* final; the sections without a kind yet must be absent */
} bks_section_kind;

enum {
    BKS_MODULE_JIT = 1,            /* generated at run time */
    BKS_MODULE_FRAME_POINTERS = 2, /* its owner promises a frame-pointer chain: that is no guess */
    BKS_MODULE_WIN64 = 4           /* code without a function table entry is a leaf */
};

/* The layouts of Linux's ORC tables, by the release that introduced each. */
enum { BKS_ORC_4_14 = 1, BKS_ORC_6_3 = 2, BKS_ORC_6_4 = 3, BKS_ORC_7 = 4 };

/* A range of code with its tables: a shared object, a PE image, a kernel module or a JIT region.
 * What it points to stays valid until the target is refreshed or destroyed; in this process,
 * until the code is unloaded or retired. */
typedef struct bks_module {
    uint64_t start, end;
    uint64_t base;    /* ELF: the load bias. PE: the image base */
    const char *name; /* for display, or NULL */
    const char *path; /* a local file that is known to match, or NULL */
    const uint8_t *build_id;
    uint32_t build_id_size;
    uint32_t flags;         /* BKS_MODULE_*; the other bits must be zero */
    uint32_t table_version; /* for tables that do not state their own: BKS_ORC_* */
    bks_status file_status; /* BKS_ERROR_MISSING_FILE or _MISMATCH if that is why it lacks tables */
    bks_section sections[BKS_SECTION_CAPACITY];
    uint64_t reserved[2]; /* zero */
} bks_module;

/* General registers by DWARF number: rax to rip (0-16), or x0 to x30, sp and pc (0-32). */
typedef struct bks_registers {
    uint64_t known; /* bit n is set if value[n] holds */
    uint64_t value[33];
} bks_registers;

/* Itanium's registers go by these numbers instead. Its stacked registers are read from the backing
 * store, and its other general registers through bks_accessors.read_register. */
enum {
    BKS_IA64_IP = 0,  /* a bundle's address, plus the slot */
    BKS_IA64_SP = 1,  /* r12 */
    BKS_IA64_BSP = 2, /* where the frame's r32 belongs */
    BKS_IA64_CFM = 3, /* in its low 38 bits */
    BKS_IA64_R4 = 4,  /* and on to r7 */
    BKS_IA64_B0 = 8,  /* and on to b7 */
    BKS_IA64_PFS = 16,
    BKS_IA64_PR = 17,
    BKS_IA64_UNAT = 18,
    BKS_IA64_LC = 19,
    BKS_IA64_FPSR = 20
};

enum {
    BKS_THREAD_CRASHED = 1,        /* took the fatal signal or exception, or panicked */
    BKS_THREAD_RETURN_ADDRESS = 2, /* its PC is a return address, as in a switched-out task */
    BKS_THREAD_HAS_CPU = 4,
    BKS_THREAD_HAS_FAULT_ADDRESS = 8,
    BKS_THREAD_HAS_FAST_FAIL = 16
};

typedef struct bks_thread {
    size_t size;
    uint64_t id;
    uint64_t handle;   /* the accessors' own; handed back to them during a walk */
    const char *name;  /* or NULL */
    const char *state; /* such as "sleeping", or NULL */
    uint32_t flags;    /* BKS_THREAD_* */
    uint32_t cpu;
    uint32_t signal; /* a Linux signal number or a Windows exception code, or 0 */
    uint64_t fault_address;
    bks_registers registers; /* none known if the target lacks them */

    /* What a kernel's task waits for. Each is 0 or NULL if it does not wait, or that is unknown. */
    uint64_t waited_ns;    /* since it last ran, if it is blocked or waits for a lock */
    const char *lock_kind; /* "mutex", "rwsem" or "rt_mutex" */
    uint64_t lock;         /* the lock's address */
    uint64_t lock_owner;   /* the id of the task that holds it, unless `lock_owner_name` is NULL */
    const char *lock_owner_name;
    /* The ids of the tasks in its deadlock, beginning with its own. Each waits for the next, and
     * the last for the first. */
    const uint64_t *deadlock;
    size_t deadlock_count;

    uint64_t fast_fail; /* with BKS_THREAD_HAS_FAST_FAIL: the code that it gave to __fastfail() */
} bks_thread;

/* The kernel that a target holds. A string that is unknown is NULL. */
typedef struct bks_system {
    size_t size;
    const char *release;
    const char *taint; /* the kernel's letter for each flag that is set, such as "WO"; or "" */
    const char *panic; /* its message, or the heading of an oops that started the crash kernel */
    uint64_t kaslr_offset;
    bool has_kaslr_offset;
} bks_system;

/* One message of a kernel's log. */
typedef struct bks_log_record {
    size_t size;
    uint64_t time_ns;  /* since the kernel started */
    const char *text;  /* any bytes, with newlines between its lines */
    uint32_t level;    /* as in syslog: from 0, an emergency, to 7 */
    uint32_t facility; /* 0 only for the kernel's own */
} bks_log_record;

/* What stopped an interrupted frame. The cursor has the frame's general registers. */
typedef struct bks_interruption {
    size_t size;
    const char *kind;       /* "interrupt", "exception" or "nmi"; NULL if that is unknown */
    const char *flags_name; /* "rflags" or "pstate"; NULL if `flags` is unknown */
    uint64_t flags;         /* the value of that register */
    uint64_t fault_address;
    bool has_fault_address;
} bks_interruption;

/* A caller's frame that a walk is about to move to. It may grow. */
typedef struct bks_return {
    uint64_t thread; /* bks_thread.handle */
    uint64_t pc;     /* the accessor may replace it */
    uint64_t sp;
    uint64_t slot;    /* where the PC was stored, or 0 if in a register */
    uint64_t state;   /* the accessor's own: 0 at first, then kept along the walk */
    bool interrupted; /* the PC comes from a signal or exception frame */
} bks_return;

/* Where a frame keeps its caller's registers. Any that is neither saved nor kept is lost. Without
 * the PC, the link register holds the return address. It may grow. */
typedef struct bks_frame_layout {
    uint32_t base;     /* the DWARF number of the register that the offsets count from */
    int32_t sp_offset; /* gives the caller's SP, unless that is saved */
    uint64_t saved;    /* bit n: register n is stored at offsets[n] */
    uint64_t kept;     /* bit n: register n is unchanged */
    int32_t offsets[33];
    bool interrupted; /* the caller's PC is no return address */
    bool guessed;
    bool outermost; /* there is no caller */
} bks_frame_layout;

struct bks_cursor;
struct bks_open_options;

/* Without a `base`, `arch` and `read` are required, and so is `find_module` or `files`. Output
 * structs arrive zeroed, but for their `size`. `kind` must outlive the target, and a name or
 * warning must last until it is refreshed or destroyed. An accessor must return, and must not
 * refresh or destroy its target. */
typedef struct bks_accessors {
    size_t size;
    const char *kind; /* "process", "core", "minidump", "kernel" or your own word */
    bks_arch arch;
    bool windows;               /* the Win64 calling convention holds */
    uint64_t pointer_auth_mask; /* AArch64: the signature's bits in an address; 0 to infer them */

    /* Reads all `size` bytes, or returns BKS_ERROR_UNMAPPED or BKS_ERROR_NOT_IN_DUMP. */
    bks_status (*read)(void *context, uint64_t address, void *buffer, size_t size);
    /* Describes the module that holds `pc`, or returns BKS_ERROR_NOT_FOUND. */
    bks_status (*find_module)(void *context, uint64_t pc, bks_module *module);

    bks_status (*write)(void *context, uint64_t address, const void *buffer, size_t size);
    /* These return BKS_END, or NULL, past the last one. */
    bks_status (*module_at)(void *context, size_t index, bks_module *module);
    bks_status (*thread_at)(void *context, size_t index, bks_thread *thread);
    const char *(*warning_at)(void *context, size_t index);
    /* The extent of the stack that holds `sp`. Within one stack, frames must rise. */
    bks_status (*stack_bounds)(void *context, uint64_t thread, uint64_t sp, uint64_t *low,
                               uint64_t *high);
    /* Undoes a return hook by replacing frame->pc. BKS_END says that the frame lies outside the
     * target, as user mode does for a kernel, and that the trace is whole without it. */
    bks_status (*fix_return)(void *context, bks_return *frame);
    /* Describes the cursor's frame where no table covers it, by the target's own conventions.
     * BKS_ERROR_NOT_FOUND leaves it to the usual fallbacks. */
    bks_status (*describe_frame)(void *context, uint64_t thread, const struct bks_cursor *cursor,
                                 bks_frame_layout *layout);
    /* Names the function that holds `address`, for symbols that no file or region carries. */
    bks_status (*find_symbol)(void *context, uint64_t address, const char **name, uint64_t *start);
    /* Forgets whatever it remembers of a target that has run on. `error` is never NULL. */
    bks_status (*refresh)(void *context, bks_error *error);
    void (*destroy)(void *context);

    /* Another target to build on, which must outlive this one. Whatever these accessors lack or do
     * not find is then taken from the base: memory, threads, modules, JIT regions, names and
     * warnings. The base's fix_return runs before this one, and a refresh refreshes the base first.
     * Using either target counts as using both. At most four targets can be stacked, the lowest
     * included. */
    bks_target *base;
    /* Makes the target a process, whose mappings you give to bks_target_set_mappings(), and says
     * where to look for their files. It is copied, and its `flags` are ignored. */
    const struct bks_open_options *files;

    /* Itanium: gives one of r1 to r31 in the thread's first frame, if a table needs it. */
    bks_status (*read_register)(void *context, uint64_t thread, uint32_t number, uint64_t *value);

    /* For a kernel: answers bks_target_find_process(). `error` is never NULL. */
    bks_status (*find_process)(void *context, uint64_t task, bks_target **process,
                               bks_thread *thread, bks_error *error);
    /* For a Linux process of another machine, such as one in a kernel's dump. Returns the path of a
     * local copy of the file that the process knows as `path`, or NULL. The file is mapped at
     * `address`, unless that is 0. With this accessor, a file that lies at `path` on this machine
     * is used only if its build ID proves it. */
    const char *(*find_file)(void *context, const char *path, uint64_t address);
    /* Explains the last BKS_ERROR_NOT_IN_DUMP from `read`. Stores the address that was missing, and
     * returns BKS_STOP_NOT_IN_DUMP, BKS_STOP_SWAPPED_OUT or BKS_STOP_NEVER_READ. */
    bks_stop (*why_missing)(void *context, uint64_t *address);

    /* For a kernel: these answer bks_target_system(), bks_target_log(), whose `error` is never NULL
     * here, and bks_cursor_interruption(). */
    bks_status (*describe_system)(void *context, bks_system *system);
    bks_status (*log_at)(void *context, size_t index, bks_log_record *record, bks_error *error);
    bks_status (*describe_interruption)(void *context, uint64_t thread,
                                        const struct bks_cursor *cursor,
                                        bks_interruption *interruption);
} bks_accessors;

/* This process. It needs no set-up, lists no threads, and is left alone by bks_target_refresh() and
 * bks_target_destroy(). On it, the exclusive functions of this header are thread-safe.
 * Signal-safe. */
BKS_API bks_target *bks_target_self(void);

/* Makes a target from a copy of `accessors`. On success the target owns `context`. Thread-safe. */
BKS_API bks_status bks_target_create(const bks_accessors *accessors, void *context,
                                     bks_target **target, bks_error *error);

/* Accepts NULL. Exclusive. */
BKS_API void bks_target_destroy(bks_target *target);

/* Where this process's bks_registry_anchor lies. Store it in a snapshot of your own making, for its
 * reader to pass to bks_target_add_registry(). Signal-safe. */
BKS_API uint64_t bks_registry_anchor_address(void);

/* Makes the JIT regions behind a bks_registry_anchor visible in a target from bks_target_create().
 * The built-in targets find their anchors themselves. Adding one twice is harmless. Exclusive. */
BKS_API bks_status bks_target_add_registry(bks_target *target, uint64_t anchor, bks_error *error);

/* The address of a bks_registry_anchor that was added to the target or found in it, or 0 past the
 * last one. Exclusive. */
BKS_API uint64_t bks_target_registry(bks_target *target, size_t index);

/* Call this when the target has run since it was last read. What it gave before, cursors included,
 * is no longer valid, even if this fails. Exclusive. */
BKS_API bks_status bks_target_refresh(bks_target *target, bks_error *error);

/* Signal-safe. */
BKS_API bks_arch bks_target_arch(const bks_target *target);

/* bks_accessors.kind, or "custom" if that is NULL. Signal-safe. */
BKS_API const char *bks_target_kind(const bks_target *target);

/* Reads all `size` bytes, or fails, as a rule with BKS_ERROR_UNMAPPED or BKS_ERROR_NOT_IN_DUMP. It
 * never faults. As its target. */
BKS_API bks_status bks_target_read(bks_target *target, uint64_t address, void *buffer, size_t size);

/* Finds the JIT region or, failing that, the module that holds `address`, or gives
 * BKS_ERROR_NOT_FOUND. In this process, checking the path takes system calls. As its target. */
BKS_API bks_status bks_target_find_module(bks_target *target, uint64_t address, bks_module *module);

/* What DWARF unwind tables say of a function as a whole. */
typedef struct bks_procedure {
    size_t size;
    uint64_t start, end;       /* the function, or the part of one, that the FDE covers */
    uint64_t row_end;          /* the same rules hold from the address asked for up to here */
    uint64_t personality;      /* or 0 */
    uint64_t language_data;    /* the LSDA, or 0 */
    uint64_t entry;            /* where the target's memory holds the FDE; 0 in .debug_frame */
    uint64_t pushed_arguments; /* DW_CFA_GNU_args_size: bytes to pop before a landing pad */
    bool jit;
} bks_procedure;

/* Describes the FDE that covers `address`; for a return address, pass one less. Set procedure->size
 * first. Returns BKS_ERROR_NOT_FOUND if there is none, as in code with Win64 or ORC tables.
 * As its target. */
BKS_API bks_status bks_target_find_procedure(bks_target *target, uint64_t address,
                                             bks_procedure *procedure);

typedef bks_status (*bks_module_visitor)(void *context, const bks_module *module);

/* The first visits the target's modules. The second visits its JIT regions, in address order within
 * each copy of the library. In another process, the objects in other JITs' GDB lists follow, as
 * regions with the ID 0. `visit` must not refresh the target. Exclusive. */
BKS_API bks_status bks_target_each_module(bks_target *target, bks_module_visitor visit,
                                          void *context, bks_error *error);
BKS_API bks_status bks_target_each_region(bks_target *target, bks_module_visitor visit,
                                          void *context, bks_error *error);

/* Set thread->size first. Returns BKS_END past the last thread. Exclusive. */
BKS_API bks_status bks_target_thread(bks_target *target, size_t index, bks_thread *thread);

/* Follows a kernel's task, given by its bks_thread.handle, into user mode. `process` receives a
 * target that `target` owns until it is refreshed or destroyed; using either counts as using both.
 * `thread`, whose size you set, receives the task as a thread of that process. Gives
 * BKS_ERROR_NOT_FOUND if the task has no user mode, or `target` no processes. Exclusive. */
BKS_API bks_status bks_target_find_process(bks_target *target, uint64_t task, bks_target **process,
                                           bks_thread *thread, bks_error *error);

/* Describes the target's kernel. Set system->size first. Gives BKS_ERROR_NOT_FOUND unless the
 * target is a kernel. Exclusive. */
BKS_API bks_status bks_target_system(bks_target *target, bks_system *system);

/* Gives a record of a kernel's log, of which index 0 is the oldest. Set record->size first. Returns
 * BKS_END past the last, and BKS_ERROR_NOT_FOUND if the target has no log. Damage becomes a
 * warning. Exclusive. */
BKS_API bks_status bks_target_log(bks_target *target, size_t index, bks_log_record *record,
                                  bks_error *error);

/* What was wrong with the target without making it unusable, such as a file that does not match.
 * Walks may add to the list. Returns NULL past the last one. Exclusive. */
BKS_API const char *bks_target_warning(bks_target *target, size_t index);

/* For accessors: adds a copy of `message` to the warnings, unless it is there. Exclusive. */
BKS_API void bks_target_warn(bks_target *target, const char *message);

BKS_END_DECLS
#endif
