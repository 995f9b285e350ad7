/* JIT code that calls its first argument from within the inlined call "helper". */
#ifndef BKS_TESTS_SYMBOL_THUNK_H
#define BKS_TESTS_SYMBOL_THUNK_H

#include <backstair/jit.h>
#include <string.h>

#ifdef __aarch64__
typedef void (*thunk_function)(void (*callee)(void));

enum { THUNK_CALL = 8, THUNK_RETURN = 12 };

/* stp x29, x30, [sp, -16]!; mov x29, sp; blr x0; ldp x29, x30, [sp], 16; ret */
static const uint32_t thunk_code[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#else
typedef __attribute__((sysv_abi)) void (*thunk_function)(void (*callee)(void));

enum { THUNK_CALL = 4, THUNK_RETURN = 6 };

/* push %rbp; mov %rsp, %rbp; call *%rdi; pop %rbp; ret */
static const uint8_t thunk_code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#endif

static inline bks_status thunk_commit(bks_jit *jit, const char *name, bks_region *region) {
    static const bks_line lines[] = {
        {0, "script.x", 10, 0}, {THUNK_CALL, "library.x", 3, 1}, {THUNK_RETURN, NULL, 0, 0}};
    static const bks_inline inlines[] = {{"helper", "script.x", 12, 0}};
    const bks_function function = {name, 0, sizeof thunk_code, NULL};
    const bks_description description = {.size = sizeof description,
                                         .name = "unit",
                                         .flags = BKS_REGION_FRAME_POINTERS,
                                         .functions = &function,
                                         .function_count = 1,
                                         .lines = lines,
                                         .line_count = 3,
                                         .inlines = inlines,
                                         .inline_count = 1};
    bks_status status = bks_jit_reserve(
        jit, &(bks_layout){.code_size = sizeof thunk_code, .code_alignment = 16}, region, NULL);
    if (status != BKS_OK)
        return status;
    memcpy(region->code.write, thunk_code, sizeof thunk_code);
    return bks_jit_commit(jit, region, &description, 1, NULL);
}

#endif
