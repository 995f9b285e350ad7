/* What the programs that use libunwind's interface share. Their output holds no absolute address,
 * so that two runs can be compared. */
#ifndef TESTS_LIBUNWIND_CLIENT_H
#define TESTS_LIBUNWIND_CLIENT_H

#include <libunwind.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : check_failed(__LINE__, #condition))

/* A function with a frame of its own, under its own name. */
#ifdef __clang__
#define FRAME __attribute__((noinline, disable_tail_calls))
#else
#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#endif

static inline _Noreturn void check_failed(int line, const char *condition) {
    (void)fprintf(stderr, "line %d: %s\n", line, condition);
    exit(1);
}

#define START_HERE(cursor)                                                                         \
    unw_context_t context;                                                                         \
    unw_cursor_t cursor;                                                                           \
    CHECK(unw_getcontext(&context) == 0 && unw_init_local(&(cursor), &context) == 0)

static inline unw_word_t get(unw_cursor_t *cursor, int number) {
    unw_word_t value;
    CHECK(unw_get_reg(cursor, number, &value) == 0);
    return value;
}

static inline void step_to(unw_cursor_t *cursor, const char *function) {
    char name[64];
    unw_word_t offset;
    while (unw_get_proc_name(cursor, name, sizeof name, &offset) || strcmp(name, function) != 0)
        CHECK(unw_step(cursor) > 0);
}

static inline void print_frame(unw_cursor_t *cursor) {
    int is_signal = unw_is_signal_frame(cursor);
    char name[64] = "?";
    unw_word_t offset = 0;
    unw_proc_info_t info;
    int named = unw_get_proc_name(cursor, name, sizeof name, &offset);
    CHECK(unw_get_proc_info(cursor, &info) == 0);
    printf("%s+%lu signal=%d at=%lu size=%lu handler=%d lsda=%ld\n", named ? "?" : name,
           named ? 0 : offset, is_signal, get(cursor, UNW_REG_IP) - info.start_ip,
           info.end_ip - info.start_ip, info.handler != 0,
           info.lsda ? (long)(info.lsda - info.start_ip) : 0);
}

/* Each frame, with its size and the places where it has the callee-saved registers. */
static inline void print_trace(unw_cursor_t *cursor) {
    static const int preserved[] = {UNW_X86_64_RBX, UNW_X86_64_RBP, UNW_X86_64_R12,
                                    UNW_X86_64_R13, UNW_X86_64_R14, UNW_X86_64_R15};
    for (;;) {
        print_frame(cursor);
        unw_word_t sp = get(cursor, UNW_REG_SP);
        int result = unw_step(cursor);
        if (result <= 0) {
            printf("end %d\n", result);
            return;
        }
        unw_word_t size = get(cursor, UNW_REG_SP) - sp;
        if (unw_is_signal_frame(cursor)) /* the kernel aligns that frame to 64 bytes */
            continue;
        printf(" frame=%lu", size);
        for (size_t i = 0; i < sizeof preserved / sizeof *preserved; i++) {
            unw_save_loc_t place;
            CHECK(unw_get_save_loc(cursor, preserved[i], &place) == 0);
            if (place.type == UNW_SLT_MEMORY && place.u.addr - sp < size)
                printf(" %s@%lu", unw_regname(preserved[i]), place.u.addr - sp);
        }
        printf("\n");
    }
}

typedef struct scene {
    const char *name;
    void (*run)(void);
} scene;

/* `scenes` ends with an empty one. */
static inline void run_scene(const scene *scenes, int argc, char **argv) {
    CHECK(argc == 2);
    while (scenes->name && strcmp(scenes->name, argv[1]) != 0)
        scenes++;
    CHECK(scenes->run);
    scenes->run();
}

/* Calls `callee` with 7 in rbx, and returns what rbx then holds plus rax. */
long hold_rbx(long (*callee)(void));
__asm__(".pushsection .text\n.type hold_rbx, @function\nhold_rbx: .cfi_startproc\n"
        "push %rbx; .cfi_def_cfa_offset 16; .cfi_offset %rbx, -16\n"
        "mov $7, %ebx; call *%rdi; add %rbx, %rax\n"
        "pop %rbx; .cfi_def_cfa_offset 8; .cfi_restore %rbx\n"
        "ret; .cfi_endproc\n.size hold_rbx, . - hold_rbx\n.popsection");

#endif
