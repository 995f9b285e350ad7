#include "arch.h"

void layout_pt_regs(const kernel *self, unsigned base, int32_t offset, bks_frame_layout *layout) {
    layout->base = base;
    layout->interrupted = true;
    for (size_t word = 0; word < self->arch->pt_regs_count; word++) {
        unsigned number = self->arch->pt_regs[word];
        if (number == NO_REGISTER)
            continue;
        layout->saved |= BIT(number);
        layout->offsets[number] = offset + (int32_t)word * WORD;
    }
}

void layout_frame_record(unsigned fp, unsigned return_register, bks_frame_layout *layout) {
    layout->base = fp;
    layout->sp_offset = 2 * WORD;
    layout->saved = BIT(fp) | BIT(return_register);
    layout->offsets[return_register] = WORD;
}

void layout_task_entry(const kernel *self, const task *which, unsigned base, int32_t offset,
                       bks_frame_layout *layout) {
    layout_pt_regs(self, base, offset, layout);
    layout->outermost = which->is_kernel_thread;
}
