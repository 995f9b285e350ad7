#include "arch/table.h"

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

static const bks_thread_layout thread = {
    /* word_count */ 34,
    /* words */ NULL,
    /* read_set */ NULL,
    /* thread_pointer_word */ 0,
    /* thread_pointer_note */ 0x401, /* NT_ARM_TLS */
    /* signature_mask_note */ 0x406, /* NT_ARM_PAC_MASK */
    /* call_arguments */ {0, 1, 2, 3, 4, 5},
    /* The kernel has decided against a restart, and lost the first argument, before a stop. */
    /* interrupted_wait */ NULL,
};

static const bks_relocation_kind relocations[] = {
    {257, 8, BKS_RELOCATION_SYMBOL},     /* R_AARCH64_ABS64 */
    {258, 4, BKS_RELOCATION_SYMBOL},     /* R_AARCH64_ABS32 */
    {260, 8, BKS_RELOCATION_FROM_PLACE}, /* R_AARCH64_PREL64 */
    {261, 4, BKS_RELOCATION_FROM_PLACE}, /* R_AARCH64_PREL32 */
    {1027, 8, BKS_RELOCATION_LOAD_BIAS}, /* R_AARCH64_RELATIVE */
    {0},
};

#define X19_TO_X29 (UINT64_C(0x7ff) << BKS_ARM_X19)
#define D8_TO_D15 (UINT64_C(0xff) << (BKS_ARM_PC + 1))

/* clang-format off */
const bks_cpu bks_cpu_aarch64 = {
    BKS_ARCH_AARCH64, "aarch64", /* elf_machine */ 183,
    BKS_ARM_PC, BKS_ARM_SP, BKS_ARM_FP, /* return_slot */ BKS_ARM_LR, /* call_push */ 0,
    /* general_count */ 33, /* vectors */ BKS_ARM_V0, 32, /* slotted */ BKS_ARM_V0 + 8, 8, 8,
    /* preserved */ X19_TO_X29 | D8_TO_D15, general_names, vector_names,
    /* code_unit */ BKS_A64_SIZE, /* formats */ 0, /* table_segment */ 0,
    /* signs_returns */ true, /* record_ends_frame */ false,
    /* signal_context, after a siginfo_t */ 128, /* context_vectors */ 8, context_offsets,
    &thread, relocations,
    &bks_aarch64_known_code, bks_aarch64_classify,
    &bks_aarch64_landing_code, &bks_aarch64_site_code};
/* clang-format on */
