/* jit_shapes [wrong]: runs each shape of frame, for `backstair verify` to judge. */
#include "support/relay.h"

#define STEP(offset, operation, reg, bytes) {offset, BKS_FRAME_##operation, reg, bytes}
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define FRAME(steps, parent) make_frame(steps, COUNT(steps), parent)

static bks_jit *jit;

static bks_frame *make_frame(const bks_frame_step *steps, size_t count, const bks_frame *inside) {
    const bks_frame_options options = {
        .size = sizeof options, .steps = steps, .step_count = count, .inside = inside};
    bks_frame *frame;
    MUST(bks_frame_create(&options, &frame, &error));
    return frame;
}

static void *add(const char *code, size_t size, bks_description description) {
    bks_region region;
    MUST(bks_jit_reserve(jit, &(bks_layout){.code_size = size}, &region, &error));
    memcpy(region.code.write, code, size);
    description.size = sizeof description;
    MUST(bks_jit_commit(jit, &region, &description, 1, &error));
    bks_frame_destroy((bks_frame *)description.frame);
    return region.code.address;
}

static void *add_realigned(void) {
    static const char code[] = "\x55"                 /*  1 push %rbp */
                               "\x41\x54"             /*  3 push %r12 */
                               "\x48\x83\xec\x18"     /*  7 sub $24, %rsp */
                               "\x48\x89\x5c\x24\x08" /* 12 mov %rbx, 8(%rsp) */
                               "\x48\x8d\x6c\x24\x10" /* 17 lea 16(%rsp), %rbp */
                               "\x48\x83\xe4\xc0"     /* 21 and $-64, %rsp */
                               "\x48\x8b\x1f"         /* 24 mov (%rdi), %rbx */
                               "\x49\x89\xfc"         /* 27 mov %rdi, %r12 */
                               "\x48\x83\xc7\x08"     /* 31 add $8, %rdi */
                               "\xff\xd3"             /* 33 call *%rbx */
                               "\x48\x8b\x5d\xf8"     /* 37 mov -8(%rbp), %rbx */
                               "\x48\x8d\x65\x08"     /* 41 lea 8(%rbp), %rsp */
                               "\x41\x5c\x5d\xc3";    /* 43 pop %r12; 44 pop %rbp; ret */
    static const bks_frame_step steps[] = {STEP(1, PUSH, BKS_RBP, 0),
                                           STEP(3, PUSH, 12, 0),
                                           STEP(7, ALLOCATE, 0, 24),
                                           STEP(12, SAVE, BKS_RBX, 8),
                                           STEP(17, SET_POINTER, BKS_RBP, 16),
                                           STEP(33, EPILOGUE, 0, 0),
                                           STEP(37, RESTORE, BKS_RBX, 0),
                                           STEP(41, RESET_STACK, 0, 8),
                                           STEP(43, POP, 12, 0),
                                           STEP(44, POP, BKS_RBP, 0)};
    return add(code, sizeof code - 1,
               (bks_description){.name = "realigned", .frame = FRAME(steps, NULL)});
}

/* The head jumps to a block in another region, which takes the head's frame down. */
static void *add_split(void) {
    char head[] = "\x53\x48\xb8........\xff\xe0"; /* push %rbx; mov $block, %rax; jmp *%rax */
    bks_frame *outer = make_frame(relay_steps, 1, NULL);
    void *block =
        add(relay_bytes + 1, RELAY_SIZE - 1,
            (bks_description){.name = "block", .frame = make_frame(relay_steps + 1, 2, outer)});
    memcpy(head + 3, (void *)&block, sizeof block);
    return add(head, sizeof head - 1, (bks_description){.name = "head", .frame = outer});
}

static void *add_chained(void) {
    /* push %rbp; mov %rsp, %rbp; mov (%rdi), %rax; add $8, %rdi; call *%rax; leave; ret */
    static const char code[] = "\x55\x48\x89\xe5\x48\x8b\x07\x48\x83\xc7\x08\xff\xd0\xc9\xc3";
    return add(code, sizeof code - 1,
               (bks_description){.name = "chained", .flags = BKS_REGION_FRAME_POINTERS});
}

/* The wrong table has the push end one instruction late. */
static void *add_relay(bool is_wrong) {
    const bks_frame_step steps[] = {STEP(is_wrong ? 4 : 1, PUSH, BKS_RBX, 0), relay_steps[1],
                                    relay_steps[2]};
    return add(relay_bytes, RELAY_SIZE,
               (bks_description){.name = "relay", .frame = FRAME(steps, NULL)});
}

static void *add_leaf(void) {
    return add("\x90\xc3", 2,
               (bks_description){.name = "leaf", .frame = make_frame(NULL, 0, NULL)});
}

int main(int argc, char **argv) {
    (void)argv;
    jit = relay_jit(0, 0);
    void *const list[] = {add_realigned(), add_split(), add_chained(), add_relay(argc > 1),
                          add_leaf()};
    relay_run(list);
    bks_jit_destroy(jit);
    return 0;
}
