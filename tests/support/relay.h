/* The smallest JIT function with a frame. It calls the first function of a list, and passes it the
 * rest, so that any sequence of them can be put on the stack. */
#ifndef BKS_TESTS_SUPPORT_RELAY_H
#define BKS_TESTS_SUPPORT_RELAY_H

#include <backstair/frame.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef void (*relay_code)(void *const *rest);

#ifdef __aarch64__
enum { RELAY_SIZE = 28, RELAY_RETURN = 16, RELAY_LINK = 30 };

/* paciasp; str x30, [sp, -16]!; ldr x16, [x0], 8; blr x16; ldr x30, [sp], 16; autiasp; ret */
static const char relay_bytes[] = "\x3f\x23\x03\xd5\xfe\x0f\x1f\xf8\x10\x84\x40\xf8\x00\x02\x3f\xd6"
                                  "\xfe\x07\x41\xf8\xbf\x23\x03\xd5\xc0\x03\x5f\xd6";

static const bks_frame_step relay_steps[] = {{4, BKS_FRAME_SIGN, 0, 0},
                                             {8, BKS_FRAME_ALLOCATE, 0, 16},
                                             {8, BKS_FRAME_SAVE, RELAY_LINK, 0},
                                             {-12, BKS_FRAME_EPILOGUE, 0, 0},
                                             {-8, BKS_FRAME_RESTORE, RELAY_LINK, 0},
                                             {-8, BKS_FRAME_FREE, 0, 16},
                                             {-4, BKS_FRAME_AUTHENTICATE, 0, 0}};
#else
enum { RELAY_SIZE = 12, RELAY_RETURN = 10 };

/* push %rbx; mov (%rdi), %rbx; add $8, %rdi; call *%rbx; pop %rbx; ret */
static const char relay_bytes[] = "\x53\x48\x8b\x1f\x48\x83\xc7\x08\xff\xd3\x5b\xc3";

static const bks_frame_step relay_steps[] = {{1, BKS_FRAME_PUSH, BKS_RBX, 0},
                                             {-2, BKS_FRAME_EPILOGUE, 0, 0},
                                             {-1, BKS_FRAME_POP, BKS_RBX, 0}};
#endif

enum { RELAY_STEP_COUNT = sizeof relay_steps / sizeof *relay_steps };

/* Ends the process unless a call that was given `&error` succeeds. */
#define MUST(call)                                                                                 \
    do {                                                                                           \
        bks_error error;                                                                           \
        if ((call) != BKS_OK) {                                                                    \
            (void)fprintf(stderr, "%s: %s\n", #call, error.message);                               \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

static inline const bks_frame *relay_frame(void) {
    static bks_frame *frame;
    const bks_frame_options options = {
        .size = sizeof options, .steps = relay_steps, .step_count = RELAY_STEP_COUNT};
    if (!frame)
        MUST(bks_frame_create(&options, &frame, &error));
    return frame;
}

static inline bks_jit *relay_jit(unsigned publish, unsigned suppress) {
    const bks_jit_options options = {
        .size = sizeof options, .publish = publish, .suppress = suppress};
    bks_jit *jit;
    MUST(bks_jit_create(&options, &jit, &error));
    return jit;
}

static inline bks_region relay_reserve(bks_jit *jit) {
    const bks_layout layout = {.code_size = RELAY_SIZE};
    bks_region region;
    MUST(bks_jit_reserve(jit, &layout, &region, &error));
    memcpy(region.code.write, relay_bytes, RELAY_SIZE);
    return region;
}

static inline bks_description relay_description(const char *name) {
    return (bks_description){.size = sizeof(bks_description), .name = name, .frame = relay_frame()};
}

static inline bks_region relay_add(bks_jit *jit, const char *name) {
    const bks_region region = relay_reserve(jit);
    const bks_description description = relay_description(name);
    MUST(bks_jit_commit(jit, &region, &description, 1, &error));
    return region;
}

static inline void relay_run(void *const *list) { ((relay_code)list[0])(list + 1); }

typedef struct relay_scene {
    const char *name;
    void (*run)(void);
} relay_scene;

/* For main(): runs the scene that the only argument names, with a new JIT in *jit. */
static inline int relay_play(const relay_scene *scenes, size_t count, char **argv, bks_jit **jit) {
    for (size_t i = 0; argv[1] && !argv[2] && i < count; i++) {
        if (!strcmp(argv[1], scenes[i].name)) {
            *jit = relay_jit(0, 0);
            scenes[i].run();
            bks_jit_destroy(*jit);
            return 0;
        }
    }
    return 2;
}

#endif
