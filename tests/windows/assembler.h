/* Emits x86-64 code and its frame's steps together. Registers go by their DWARF numbers. */
#ifndef BKS_TESTS_WINDOWS_ASSEMBLER_H
#define BKS_TESTS_WINDOWS_ASSEMBLER_H

#include <backstair/frame.h>

BKS_BEGIN_DECLS

typedef struct assembly {
    uint8_t code[2048];
    size_t size;
    bks_frame_step steps[128];
    size_t step_count;
} assembly;

void emit_bytes(assembly *a, const char *bytes, size_t size);
#define EMIT(a, bytes) emit_bytes(a, bytes, sizeof(bytes) - 1)

/* Records a step for the instruction that was emitted last. */
void note_step(assembly *a, bks_frame_operation operation, int reg, int bytes);

/* Emits the instruction that takes the step, and records it. RESTORE loads from sp + bytes, and
 * RESET_STACK counts from `reg`. */
void emit_step(assembly *a, bks_frame_operation operation, int reg, int bytes);

void emit_clobber(assembly *a, int reg);
void emit_load_rax(assembly *a, uint64_t value);

/* A function that calls its first argument with its second. It overwrites rbx and rsi, and fills
 * its frame with zeros, so that an unwinder without its table cannot cross it by luck. */
assembly assemble_caller(void);
typedef void (*caller_function)(void (*callback)(void *), void *argument);

/* These end the program if they fail. `extra` may be NULL, or give a frame's other options. */
bks_frame *frame_of(const assembly *a, const bks_frame_options *extra);
bks_region commit_assembly(bks_jit *jit, const assembly *a, const bks_frame_options *extra);
bks_jit *create_jit(bks_backing backing, unsigned suppress);

BKS_END_DECLS
#endif
