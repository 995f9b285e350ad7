#include "cpu/arch.h"

#include <elf.h>

#include "dump/vmcoreinfo.h"
#include "os/file.h"

static const kernel_arch *const known[] = {&x86_64_kernel, &aarch64_kernel,
                                           BKS_WITH_IA64(&ia64_kernel)};
#define ONLY_KNOWN "only " BKS_DUMP_CPUS " are supported"

bks_status arch_check_dump(const dump *from, bks_error *error) {
    bool is_known = !from->elf_machine && !*from->uts_machine;
    for (size_t i = 0; i < BKS_COUNT(known); i++)
        is_known |= from->elf_machine == known[i]->tasks.cpu->elf_machine ||
                    !strcmp(from->uts_machine, known[i]->uts_name);
    if (is_known)
        return BKS_OK;
    if (*from->uts_machine)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "the dump is for %s; " ONLY_KNOWN,
                        from->uts_machine);
    const char *name = bks_elf_machine_name(from->elf_machine);
    /* QEMU goes by the mode that the CPU is in, and firmware runs in 32 bits. */
    const char *advice =
        from->elf_machine == EM_386
            ? "; if it is of an x86-64 guest, dump that again once its kernel has started"
            : "";
    return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                    "the dump is for %s (ELF machine %u); " ONLY_KNOWN "%s",
                    name ? name : "an unknown CPU", from->elf_machine, advice);
}

static bool has_telltale(const char *vmcoreinfo, const kernel_arch *arch) {
    for (size_t i = 0; i < BKS_COUNT(arch->telltales); i++)
        if (arch->telltales[i] && vmcoreinfo_has(vmcoreinfo, arch->telltales[i]))
            return true;
    return false;
}

bks_status arch_choose(const char *vmcoreinfo, const kernel_arch **arch, bks_error *error) {
    static const char *const others[][2] = {{"NUMBER(va_kernel_pa_offset)", "RISC-V"},
                                            {"SYMBOL(lowcore_ptr)", "s390"},
                                            {"SYMBOL(cur_cpu_spec)", "PowerPC"},
                                            {"CONFIG_X86_PAE", "i386"},
                                            {"CONFIG_ARM_LPAE", "32-bit Arm"}};
    for (size_t i = 0; i < BKS_COUNT(known); i++)
        if (has_telltale(vmcoreinfo, known[i])) {
            *arch = known[i];
            return BKS_OK;
        }
    const char *name = "another CPU, or is older than 4.14";
    for (size_t i = 0; i < BKS_COUNT(others); i++)
        if (vmcoreinfo_has(vmcoreinfo, others[i][0]))
            name = others[i][1];
    char release[UTS_NAME_SIZE];
    vmcoreinfo_text(vmcoreinfo, "OSRELEASE", release, sizeof release);
    return bks_fail(error, BKS_ERROR_UNSUPPORTED, "Linux %s is for %s; " ONLY_KNOWN, release, name);
}

bks_status arch_imagine_vmcoreinfo(const char *vmlinux, char **text) {
    *text = NULL;
    bks_span file;
    if (!vmlinux || bks_os_map_file(vmlinux, &file, NULL) != BKS_OK)
        return BKS_OK;
    bks_elf elf;
    char made[512];
    bool is_parsed = bks_elf_parse(file, &elf, NULL) == BKS_OK;
    bool is_made = false;
    for (size_t i = 0; is_parsed && i < BKS_COUNT(known); i++)
        if (known[i]->imagine_vmcoreinfo && known[i]->tasks.cpu->elf_machine == elf.header.machine)
            is_made = known[i]->imagine_vmcoreinfo(&elf, made, sizeof made);
    bks_os_unmap_file(file);
    if (is_made)
        *text = strdup(made);
    return is_made && !*text ? BKS_ERROR_NO_MEMORY : BKS_OK;
}

void layout_pt_regs(const kernel_arch *arch, unsigned base, int32_t offset,
                    bks_frame_layout *layout) {
    layout->base = base;
    layout->interrupted = true;
    for (size_t word = 0; word < arch->tasks.pt_regs.count; word++) {
        unsigned number = arch->tasks.pt_regs.numbers[word];
        if (number == BKS_NO_SLOT)
            continue;
        layout->saved |= BKS_BIT(number);
        layout->offsets[number] = offset + (int32_t)word * WORD;
    }
}

void layout_frame_record(unsigned fp, unsigned return_register, bks_frame_layout *layout) {
    layout->base = fp;
    layout->sp_offset = 2 * WORD;
    layout->saved = BKS_BIT(fp) | BKS_BIT(return_register);
    layout->offsets[return_register] = WORD;
}
