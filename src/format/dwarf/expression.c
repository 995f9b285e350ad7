#include "format/dwarf/expression.h"

#include "format/dwarf/constants.h"

typedef struct machine {
    bks_reader code;
    const bks_expression_host *host;
    bks_fault *fault;
    size_t depth;
    bool stack_failed;
    uint64_t stack[BKS_EXPRESSION_MAX_DEPTH];
} machine;

static void push(machine *m, uint64_t value) {
    if (m->depth < BKS_EXPRESSION_MAX_DEPTH)
        m->stack[m->depth++] = value;
    else
        m->stack_failed = true;
}

static uint64_t peek(machine *m, size_t below_top) {
    if (below_top < m->depth)
        return m->stack[m->depth - 1 - below_top];
    m->stack_failed = true;
    return 0;
}

static uint64_t pop(machine *m) {
    uint64_t value = peek(m, 0);
    m->depth -= m->depth != 0;
    return value;
}

/* Moves the top entry below the next `count`. */
static void sink(machine *m, size_t count) {
    if (count >= m->depth) {
        m->stack_failed = true;
        return;
    }
    uint64_t *entries = &m->stack[m->depth - 1 - count];
    uint64_t top = entries[count];
    for (size_t i = count; i > 0; i--)
        entries[i] = entries[i - 1];
    entries[0] = top;
}

static bks_status malformed(const machine *m, const char *what) {
    return bks_fault_set(m->fault, BKS_ERROR_MALFORMED, what, m->code.position);
}

static bks_status push_register(machine *m, uint64_t number, bool has_offset) {
    uint64_t offset = has_offset ? (uint64_t)bks_read_sleb(&m->code) : 0;
    uint64_t value;
    bks_status status = m->host->get_register(m->host->context, number, &value);
    if (status != BKS_OK)
        return bks_fault_set(m->fault, status, "an expression needs a register that is lost",
                             number);
    push(m, value + offset);
    return BKS_OK;
}

static bks_status dereference(machine *m, size_t size) {
    uint64_t address = pop(m);
    uint64_t value = 0;
    if (m->stack_failed || size == 0 || size > sizeof value)
        return malformed(m, "an expression has a bad dereference");
    bks_status status = bks_memory_read(m->host->memory, address, &value, size);
    if (status != BKS_OK)
        return bks_fault_set(m->fault, status, "an expression reads missing memory", address);
    push(m, value);
    return BKS_OK;
}

/* DW_OP_const1u to DW_OP_const8s alternate unsigned and signed, doubling in size. */
static uint64_t read_constant(machine *m, unsigned index) {
    size_t size = (size_t)1 << (index / 2);
    uint64_t value = bks_read_unsigned(&m->code, size);
    uint64_t sign = index % 2 ? BKS_BIT(8 * size - 1) : 0;
    return (value ^ sign) - sign;
}

static void branch(machine *m, bool taken) {
    int16_t distance = (int16_t)bks_read_u16(&m->code);
    if (taken)
        bks_reader_seek(&m->code, m->code.position + (uint64_t)distance);
}

static bool compute(uint8_t opcode, uint64_t a, uint64_t b, uint64_t *result) {
    int64_t left = (int64_t)a;
    int64_t right = (int64_t)b;
    if (b == 0 && (opcode == DW_OP_div || opcode == DW_OP_mod))
        return false;
    /* clang-format off */
    switch (opcode) {
    case DW_OP_and:   *result = a & b; break;
    case DW_OP_or:    *result = a | b; break;
    case DW_OP_xor:   *result = a ^ b; break;
    case DW_OP_plus:  *result = a + b; break;
    case DW_OP_minus: *result = a - b; break;
    case DW_OP_mul:   *result = a * b; break;
    case DW_OP_div:   *result = right == -1 ? 0 - a : (uint64_t)(left / right); break;
    case DW_OP_mod:   *result = a % b; break;
    case DW_OP_shl:   *result = b < 64 ? a << b : 0; break;
    case DW_OP_shr:   *result = b < 64 ? a >> b : 0; break;
    case DW_OP_shra:  *result = (uint64_t)(left >> bks_min(b, 63)); break;
    case DW_OP_eq:    *result = left == right; break;
    case DW_OP_ne:    *result = left != right; break;
    case DW_OP_ge:    *result = left >= right; break;
    case DW_OP_gt:    *result = left > right; break;
    case DW_OP_le:    *result = left <= right; break;
    case DW_OP_lt:    *result = left < right; break;
    default:          return false;
    }
    /* clang-format on */
    return true;
}

static bks_status execute_other(machine *m, uint8_t opcode) {
    if (opcode >= DW_OP_breg0 && opcode <= DW_OP_breg31)
        return push_register(m, opcode - (unsigned)DW_OP_breg0, true);
    /* DWARF forbids register locations here, but libgcc takes them as values. */
    if (opcode >= DW_OP_reg0 && opcode <= DW_OP_reg31)
        return push_register(m, opcode - (unsigned)DW_OP_reg0, false);
    uint64_t result;
    if (opcode >= DW_OP_lit0 && opcode <= DW_OP_lit31) {
        result = opcode - (unsigned)DW_OP_lit0;
    } else if (opcode >= DW_OP_const1u && opcode <= DW_OP_const8s) {
        result = read_constant(m, opcode - (unsigned)DW_OP_const1u);
    } else {
        uint64_t b = pop(m);
        if (!compute(opcode, pop(m), b, &result))
            return malformed(m, "an expression divides by zero or has an unknown operation");
    }
    push(m, result);
    return BKS_OK;
}

static bks_status execute(machine *m, uint8_t opcode) {
    /* clang-format off */
    switch (opcode) {
    case DW_OP_nop:         break;
    case DW_OP_addr:        push(m, bks_read_u64(&m->code)); break;
    case DW_OP_constu:      push(m, bks_read_uleb(&m->code)); break;
    case DW_OP_consts:      push(m, (uint64_t)bks_read_sleb(&m->code)); break;
    case DW_OP_dup:         push(m, peek(m, 0)); break;
    case DW_OP_over:        push(m, peek(m, 1)); break;
    case DW_OP_pick:        push(m, peek(m, bks_read_u8(&m->code))); break;
    case DW_OP_drop:        (void)pop(m); break;
    case DW_OP_swap:        sink(m, 1); break;
    case DW_OP_rot:         sink(m, 2); break;
    case DW_OP_neg:         push(m, 0 - pop(m)); break;
    case DW_OP_not:         push(m, ~pop(m)); break;
    case DW_OP_abs:         push(m, (int64_t)peek(m, 0) < 0 ? 0 - pop(m) : pop(m)); break;
    case DW_OP_plus_uconst: push(m, pop(m) + bks_read_uleb(&m->code)); break;
    case DW_OP_skip:        branch(m, true); break;
    case DW_OP_bra:         branch(m, pop(m) != 0); break;
    case DW_OP_deref:       return dereference(m, sizeof(uint64_t));
    case DW_OP_deref_size:  return dereference(m, bks_read_u8(&m->code));
    case DW_OP_regx:        return push_register(m, bks_read_uleb(&m->code), false);
    case DW_OP_bregx:       return push_register(m, bks_read_uleb(&m->code), true);
    default:                return execute_other(m, opcode);
    }
    /* clang-format on */
    return BKS_OK;
}

bks_status bks_expression_evaluate(bks_span code, const bks_expression_host *host,
                                   const uint64_t *first, uint64_t *result, bks_fault *fault) {
    machine m;
    m.code = bks_reader_over(code);
    m.host = host;
    m.fault = fault;
    m.depth = 0;
    m.stack_failed = false;
    if (first)
        push(&m, *first);
    for (unsigned steps = 0; bks_reader_left(&m.code) && !m.stack_failed; steps++) {
        if (steps == BKS_EXPRESSION_MAX_STEPS)
            return bks_fault_set(fault, BKS_ERROR_LIMIT, "an expression runs over 4096 steps", 0);
        ++*host->steps;
        BKS_TRY(execute(&m, bks_read_u8(&m.code)));
    }
    if (m.stack_failed && m.depth == BKS_EXPRESSION_MAX_DEPTH)
        return bks_fault_set(fault, BKS_ERROR_LIMIT, "an expression needs over 64 stack entries",
                             0);
    *result = pop(&m);
    if (m.code.failed)
        return malformed(&m, "an expression is cut short or jumps out of itself");
    return m.stack_failed ? malformed(&m, "an expression empties its stack") : BKS_OK;
}
