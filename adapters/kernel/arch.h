/* All that differs between the kernels of two CPUs. */
#ifndef BKS_KERNEL_ARCH_H
#define BKS_KERNEL_ARCH_H

#include <backstair/unwind.h>

#include "state.h"

/* A frame that no table covers. */
typedef struct bare_frame {
    const bks_cursor *cursor;
    const task *task; /* or NULL */
    const code *code; /* or NULL */
    uint64_t pc, sp, fp;
    bool is_interrupted;
} bare_frame;

enum { NO_REGISTER = 0xff };

struct kernel_arch {
    bks_arch id;
    const char *telltale; /* a key of VMCOREINFO that no other CPU's kernel has */
    uint8_t pc, sp;       /* DWARF numbers */
    bool may_have_tables; /* whose bounds only symbols can give */
    /* The register in each leading word of struct pt_regs, and so of a CPU's ELF note. */
    const uint8_t *pt_regs;
    size_t pt_regs_count;

    /* Sets `paging` and the offset of `image`. Returns false if VMCOREINFO makes no sense. */
    bool (*read_paging)(const char *vmcoreinfo, memory *space);
    /* Gives the ways, from 0 on, in which a raw image could hold the address `physical`. */
    bool (*guess_ram)(uint64_t attempt, uint64_t physical, uint64_t size, ram_layout *ram);
    /* Runs once the symbols and fields are known, and chooses how the image is unwound. */
    bks_status (*prepare)(kernel *self, bks_error *error);
    /* Reads the registers that a task saved when it left the CPU. */
    bks_status (*read_context)(kernel *self, const task *which, bks_registers *registers);
    /* Judges the word that follows the PC in struct pt_regs. */
    bool (*is_user_mode)(uint64_t word);
    /* What the kernel files a hooked return address under. */
    uint64_t (*hook_key)(kernel *self, const bks_return *frame);
    bks_status (*describe_frame)(kernel *self, const bare_frame *frame, bks_frame_layout *layout);
};

extern const kernel_arch x86_64_kernel, aarch64_kernel;

/* Describes a frame whose caller is the struct pt_regs at `offset` from the register `base`. */
void layout_pt_regs(const kernel *self, unsigned base, int32_t offset, bks_frame_layout *layout);

/* Describes a frame whose frame pointer leads to the caller's, and then the return address. */
void layout_frame_record(unsigned fp, unsigned return_register, bks_frame_layout *layout);

/* The same as layout_pt_regs() for the entry from user mode, which a kernel thread has not had. */
void layout_task_entry(const kernel *self, const task *which, unsigned base, int32_t offset,
                       bks_frame_layout *layout);

#endif
