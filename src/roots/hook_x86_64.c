#ifdef _MSC_VER
#include <intrin.h>
#else
#include <cpuid.h>
#endif

#include "jit/patch.h"
#include "os/lock.h"
#include "roots/saved_x86_64.h"
#include "roots/xsave.h"

typedef struct cpuid {
    uint32_t eax, ebx, ecx, edx;
} cpuid;

#ifdef _MSC_VER
static cpuid ask(unsigned leaf, unsigned subleaf) {
    cpuid answer;
    __cpuidex((int *)&answer, (int)leaf, (int)subleaf);
    return answer;
}

static uint32_t enabled_parts(void) { return (uint32_t)_xgetbv(0); }
#else
static cpuid ask(unsigned leaf, unsigned subleaf) {
    cpuid answer;
    __cpuid_count(leaf, subleaf, answer.eax, answer.ebx, answer.ecx, answer.edx);
    return answer;
}

static uint32_t enabled_parts(void) {
    uint32_t low;
    __asm__ volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
    return low;
}
#endif

/* Protection keys must outlast a hook, and AMX tiles would take 8 KB: neither is saved. */
static void measure_xsave(void) {
    enum { FEATURES = 1, OS_USES_XSAVE = 27, XSAVE_LAYOUT = 13 };
    const uint32_t wanted = BKS_BIT(BKS_XSAVE_X87) | BKS_BIT(BKS_XSAVE_SSE) |
                            BKS_BIT(BKS_XSAVE_YMM_HIGH) | BKS_BIT(BKS_XSAVE_MASKS) |
                            BKS_BIT(BKS_XSAVE_ZMM_HIGH) | BKS_BIT(BKS_XSAVE_ZMM_16) |
                            BKS_BIT(BKS_XSAVE_APX);
    bks_xsave.size = BKS_XSAVE_HEADER + BKS_XSAVE_HEADER_SIZE;
    bks_xsave.parts = ask(FEATURES, 0).ecx & BKS_BIT(OS_USES_XSAVE) ? enabled_parts() & wanted : 0;
    for (unsigned part = BKS_XSAVE_YMM_HIGH; part < BKS_XSAVE_PART_COUNT; part++) {
        if (!(bks_xsave.parts & BKS_BIT(part)))
            continue;
        cpuid layout = ask(XSAVE_LAYOUT, part);
        bks_xsave.sizes[part] = layout.eax;
        bks_xsave.offsets[part] = layout.ebx;
        bks_xsave.size = (uint32_t)bks_max(bks_xsave.size, layout.ebx + layout.eax);
    }
}

bks_status bks_patch_hook(bks_patch *patch, bks_hook hook, void *context, bks_error *error) {
    bks_os_lock_writers();
    if (!bks_xsave.size)
        measure_xsave();
    bks_os_unlock_writers();
    return bks_patch_set_hook(patch, bks_os_trampoline, hook, context, error);
}
