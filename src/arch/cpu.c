#include "arch/cpu.h"

const bks_cpu *bks_cpu_for(bks_arch arch, bool windows) {
    if (arch == BKS_ARCH_X86_64)
        return windows ? &bks_cpu_win64 : &bks_cpu_x86_64;
    return arch == BKS_ARCH_AARCH64 && !windows ? &bks_cpu_aarch64 : NULL;
}

const bks_cpu *bks_cpu_for_elf(uint16_t machine) {
    if (machine == bks_cpu_x86_64.elf_machine)
        return &bks_cpu_x86_64;
    return machine == bks_cpu_aarch64.elf_machine ? &bks_cpu_aarch64 : NULL;
}
