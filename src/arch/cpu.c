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

const char *bks_arch_name(bks_arch arch) {
    const bks_cpu *cpu = bks_cpu_for(arch, false);
    return cpu ? cpu->name : "unknown";
}

const char *bks_register_name(bks_arch arch, int number) {
    const bks_cpu *cpu = bks_cpu_for(arch, false);
    if (!cpu || number < 0)
        return NULL;
    if (number < cpu->general_count)
        return cpu->general_names[number];
    unsigned vector = (unsigned)number - cpu->vector_first;
    return vector < cpu->vector_count ? cpu->vector_names[vector] : NULL;
}
