#include "arch/cpu.h"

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
