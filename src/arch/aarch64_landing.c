#include "arch/table.h"

#define ARM_RET 0xd65f03c0U
/* The register matters: gcc frees any large frame with x12. */
#define ARM_ADD_X4_TO_SP 0x8b2463ffU

static uint32_t word_at(const bks_memory *memory, uint64_t start, uint64_t end, uint64_t address) {
    uint32_t word;
    return address >= start && address < end &&
                   bks_memory_read(memory, address, &word, sizeof word) == BKS_OK
               ? word
               : 0;
}

/* An ordinary return shares the epilogue, and is given up with it. */
static bool lands(const bks_memory *memory, uint64_t start, uint64_t end, uint64_t pc) {
    enum { SIZE = BKS_A64_SIZE, GROUP_BITS = 0x1c000000, BRANCH_GROUP = 0x14000000 };
    if (word_at(memory, start, end, pc) == ARM_RET)
        pc -= SIZE;
    unsigned calls = 0;
    for (unsigned steps = 0; steps < BKS_LONGEST_LANDING / SIZE && calls < 2; steps++) {
        uint32_t word = word_at(memory, start, end, pc);
        if (word == ARM_ADD_X4_TO_SP)
            return word_at(memory, start, end, pc + SIZE) == ARM_RET;
        bool jumps = bks_a64_is_jump(word), is_call = bks_a64_is_call(word);
        if (!word || ((word & GROUP_BITS) == BRANCH_GROUP && !jumps && !is_call))
            return false;
        calls += is_call;
        pc = jumps ? bks_a64_destination(word, pc) : pc + SIZE;
    }
    return false;
}

const bks_landing_code bks_aarch64_landing_code = {BKS_BIT(0) | BKS_BIT(1), 2 * BKS_A64_SIZE,
                                                   lands};
