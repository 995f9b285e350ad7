/* The cost of a function's whole life among 10,000 and among 1,000,000, with default options. */
#include <execinfo.h>
#include <malloc.h>

#include "measure.h"

enum { FEW = 10000, MANY = 1000000, ROUNDS = 3, FEW_RUNS = 20 };

typedef enum order { IN_ORDER, RANDOM_RETIRE, ALL_RANDOM, ORDER_COUNT } order;

static bks_region regions[MANY];

static void shuffle(size_t count) {
    static uint64_t seed = 1;
    for (size_t i = count; i > 1; i--) {
        size_t other = random_below(&seed, i);
        bks_region held = regions[i - 1];
        regions[i - 1] = regions[other];
        regions[other] = held;
    }
}

static double fill(bks_jit *jit, size_t count) {
    double start = nanoseconds();
    for (size_t i = 0; i < count; i++)
        regions[i] = relay_add(jit, "function1234567");
    return nanoseconds() - start;
}

static double fill_at_random(bks_jit *jit, size_t count) {
    const bks_description description = relay_description("function1234567");
    double start = nanoseconds();
    for (size_t i = 0; i < count; i++)
        regions[i] = relay_reserve(jit);
    double reserving = nanoseconds() - start;
    shuffle(count);
    start = nanoseconds();
    for (size_t i = 0; i < count; i++)
        MUST(bks_jit_commit(jit, &regions[i], &description, 1, &error));
    return reserving + nanoseconds() - start;
}

static double retire(bks_jit *jit, size_t count) {
    double start = nanoseconds();
    for (size_t i = 0; i < count; i++)
        MUST(bks_jit_retire(jit, &regions[i], 1, &error));
    return nanoseconds() - start;
}

static double time_per_function(size_t count, order how) {
    malloc_trim(0); /* each run starts without the last one's scattered free lists */
    bks_jit *jit = relay_jit(0, 0);
    double time = how == ALL_RANDOM ? fill_at_random(jit, count) : fill(jit, count);
    if (how != IN_ORDER)
        shuffle(count);
    time += retire(jit, count);
    bks_jit_destroy(jit);
    return time / (double)count;
}

static double heap_in_use(void) {
    struct mallinfo2 heap = mallinfo2();
    return (double)(heap.uordblks + heap.hblkhd);
}

static size_t count_mappings(size_t *code_bytes) {
    FILE *maps = fopen("/proc/self/maps", "r");
    require(maps, "cannot read /proc/self/maps");
    size_t count = 0;
    *code_bytes = 0;
    for (char line[4352]; fgets(line, sizeof line, maps); count++) {
        char *rest;
        size_t start = strtoull(line, &rest, 16);
        size_t end = strtoull(rest + 1, &rest, 16);
        *code_bytes += strncmp(rest, " r-xs", 5) ? 0 : end - start;
    }
    (void)fclose(maps);
    return count;
}

static void measure_space(void) {
    double before = heap_in_use();
    bks_jit *jit = relay_jit(0, 0);
    (void)fill(jit, MANY);
    double ours = heap_in_use();
    void *frames[8];
    (void)backtrace(frames, 8); /* makes libgcc build its sorted copies */
    size_t code_before;
    size_t mappings = count_mappings(&code_before);
    printf(
        "metadata: %.0f bytes a function, %.0f with libgcc's index; %zu mappings in the process\n",
        (ours - before) / MANY, (heap_in_use() - before) / MANY, mappings);

    shuffle(MANY);
    (void)retire(jit, MANY / 2);
    (void)fill(jit, MANY / 2);
    size_t code_after;
    (void)count_mappings(&code_after);
    printf("mapped code: %zu KiB, and %zu KiB after replacing a random half\n", code_before >> 10,
           code_after >> 10);
    bks_jit_destroy(jit);
}

typedef struct round_times {
    double few, many;
} round_times;

static int by_ratio(const void *a, const void *b) {
    const round_times *left = a;
    const round_times *right = b;
    double difference = left->many / left->few - right->many / right->few;
    return (difference > 0) - (difference < 0);
}

/* The small runs come before and after the large one, so that both see the same machine. */
static round_times run_round(order how) {
    round_times times = {0};
    for (int run = 0; run < FEW_RUNS; run++) {
        if (run == FEW_RUNS / 2)
            times.many = time_per_function(MANY, how);
        times.few += time_per_function(FEW, how) / FEW_RUNS;
    }
    return times;
}

int main(void) {
    static const char *const names[] = {"in order", "retired at random", "both at random"};
    measure_space();
    for (order how = IN_ORDER; how < ORDER_COUNT; how++) {
        round_times rounds[ROUNDS];
        for (int i = 0; i < ROUNDS; i++)
            rounds[i] = run_round(how);
        qsort(rounds, ROUNDS, sizeof *rounds, by_ratio);
        const round_times *median = &rounds[ROUNDS / 2];
        printf("%-17s %5.0f ns a function at 10k, %5.0f at 1M: %.2f times\n", names[how],
               median->few, median->many, median->many / median->few);
    }
    return 0;
}
