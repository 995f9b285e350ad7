/* The accumulator is rax. Slot 0 is rbx, and the others lie on the stack. There is no frame
 * pointer. */
#include <string.h>

#include "emit.h"

enum { RAX = 0, RDX = 2, RBX = 3, RSI = 6, RDI = 7 }; /* as instructions number them */
enum { REX_W = 0x48, MOV_FROM_REGISTER = 0x89, MOV_TO_REGISTER = 0x8b };

static const int argument_registers[MAX_ARGUMENTS] = {RDI, RSI, RDX};

static void put(emitter *e, const void *bytes, uint32_t size) {
    if (e->code)
        memcpy(e->code + e->size, bytes, size);
    e->size += size;
}

#define PUT(e, ...) put(e, (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__}))

static void put_32(emitter *e, int32_t value) { put(e, &value, sizeof value); }

/* Says what the instruction that was just emitted does to the frame. */
static void describe(emitter *e, bks_frame_operation operation, int reg, int32_t bytes) {
    if (e->steps)
        e->steps[e->step_count] = (bks_frame_step){(int32_t)e->size, operation, reg, bytes};
    e->step_count++;
}

static void move(emitter *e, uint8_t opcode, int reg, int slot) {
    if (!slot) {
        PUT(e, REX_W, opcode, (uint8_t)(0xc0 | reg << 3 | RBX));
        return;
    }
    PUT(e, REX_W, opcode, (uint8_t)(0x84 | reg << 3), 0x24); /* disp32(%rsp) */
    put_32(e, 8 * (slot - 1));
}

/* With the return address and rbx, this keeps the stack aligned to 16 bytes. */
static int32_t frame_size(const emitter *e) { return 16 * (e->slot_count / 2); }

void emit_prologue(emitter *e, int argument_count) {
    PUT(e, 0x53); /* push %rbx */
    describe(e, BKS_FRAME_PUSH, BKS_RBX, 0);
    PUT(e, REX_W, 0x81, 0xec); /* sub $size, %rsp */
    put_32(e, frame_size(e));
    describe(e, BKS_FRAME_ALLOCATE, 0, frame_size(e));
    for (int i = 0; i < argument_count && i < MAX_ARGUMENTS; i++)
        move(e, MOV_FROM_REGISTER, argument_registers[i], i);
}

void emit_return(emitter *e) {
    describe(e, BKS_FRAME_EPILOGUE, 0, 0);
    PUT(e, REX_W, 0x81, 0xc4); /* add $size, %rsp */
    put_32(e, frame_size(e));
    describe(e, BKS_FRAME_FREE, 0, frame_size(e));
    PUT(e, 0x5b); /* pop %rbx */
    describe(e, BKS_FRAME_POP, BKS_RBX, 0);
    PUT(e, 0xc3); /* ret */
    describe(e, BKS_FRAME_EXIT, 0, 0);
}

void emit_number(emitter *e, int64_t value) {
    PUT(e, REX_W, 0xb8); /* movabs $value, %rax */
    put(e, &value, sizeof value);
}

void emit_load(emitter *e, int slot) { move(e, MOV_TO_REGISTER, RAX, slot); }
void emit_store(emitter *e, int slot) { move(e, MOV_FROM_REGISTER, RAX, slot); }

void emit_binary(emitter *e, int operator_sign, int slot) {
    PUT(e, REX_W, 0x89, 0xc1); /* mov %rax, %rcx */
    emit_load(e, slot);
    if (operator_sign == '+') {
        PUT(e, REX_W, 0x01, 0xc8); /* add %rcx, %rax */
    } else if (operator_sign == '-') {
        PUT(e, REX_W, 0x29, 0xc8); /* sub %rcx, %rax */
    } else if (operator_sign == '*') {
        PUT(e, REX_W, 0x0f, 0xaf, 0xc1); /* imul %rcx, %rax */
    } else if (operator_sign == '/') {
        /* idiv traps on INT64_MIN / -1, where negating wraps around as the other operators do. */
        PUT(e, REX_W, 0x83, 0xf9, 0xff, 0x75, 5); /* cmp $-1, %rcx; jne 1f */
        PUT(e, REX_W, 0xf7, 0xd8, 0xeb, 5);       /* neg %rax; jmp 2f */
        PUT(e, REX_W, 0x99, REX_W, 0xf7, 0xf9);   /* 1: cqto; idiv %rcx; 2: */
    } else {
        PUT(e, REX_W, 0x39, 0xc8);                  /* cmp %rcx, %rax */
        PUT(e, 0x0f, 0x9c, 0xc0, 0x0f, 0xb6, 0xc0); /* setl %al; movzbl %al, %eax */
    }
}

void emit_call(emitter *e, const unary_code *target, int first_slot, int argument_count) {
    for (int i = 0; i < argument_count && i < MAX_ARGUMENTS; i++)
        move(e, MOV_TO_REGISTER, argument_registers[i], first_slot + i);
    emit_number(e, (intptr_t)target);
    PUT(e, 0xff, 0x10); /* call *(%rax) */
}

uint32_t emit_jump(emitter *e, bool only_if_zero) {
    if (only_if_zero)
        PUT(e, REX_W, 0x85, 0xc0, 0x0f, 0x84); /* test %rax, %rax; jz */
    else
        PUT(e, 0xe9); /* jmp */
    put_32(e, 0);
    return e->size;
}

void emit_label(emitter *e, uint32_t jump) {
    uint32_t distance = e->size - jump;
    if (e->code)
        memcpy(e->code + jump - sizeof distance, &distance, sizeof distance);
}
