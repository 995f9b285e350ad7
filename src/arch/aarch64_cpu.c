#include "arch/cpu.h"
#include "arch/effect.h"
#include "arch/stubs.h"

static const char *const general_names[] = {
    "x0",  "x1",  "x2",  "x3",  "x4",  "x5",  "x6",  "x7",  "x8",  "x9",  "x10",
    "x11", "x12", "x13", "x14", "x15", "x16", "x17", "x18", "x19", "x20", "x21",
    "x22", "x23", "x24", "x25", "x26", "x27", "x28", "x29", "x30", "sp",  "pc"};

static const char *const vector_names[] = {"v0",  "v1",  "v2",  "v3",  "v4",  "v5",  "v6",  "v7",
                                           "v8",  "v9",  "v10", "v11", "v12", "v13", "v14", "v15",
                                           "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23",
                                           "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31"};

/* The offset of uc_mcontext.regs[index], which sp and pc follow. */
#define REG(index) (184 + 8 * (index))
/* The offset of a vector in the fpsimd_context, which is the first record after them. */
#define VEC(index) (480 + 16 * (index))

static const uint16_t context_offsets[] = {
    REG(0),  REG(1),  REG(2),  REG(3),  REG(4),  REG(5),  REG(6),  REG(7),  REG(8),
    REG(9),  REG(10), REG(11), REG(12), REG(13), REG(14), REG(15), REG(16), REG(17),
    REG(18), REG(19), REG(20), REG(21), REG(22), REG(23), REG(24), REG(25), REG(26),
    REG(27), REG(28), REG(29), REG(30), REG(31), REG(32), VEC(8),  VEC(9),  VEC(10),
    VEC(11), VEC(12), VEC(13), VEC(14), VEC(15)};

#define X19_TO_X29 (UINT64_C(0x7ff) << BKS_ARM_X19)
#define D8_TO_D15 (UINT64_C(0xff) << (BKS_ARM_PC + 1))

const bks_cpu bks_cpu_aarch64 = {
    .arch = BKS_ARCH_AARCH64,
    .name = "aarch64",
    .elf_machine = 183,
    .pc = BKS_ARM_PC,
    .sp = BKS_ARM_SP,
    .fp = BKS_ARM_FP,
    .return_slot = BKS_ARM_LR,
    .call_push = 0,
    .general_count = 33,
    .vector_first = BKS_ARM_V0,
    .vector_count = 32,
    .slotted_first = BKS_ARM_V0 + 8,
    .slotted_count = 8,
    .preserved = X19_TO_X29 | D8_TO_D15,
    .general_names = general_names,
    .vector_names = vector_names,
    .signal_context = 128, /* a siginfo_t comes first */
    .context_vectors = 8,
    .context_offsets = context_offsets,
    .known_code = &bks_aarch64_known_code,
    .classify = bks_aarch64_classify,
};
