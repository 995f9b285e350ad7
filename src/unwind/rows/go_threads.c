#include "unwind/rows/go_threads.h"

enum { WORD = sizeof(uint64_t), LAYOUTS = BKS_GO_WAYS_TO_C / 2 };

/* Where asmcgocall keeps the goroutine, and how deep its stack was, on the system stack. Without a
 * goroutine, the second word is the SP itself. */
typedef struct saved_places {
    uint8_t goroutine, depth, size;
} saved_places;

/* Go's conventions for each CPU (cmd/compile/abi-internal.md, runtime/asm_*.s). */
static const struct convention {
    uint16_t elf_machine;
    uint8_t g;
    saved_places places[LAYOUTS]; /* in newer releases and in older ones */
} conventions[] = {
    {62, 14, {{8, 0, 16}, {48, 40, 64}}}, /* amd64 */
    {183, 28, {{0, 8, 16}, {0, 8, 16}}},  /* arm64 */
};

static const struct convention *convention_of(const bks_cpu *cpu) {
    for (size_t i = 0; i < BKS_COUNT(conventions); i++)
        if (conventions[i].elf_machine == cpu->elf_machine)
            return &conventions[i];
    return NULL;
}

unsigned bks_go_g_slot(const bks_cpu *cpu) {
    const struct convention *convention = convention_of(cpu);
    return convention ? convention->g : BKS_NO_SLOT;
}

static bool read_goroutine(const bks_walker *walker, uint64_t address, bks_goroutine *goroutine) {
    return address && address % WORD == 0 &&
           bks_target_read(walker->target, address, goroutine, sizeof *goroutine) == BKS_OK &&
           goroutine->self == address && goroutine->stack_low < goroutine->stack_high;
}

/* The runtime's `m` begins with its system stack's `g`. The place of the current one changes from
 * release to release, but no other goroutine points back to the thread. */
bool bks_go_find_thread(const bks_walker *walker, bks_go_thread *thread) {
    bks_target *target = walker->target;
    uint64_t address, words[32];
    bks_goroutine running, system;
    bks_fault ignored;
    if (bks_walker_get(walker, &walker->frame, bks_go_g_slot(target->cpu), &address, &ignored) !=
            BKS_OK ||
        bks_target_read(target, address, &running, sizeof running) != BKS_OK ||
        bks_target_read(target, running.thread, words, sizeof words) != BKS_OK ||
        bks_target_read(target, words[0], &system, sizeof system) != BKS_OK ||
        system.thread != running.thread)
        return false;
    thread->system_sp = system.saved_sp;
    for (size_t i = 1; i < BKS_COUNT(words); i++)
        if (words[i] != words[0] && read_goroutine(walker, words[i], &thread->current) &&
            thread->current.thread == running.thread)
            return true;
    thread->current = (bks_goroutine){0};
    return true;
}

/* The goroutine's stack may have moved during the call, which is why the depth is kept. */
bool bks_go_sp_before_c(const bks_walker *walker, unsigned way, uint64_t *sp) {
    enum { ALIGNMENT = 16 };
    const saved_places *places = &convention_of(walker->target->cpu)->places[way % LAYOUTS];
    uint64_t here = walker->frame.sp, address, depth;
    if (bks_walker_load(walker, here + places->goroutine, &address) != BKS_OK ||
        bks_walker_load(walker, here + places->depth, &depth) != BKS_OK)
        return false;
    if (way >= LAYOUTS) {
        *sp = depth;
        return !address && bks_align_down(depth - places->size, ALIGNMENT) == here;
    }
    bks_goroutine goroutine;
    if (!read_goroutine(walker, address, &goroutine))
        return false;
    *sp = goroutine.stack_high - depth;
    return bks_goroutine_holds(&goroutine, *sp);
}
