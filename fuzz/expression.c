/* A DWARF expression.
 * Covers: src/format/dwarf/expression.c */
#include "format/dwarf/expression.h"

#include "format/dwarf/constants.h"
#include "support/fuzz.h"

enum { REGISTER_COUNT = 17, MEMORY_SIZE = 1 << 20 };

static bks_status read_memory(void *context, uint64_t address, void *buffer, size_t length) {
    uint64_t word = address * 3;
    FUZZ_CHECK(length >= 1 && length <= sizeof word);
    FUZZ_CHECK(++*(unsigned *)context <= BKS_EXPRESSION_MAX_STEPS);
    memcpy(buffer, &word, length);
    return address < MEMORY_SIZE ? BKS_OK : BKS_ERROR_UNMAPPED;
}

static bks_status get_register(const void *context, uint64_t number, uint64_t *value) {
    (void)context;
    *value = number * 0x100;
    return number < REGISTER_COUNT ? BKS_OK : BKS_ERROR_UNAVAILABLE;
}

static bks_status evaluate(bks_span code, const uint64_t *first, uint64_t *result) {
    unsigned reads = 0;
    const bks_memory memory = {&reads, read_memory, NULL};
    uint64_t steps = 0;
    const bks_expression_host host = {&memory, NULL, get_register, &steps};
    bks_fault fault = {0};
    bks_status status = bks_expression_evaluate(code, &host, first, result, &fault);
    FUZZ_CHECK((status == BKS_OK) == !fault.what);
    return status;
}

void fuzz_one(bks_span input) {
    const uint64_t first = UINT64_C(1) << 63;
    uint64_t alone, above;
    bks_status without = evaluate(input, NULL, &alone);
    bks_status with = evaluate(input, &first, &above);
    /* What runs on an empty stack never looks below it, so one more entry can only overflow. */
    if (without == BKS_OK)
        FUZZ_CHECK(with == BKS_OK ? above == alone : with == BKS_ERROR_LIMIT);
}

/* Each operation, after three operands and before bytes that are operands or no-ops. */
void fuzz_make_seeds(void) {
    for (unsigned opcode = DW_OP_addr; opcode <= DW_OP_nop; opcode++) {
        uint8_t code[] = {DW_OP_lit0 + 2, DW_OP_lit0 + 9, DW_OP_lit0 + 4, (uint8_t)opcode,
                          DW_OP_dup,      DW_OP_nop,      DW_OP_not};
        fuzz_add_seed((bks_span){code, sizeof code});
    }
    const uint8_t count_down[] = {DW_OP_lit31, DW_OP_lit0 + 1, DW_OP_minus, DW_OP_dup,
                                  DW_OP_bra,   0xfa,           0xff};
    fuzz_add_seed((bks_span){count_down, sizeof count_down});
    uint8_t full_stack[64];
    memset(full_stack, DW_OP_lit0, sizeof full_stack);
    fuzz_add_seed((bks_span){full_stack, sizeof full_stack});
}
