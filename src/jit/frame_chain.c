/* Other unwinders do not follow frame pointers, so they are given a table that does. It is right at
 * every call. It is right in a prologue or epilogue only where the usual bytes begin or end the
 * function, since finding the others would take a disassembler. */
#include "arch/effect.h"
#include "jit/frame.h"
#include "os/self.h"

enum { WORD = 8, LONGEST_EDGE = 8, MAX_STEPS = 8 };

/* No bytes if they cannot be read. */
static bks_span read_edge(const uint8_t *code, size_t size, uint8_t bytes[LONGEST_EDGE]) {
    return (bks_span){bytes,
                      bks_os_guarded_read(bks_address(code), bytes, size) == BKS_OK ? size : 0};
}

/* The last two instructions of an epilogue are as short as any can be. Where the return takes its
 * address from a register, the frame must be gone by then, whichever instruction removed it. */
static bool is_epilogue(bks_span code) {
    const bks_cpu *cpu = &BKS_HOST_CPU;
    size_t half = code.size / 2;
    bks_effect e;
    if (!cpu->classify((bks_span){code.data + half, half}, &e) || e.kind != BKS_EFFECT_RETURN)
        return false;
    return !cpu->call_push ||
           (cpu->classify((bks_span){code.data, half}, &e) &&
            (e.kind == BKS_EFFECT_LEAVE || (e.kind == BKS_EFFECT_POP && e.reg == cpu->fp)));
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
    uint8_t bytes[LONGEST_EDGE];
    bks_prologue first =
        bks_match_prologue(&BKS_HOST_CPU, read_edge(code, bks_min(size, sizeof bytes), bytes));
    step_list list = {0};
    add_prologue(&list, first.linked ? (int32_t)first.saved : 0, (int32_t)first.linked);
    uint32_t last_two = 2 * BKS_CODE_UNIT;
    if (size - first.linked >= last_two &&
        is_epilogue(read_edge(code + size - last_two, last_two, bytes)))
        add_epilogue(&list);
    const bks_frame_options options = {
        .size = sizeof options, .steps = list.steps, .step_count = list.count};
    return bks_frame_create(&options, frame, error);
}
