/* bks_backtrace() through another JIT's frames, beside the same walk through our own. Run it with
 * LD_PRELOAD for another unwinder than the system's, and with "fdes" if that is LLVM's. */
#include <backstair/backtrace.h>

#include "measure.h"
#include "support/foreign.h"

enum { FUNCTIONS = 1000, DEEPEST = 30, ROUNDS = 7, STACKS = 2000, CAPACITY = 64 };

void __register_frame(void *table); /* NOLINT(readability-identifier-naming) */

static void *ours[FUNCTIONS], *theirs[FUNCTIONS];
static double walking, clock_cost;
static int repeats;

static void walk(void *const *rest) {
    (void)rest;
    void *frames[CAPACITY];
    bks_stop stop = BKS_STOP_NONE;
    double start = nanoseconds();
    for (int i = 0; i < repeats; i++)
        (void)bks_backtrace_from(NULL, frames, CAPACITY, &stop);
    double end = nanoseconds();
    keep_best(&clock_cost, nanoseconds() - end);
    walking += end - start - clock_cost;
    require(stop == BKS_STOP_END_OF_STACK, "a walk was cut short");
}

static double time_per_walk(void *const *code, size_t depth) {
    uint64_t seed = 1;
    void *list[DEEPEST + 1];
    list[depth] = (void *)walk;
    walking = 0;
    for (int stack = 0; stack < STACKS / repeats; stack++) {
        for (size_t i = 0; i < depth; i++)
            list[i] = code[random_below(&seed, FUNCTIONS)];
        relay_run(list);
    }
    return walking / STACKS;
}

static void compare(size_t depth, int walks_of_each_stack) {
    double own = 0;
    double foreign = 0;
    repeats = walks_of_each_stack;
    for (int round = 0; round < ROUNDS; round++) {
        keep_best(&own, time_per_walk(ours, depth));
        keep_best(&foreign, time_per_walk(theirs, depth));
    }
    printf("%2zu frames, %s stack: ours %.0f ns, foreign %.0f ns, %.2f times\n", depth,
           repeats == 1 ? "a new" : "the same", own, foreign, foreign / own);
}

int main(int count, char **arguments) {
    enum { TABLE_SIZE = 96 };
    bool takes_fdes = count > 1 && strcmp(arguments[1], "fdes") == 0;
    bks_jit *jit = relay_jit(0, BKS_PUBLISH_UNWINDER);
    uint8_t *code = foreign_map(FUNCTIONS * (size_t)(FOREIGN_SPACING + TABLE_SIZE));
    uint8_t *table = code + FUNCTIONS * (size_t)FOREIGN_SPACING;
    for (size_t i = 0; i < FUNCTIONS; i++, table += TABLE_SIZE) {
        const foreign_function function = foreign_write_code(code + i * FOREIGN_SPACING, 0);
        (void)foreign_write_table(table, &function, 1, FOREIGN_PCREL, 0);
        __register_frame(takes_fdes ? foreign_fde(table, 0) : table);
        theirs[i] = function.code;
        ours[i] = add_numbered(jit, i).code.address;
    }
    for (size_t depth = 10; depth <= DEEPEST; depth += 20) {
        compare(depth, 1);
        compare(depth, STACKS / 2);
    }
    bks_jit_destroy(jit);
    return 0;
}
