/* Other unwinders do not follow frame pointers, so they are given a table that does. It is right at
 * every call. It is right in a prologue or epilogue only where the usual bytes begin or end the
 * function, since finding the others would take a disassembler. */
#include "jit/frame.h"
#include "os/self.h"

enum { WORD = 8, LONGEST_EDGE = 8, MAX_STEPS = 8 };

typedef struct edge {
    bks_arch arch;
    const char *bytes;
    uint32_t size;
    int32_t saved; /* in a prologue: where the frame record has been stored */
} edge;

static const edge prologues[] = {
    /* [endbr64;] push %rbp; mov %rsp, %rbp, in either encoding */
    {BKS_ARCH_X86_64, "\x55\x48\x89\xe5", 4, 1},
    {BKS_ARCH_X86_64, "\x55\x48\x8b\xec", 4, 1},
    {BKS_ARCH_X86_64, "\xf3\x0f\x1e\xfa\x55\x48\x89\xe5", 8, 5},
    {BKS_ARCH_X86_64, "\xf3\x0f\x1e\xfa\x55\x48\x8b\xec", 8, 5},
    /* stp x29, x30, [sp, -16]!; mov x29, sp */
    {BKS_ARCH_AARCH64, "\xfd\x7b\xbf\xa9\xfd\x03\x00\x91", 8, 4},
};

static const edge epilogues[] = {
    {BKS_ARCH_X86_64, "\x5d\xc3", 2, 0},          /* pop %rbp; ret */
    {BKS_ARCH_X86_64, "\xc9\xc3", 2, 0},          /* leave; ret */
    {BKS_ARCH_AARCH64, "\xc0\x03\x5f\xd6", 4, 0}, /* ret */
};

static const edge *match(const edge *edges, size_t count, const uint8_t *code, uint32_t size,
                         bool at_end) {
    uint8_t bytes[LONGEST_EDGE];
    size_t length = bks_min(size, sizeof bytes);
    if (bks_os_guarded_read(bks_address(code) + (at_end ? size - length : 0), bytes, length) !=
        BKS_OK)
        return NULL;
    for (const edge *e = edges; e < edges + count; e++)
        if (e->arch == BKS_HOST_ARCH && e->size <= length &&
            !memcmp(bytes + (at_end ? length - e->size : 0), e->bytes, e->size))
            return e;
    return NULL;
}

typedef struct step_list {
    bks_frame_step steps[MAX_STEPS];
    size_t count;
} step_list;

static void add(step_list *list, int32_t at, bks_frame_operation what, int32_t reg, int32_t bytes) {
    list->steps[list->count++] = (bks_frame_step){at, what, reg, bytes};
}

static void add_prologue(step_list *list, int32_t saved, int32_t linked) {
    if (BKS_HOST_CPU.call_push) {
        add(list, saved, BKS_FRAME_PUSH, BKS_REGISTER_FP, 0);
    } else {
        add(list, saved, BKS_FRAME_ALLOCATE, 0, 2 * WORD);
        add(list, saved, BKS_FRAME_SAVE, BKS_REGISTER_FP, 0);
        add(list, saved, BKS_FRAME_SAVE, BKS_HOST_CPU.return_slot, WORD);
    }
    add(list, linked, BKS_FRAME_SET_POINTER, BKS_REGISTER_FP, 0);
}

static void add_epilogue(step_list *list) {
    if (BKS_HOST_CPU.call_push) {
        add(list, -2, BKS_FRAME_EPILOGUE, 0, 0);
        add(list, -1, BKS_FRAME_POP, BKS_REGISTER_FP, 0);
    } else {
        add(list, -8, BKS_FRAME_EPILOGUE, 0, 0);
        add(list, -4, BKS_FRAME_RESTORE, BKS_REGISTER_FP, 0);
        add(list, -4, BKS_FRAME_RESTORE, BKS_HOST_CPU.return_slot, 0);
        add(list, -4, BKS_FRAME_FREE, 0, 2 * WORD);
    }
}

bks_status bks_frame_of_chain(const uint8_t *code, uint32_t size, bks_frame **frame,
                              bks_error *error) {
    const edge *first = match(prologues, BKS_COUNT(prologues), code, size, false);
    uint32_t linked = first ? first->size : 0;
    step_list list = {0};
    add_prologue(&list, first ? first->saved : 0, (int32_t)linked);
    uint32_t shortest_epilogue = BKS_HOST_CPU.call_push ? 2 : 8;
    if (size - linked >= shortest_epilogue &&
        match(epilogues, BKS_COUNT(epilogues), code, size, true))
        add_epilogue(&list);
    const bks_frame_options options = {
        .size = sizeof options, .steps = list.steps, .step_count = list.count};
    return bks_frame_create(&options, frame, error);
}
