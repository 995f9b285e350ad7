/* All that differs between the kernels of different CPUs. */
#ifndef BKS_KERNEL_CPU_ARCH_H
#define BKS_KERNEL_CPU_ARCH_H

#include <backstair/unwind.h>

#include "code/code.h"
#include "tasks/tasks.h"

/* A frame that no table covers. */
typedef struct bare_frame {
    const bks_cursor *cursor;
    code_map *map;
    const task *task; /* or NULL */
    const code *code; /* or NULL */
    uint64_t pc, sp, fp;
    bool is_interrupted;
} bare_frame;

/* The outermost functions of the handlers of each kind: patterns of a shell, with spaces between.
 */
typedef struct handler_names {
    const char *interrupt, *exception, *nmi;
} handler_names;

typedef struct kernel_arch {
    const char *uts_name;
    const char *telltales[2]; /* keys of VMCOREINFO that no other CPU's kernel has; one will do */
    /* Optional: writes the note that this vmlinux would make, for a dump that has none. */
    bool (*imagine_vmcoreinfo)(const bks_elf *vmlinux, char *text, size_t capacity);
    bool may_have_tables; /* whose bounds only symbols can give */
    memory_rules memory;
    task_rules tasks;
    /* Runs once the symbols and fields are known, and chooses how the image is unwound. */
    bks_status (*prepare)(symbols *known, bks_module *image, bks_error *error);
    /* Optional: finds the tables that struct module does not lead to, once the code is loaded. */
    bks_status (*load_tables)(code_map *map);
    /* Whether the struct pt_regs whose PC lies at `pc_slot` was saved in user mode. */
    bool (*is_user_mode)(virtual_memory *space, uint64_t pc_slot);
    /* What the kernel files a hooked return address under. */
    uint64_t (*hook_key)(virtual_memory *space, const bks_return *frame);
    bks_status (*describe_frame)(const bare_frame *frame, bks_frame_layout *layout);
    /* The rest is optional. */
    /* Moves an interrupted frame that the kernel's tables have misplaced. */
    void (*correct_interrupted)(virtual_memory *space, bks_return *frame);
    handler_names handlers;
    const char *flags_name;
    uint32_t flags_distance; /* in struct pt_regs, from the PC */
    const char *logged_sp;   /* what comes before the SP where an oops prints the registers */
} kernel_arch;

extern const kernel_arch x86_64_kernel, aarch64_kernel, ia64_kernel;

/* Fails if the dump's header names a CPU that has no table. */
bks_status arch_check_dump(const dump *from, bks_error *error);
bks_status arch_choose(const char *vmcoreinfo, const kernel_arch **arch, bks_error *error);

/* Gives text for free(), or NULL if the file is no vmlinux of a CPU that can do without the note.
 */
bks_status arch_imagine_vmcoreinfo(const char *vmlinux, char **text);

/* The rest is for the tables. */

bks_status ia64_load_tables(code_map *map);
bks_status x86_64_describe_frame(const bare_frame *frame, bks_frame_layout *layout);

/* Describes a frame whose caller is the struct pt_regs at `offset` from the register `base`. */
void layout_pt_regs(const kernel_arch *arch, unsigned base, int32_t offset,
                    bks_frame_layout *layout);

/* Describes a frame whose frame pointer leads to the caller's, and then the return address. */
void layout_frame_record(unsigned fp, unsigned return_register, bks_frame_layout *layout);

#endif
