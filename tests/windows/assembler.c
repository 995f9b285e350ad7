#include "windows/assembler.h"

#include "windows/check.h"

enum { DWARF_RSP = 7 };

void emit_bytes(assembly *a, const char *bytes, size_t size) {
    CHECK(a->size + size <= sizeof a->code);
    memcpy(a->code + a->size, bytes, size);
    a->size += size;
}

static void emit_byte(assembly *a, int byte) { emit_bytes(a, &(char){(char)byte}, 1); }
static void emit_word(assembly *a, int32_t word) { emit_bytes(a, (const char *)&word, 4); }

static int encoding_of(int reg) {
    static const int low[] = {0, 2, 1, 3, 6, 7, 5, 4};
    return reg >= BKS_XMM0 ? reg - BKS_XMM0 : reg < BKS_R8 ? low[reg] : reg;
}

/* An instruction with the operands `reg` and offset(base). A vector move has a longer opcode. */
static void emit_access(assembly *a, int opcode, int reg, int base, int offset) {
    int number = encoding_of(reg);
    int base_number = encoding_of(base);
    emit_byte(a, (reg >= BKS_XMM0 ? 0x40 : 0x48) | number >> 3 << 2 | base_number >> 3);
    if (reg >= BKS_XMM0)
        emit_byte(a, 0x0f);
    emit_byte(a, opcode);
    emit_byte(a, 0x80 | (number & 7) << 3 | (base_number & 7));
    if ((base_number & 7) == 4)
        emit_byte(a, 0x24);
    emit_word(a, offset);
}

void note_step(assembly *a, bks_frame_operation operation, int reg, int bytes) {
    CHECK(a->step_count < ARRAYSIZE(a->steps));
    a->steps[a->step_count++] = (bks_frame_step){(int32_t)a->size, operation, reg, bytes};
}

void emit_step(assembly *a, bks_frame_operation operation, int reg, int bytes) {
    bool is_vector = reg >= BKS_XMM0;
    if (operation == BKS_FRAME_PUSH || operation == BKS_FRAME_POP) {
        if (reg >= BKS_R8)
            emit_byte(a, 0x41);
        emit_byte(a, (operation == BKS_FRAME_PUSH ? 0x50 : 0x58) | (encoding_of(reg) & 7));
    } else if (operation == BKS_FRAME_ALLOCATE || operation == BKS_FRAME_FREE) {
        emit_bytes(a, operation == BKS_FRAME_FREE ? "\x48\x81\xc4" : "\x48\x81\xec", 3);
        emit_word(a, bytes);
    } else if (operation == BKS_FRAME_SAVE) {
        emit_access(a, is_vector ? 0x11 : 0x89, reg, DWARF_RSP, bytes);
    } else if (operation == BKS_FRAME_RESTORE) {
        emit_access(a, is_vector ? 0x10 : 0x8b, reg, DWARF_RSP, bytes);
    } else if (operation == BKS_FRAME_SET_POINTER) {
        emit_access(a, 0x8d, reg, DWARF_RSP, bytes);
    } else if (operation == BKS_FRAME_RESET_STACK) {
        emit_access(a, 0x8d, DWARF_RSP, reg, bytes);
    }
    note_step(a, operation, reg, bytes);
}

void emit_clobber(assembly *a, int reg) {
    int number = encoding_of(reg);
    emit_byte(a, 0x40 | (number >> 3) * 5);
    emit_bytes(a, reg >= BKS_XMM0 ? "\x0f\x57" : "\x31", reg >= BKS_XMM0 ? 2 : 1);
    emit_byte(a, 0xc0 | (number & 7) * 9);
}

void emit_load_rax(assembly *a, uint64_t value) {
    EMIT(a, "\x48\xb8");
    emit_bytes(a, (const char *)&value, sizeof value);
}

assembly assemble_caller(void) {
    enum { SIZE = 120 };
    assembly a = {.size = 0};
    emit_step(&a, BKS_FRAME_PUSH, BKS_RBX, 0);
    emit_step(&a, BKS_FRAME_PUSH, BKS_RSI, 0);
    emit_step(&a, BKS_FRAME_ALLOCATE, 0, SIZE);
    emit_clobber(&a, BKS_RBX);
    emit_clobber(&a, BKS_RSI);
    for (int offset = 0; offset < SIZE; offset += 8)
        emit_access(&a, 0x89, BKS_RBX, DWARF_RSP, offset);
    EMIT(&a,
         "\x48\x89\xc8\x48\x89\xd1\xff\xd0\x90"); /* mov %rcx, %rax; mov %rdx, %rcx; call; nop */
    note_step(&a, BKS_FRAME_EPILOGUE, 0, 0);
    emit_step(&a, BKS_FRAME_FREE, 0, SIZE);
    emit_step(&a, BKS_FRAME_POP, BKS_RSI, 0);
    emit_step(&a, BKS_FRAME_POP, BKS_RBX, 0);
    EMIT(&a, "\xc3");
    return a;
}

bks_frame *frame_of(const assembly *a, const bks_frame_options *extra) {
    bks_frame_options options = extra ? *extra : (bks_frame_options){0};
    options.size = sizeof options;
    options.steps = a->steps;
    options.step_count = a->step_count;
    bks_frame *frame;
    CHECK_OK(bks_frame_create(&options, &frame, &error));
    return frame;
}

bks_region commit_assembly(bks_jit *jit, const assembly *a, const bks_frame_options *extra) {
    bks_region region;
    CHECK_OK(bks_jit_reserve(jit, &(bks_layout){.code_size = a->size}, &region, &error));
    memcpy(region.code.write, a->code, a->size);
    bks_frame *frame = frame_of(a, extra);
    const bks_description description = {
        .size = sizeof description, .name = "generated", .frame = frame};
    CHECK_OK(bks_jit_commit(jit, &region, &description, 1, &error));
    bks_frame_destroy(frame);
    return region;
}

bks_jit *create_jit(bks_backing backing, unsigned suppress) {
    const bks_jit_options options = {
        .size = sizeof options, .backing = backing, .suppress = suppress};
    bks_jit *jit;
    CHECK_OK(bks_jit_create(&options, &jit, &error));
    return jit;
}
