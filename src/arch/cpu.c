#include "arch/sites.h"

static const bks_cpu *const cpus[] = {&bks_cpu_x86_64, &bks_cpu_aarch64,
                                      BKS_WITH_IA64(&bks_cpu_ia64)};

const bks_cpu *bks_cpu_for(bks_arch arch, bool windows) {
    if (windows)
        return arch == bks_cpu_win64.arch ? &bks_cpu_win64 : NULL;
    for (size_t i = 0; i < BKS_COUNT(cpus); i++)
        if (cpus[i]->arch == arch)
            return cpus[i];
    return NULL;
}

const bks_cpu *bks_cpu_for_elf(uint16_t machine) {
    for (size_t i = 0; i < BKS_COUNT(cpus); i++)
        if (cpus[i]->elf_machine == machine)
            return cpus[i];
    return NULL;
}

const bks_cpu *bks_cpu_for_macho(uint32_t type) {
    for (size_t i = 0; i < BKS_COUNT(cpus); i++)
        if (cpus[i]->sites && cpus[i]->sites->macho_type == type)
            return cpus[i];
    return NULL;
}

const bks_relocation_kind *bks_cpu_relocation(const bks_cpu *cpu, uint32_t type) {
    for (const bks_relocation_kind *kind = cpu->relocations; kind->size; kind++)
        if (kind->type == type)
            return kind;
    return NULL;
}
