/* The smallest JIT function with a frame. It calls the first function of a list, and passes it the
 * rest, so that any sequence of them can be put on the stack. x86-64 only. */
#ifndef BKS_TESTS_SUPPORT_RELAY_H
#define BKS_TESTS_SUPPORT_RELAY_H

#include <backstair/frame.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef void (*relay_code)(void *const *rest);

enum { RELAY_SIZE = 12, RELAY_RETURN = 10 };

/* push %rbx; mov (%rdi), %rbx; add $8, %rdi; call *%rbx; pop %rbx; ret */
static const char relay_bytes[] = "\x53\x48\x8b\x1f\x48\x83\xc7\x08\xff\xd3\x5b\xc3";

static const bks_frame_step relay_steps[] = {{1, BKS_FRAME_PUSH, BKS_RBX, 0},
                                             {-2, BKS_FRAME_EPILOGUE, 0, 0},
                                             {-1, BKS_FRAME_POP, BKS_RBX, 0}};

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
        .size = sizeof options, .steps = relay_steps, .step_count = 3};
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
