/* What the compiler needs of a CPU. Values pass through one accumulator and numbered slots. */
#ifndef EXPRESSION_EMIT_H
#define EXPRESSION_EMIT_H

#include <backstair/frame.h>

#include "expression.h"

/* An instruction's length does not depend on its operands' values, so a first pass without `code`
 * and `steps` measures the function. */
typedef struct emitter {
    uint8_t *code;
    uint32_t size;
    bks_frame_step *steps;
    size_t step_count;
    int slot_count;
} emitter;

/* These two describe their instructions in `steps`. The arguments go to the first slots. */
void emit_prologue(emitter *e, int argument_count);
void emit_return(emitter *e);

void emit_number(emitter *e, int64_t value);
void emit_load(emitter *e, int slot);
void emit_store(emitter *e, int slot);

/* accumulator = slot OPERATOR accumulator, which wraps around. Division is never by zero. */
void emit_binary(emitter *e, int operator_sign, int slot);

/* Calls whatever `target` holds at the time, with arguments from consecutive slots. */
void emit_call(emitter *e, const unary_code *target, int first_slot, int argument_count);

/* Returns a forward jump, which emit_label() later aims at the next instruction. */
uint32_t emit_jump(emitter *e, bool only_if_zero);
void emit_label(emitter *e, uint32_t jump);

#endif
