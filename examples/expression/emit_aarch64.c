/* The accumulator is x0. Slot 0 is x19, and the others lie on the stack. There is no frame
 * pointer, and the return address is signed on CPUs that can do so. */
#include <string.h>

#include "emit.h"

enum { X0 = 0, X1 = 1, SCRATCH = 16, X19 = 19, LINK = 30 };
enum { INSTRUCTION_SIZE = 4, PAIR_SIZE = 16, IMMEDIATE_BITS = 12 };

#define ADD_TO_SP 0x910003ffU
#define SUBTRACT_FROM_SP 0xd10003ffU
#define BRANCH 0x14000000U

static void put(emitter *e, uint32_t instruction) {
    if (e->code)
        memcpy(e->code + e->size, &instruction, INSTRUCTION_SIZE);
    e->size += INSTRUCTION_SIZE;
}

/* Says what the instruction that was just emitted does to the frame. */
static void describe(emitter *e, bks_frame_operation operation, int reg, int32_t bytes) {
    if (e->steps)
        e->steps[e->step_count] = (bks_frame_step){(int32_t)e->size, operation, reg, bytes};
    e->step_count++;
}

static void copy(emitter *e, uint32_t to, uint32_t from) { put(e, 0xaa0003e0U | from << 16 | to); }

/* movz, and a movk for each further 16 bits. */
static void set(emitter *e, uint32_t reg, uint64_t value, uint32_t bits) {
    for (uint32_t part = 0; part < bits / 16; part++)
        put(e, (part ? 0xf2800000U : 0xd2800000U) | part << 21 |
                   (uint32_t)(uint16_t)(value >> 16 * part) << 5 | reg);
}

static void move(emitter *e, bool is_load, uint32_t reg, int slot) {
    if (!slot) {
        copy(e, is_load ? reg : X19, is_load ? X19 : reg);
        return;
    }
    set(e, SCRATCH, (uint64_t)slot - 1, 16);
    put(e, (is_load ? 0xf8707be0U : 0xf8307be0U) | reg); /* ldr or str reg, [sp, x16, lsl 3] */
}

/* An immediate has 12 bits, so the slots take two instructions, of which one is shifted. */
static void move_stack(emitter *e, uint32_t opcode, bks_frame_operation operation) {
    uint32_t size = PAIR_SIZE * (uint32_t)(e->slot_count / 2);
    uint32_t high = size >> IMMEDIATE_BITS, low = size - (high << IMMEDIATE_BITS);
    put(e, opcode | 1U << 22 | high << 10);
    describe(e, operation, 0, (int32_t)(size - low));
    put(e, opcode | low << 10);
    describe(e, operation, 0, (int32_t)low);
}

void emit_prologue(emitter *e, int argument_count) {
    put(e, 0xd503233fU); /* paciasp */
    describe(e, BKS_FRAME_SIGN, 0, 0);
    put(e, 0xa9bf7bf3U); /* stp x19, x30, [sp, -16]! */
    describe(e, BKS_FRAME_ALLOCATE, 0, PAIR_SIZE);
    describe(e, BKS_FRAME_SAVE, X19, 0);
    describe(e, BKS_FRAME_SAVE, LINK, 8);
    move_stack(e, SUBTRACT_FROM_SP, BKS_FRAME_ALLOCATE);
    for (int i = 0; i < argument_count; i++)
        move(e, false, (uint32_t)i, i);
}

void emit_return(emitter *e) {
    describe(e, BKS_FRAME_EPILOGUE, 0, 0);
    move_stack(e, ADD_TO_SP, BKS_FRAME_FREE);
    put(e, 0xa8c17bf3U); /* ldp x19, x30, [sp], 16 */
    describe(e, BKS_FRAME_RESTORE, X19, 0);
    describe(e, BKS_FRAME_RESTORE, LINK, 0);
    describe(e, BKS_FRAME_FREE, 0, PAIR_SIZE);
    put(e, 0xd50323bfU); /* autiasp */
    describe(e, BKS_FRAME_AUTHENTICATE, 0, 0);
    put(e, 0xd65f03c0U); /* ret */
    describe(e, BKS_FRAME_EXIT, 0, 0);
}

void emit_number(emitter *e, int64_t value) { set(e, X0, (uint64_t)value, 64); }
void emit_load(emitter *e, int slot) { move(e, true, X0, slot); }
void emit_store(emitter *e, int slot) { move(e, false, X0, slot); }

void emit_binary(emitter *e, int operator_sign, int slot) {
    move(e, true, X1, slot);
    if (operator_sign == '+') {
        put(e, 0x8b000020U); /* add x0, x1, x0 */
    } else if (operator_sign == '-') {
        put(e, 0xcb000020U); /* sub x0, x1, x0 */
    } else if (operator_sign == '*') {
        put(e, 0x9b007c20U); /* mul x0, x1, x0 */
    } else if (operator_sign == '/') {
        put(e, 0x9ac00c20U); /* sdiv x0, x1, x0 */
    } else {
        put(e, 0xeb00003fU); /* cmp x1, x0 */
        put(e, 0x9a9fa7e0U); /* cset x0, lt */
    }
}

void emit_call(emitter *e, const unary_code *target, int first_slot, int argument_count) {
    for (int i = 0; i < argument_count; i++)
        move(e, true, (uint32_t)i, first_slot + i);
    set(e, SCRATCH, (uintptr_t)target, 64);
    put(e, 0xf9400210U); /* ldr x16, [x16] */
    put(e, 0xd63f0200U); /* blr x16 */
}

/* cbz reaches only 1 MiB, so its opposite skips a plain branch. */
uint32_t emit_jump(emitter *e, bool only_if_zero) {
    if (only_if_zero)
        put(e, 0xb5000040U); /* cbnz x0, .+8 */
    put(e, BRANCH);
    return e->size - INSTRUCTION_SIZE;
}

void emit_label(emitter *e, uint32_t jump) {
    uint32_t instruction = BRANCH | (e->size - jump) / INSTRUCTION_SIZE;
    if (e->code)
        memcpy(e->code + jump, &instruction, INSTRUCTION_SIZE);
}
