/* Walking against RtlCaptureStackBackTrace, and the cost of registering a region as their number
 * grows. Each figure is the best of several interleaved rounds. */
#include <backstair/backtrace.h>
#include <backstair/frame.h>
#include <backstair/unwind.h>
#include <math.h>

#include "support/random.h"
#include "windows/check.h"

enum { ROUNDS = 5, CAPACITY = 128, WALKS = 5000, FEW = 1000, MANY = 100000 };

static double nanoseconds(void) {
    LARGE_INTEGER count;
    LARGE_INTEGER frequency;
    QueryPerformanceCounter(&count);
    QueryPerformanceFrequency(&frequency);
    return (double)count.QuadPart * 1e9 / (double)frequency.QuadPart;
}

/* push %rbx; sub $32, %rsp; call *%rcx; nop; add $32, %rsp; pop %rbx; ret */
static const uint8_t code[] = {0x53, 0x48, 0x83, 0xec, 0x20, 0xff, 0xd1,
                               0x90, 0x48, 0x83, 0xc4, 0x20, 0x5b, 0xc3};
static const bks_frame_step steps[] = {{1, BKS_FRAME_PUSH, BKS_RBX, 0},
                                       {5, BKS_FRAME_ALLOCATE, 0, 32},
                                       {8, BKS_FRAME_EPILOGUE, 0, 0},
                                       {12, BKS_FRAME_FREE, 0, 32},
                                       {13, BKS_FRAME_POP, BKS_RBX, 0}};
static bks_description description = {.size = sizeof description, .name = "generated"};

static int by_cursor(void **frames, int capacity) {
    bks_cursor cursor;
    bks_cursor_init_here(&cursor, 0);
    int count = 0;
    while (count < capacity && bks_cursor_step(&cursor) == BKS_OK)
        frames[count++] = (void *)(uintptr_t)bks_cursor_pc(&cursor);
    return count;
}

static int by_system(void **frames, int capacity) {
    return RtlCaptureStackBackTrace(0, (DWORD)capacity, frames, NULL);
}

static const char *stack_name;

/* Wine's walker runs on past the end of the stack, so it is told how many frames there are. */
static void time_walks(void) {
    int (*const walkers[])(void **, int) = {by_system, bks_backtrace, by_cursor};
    double best[] = {INFINITY, INFINITY, INFINITY};
    void *frames[ARRAYSIZE(walkers)][CAPACITY];
    int depth = bks_backtrace(frames[0], CAPACITY);
    for (int round = 0; round < ROUNDS; round++) {
        for (size_t k = 0; k < ARRAYSIZE(walkers); k++) {
            double start = nanoseconds();
            for (int i = 0; i < WALKS; i++)
                CHECK_EQUAL(walkers[k](frames[k], k ? CAPACITY : depth), depth);
            best[k] = fmin(best[k], (nanoseconds() - start) / (double)WALKS / depth);
        }
    }
    CHECK(!memcmp(frames[1] + 1, frames[2] + 1, (size_t)(depth - 1) * sizeof(void *)));
    printf("%-8s %3d frames, ns a frame: RtlCaptureStackBackTrace %6.1f, bks_backtrace %5.2f "
           "(%.1fx), cursor %4.1f (%.1fx)\n",
           stack_name, depth, best[0], best[1], best[0] / best[1], best[2], best[0] / best[2]);
}

static volatile int sink;

#define LEVEL(name, callee, words)                                                                 \
    __attribute__((noinline)) static void name(void) {                                             \
        volatile int local[words];                                                                 \
        int kept = local[0] = sink;                                                                \
        callee();                                                                                  \
        sink = kept + local[0];                                                                    \
    }
#define FOUR(name, callee)                                                                         \
    LEVEL(name##a, callee, 2)                                                                      \
    LEVEL(name##b, name##a, 9) LEVEL(name##c, name##b, 50) LEVEL(name, name##c, 20)
#define SIXTEEN(name, callee)                                                                      \
    FOUR(name##e, callee) FOUR(name##f, name##e) FOUR(name##g, name##f) FOUR(name, name##g)
SIXTEEN(inner_levels, time_walks)
SIXTEEN(outer_levels, inner_levels)

static bks_region mixed[16];
static size_t mixed_depth;

static void descend(void) {
    if (mixed_depth == ARRAYSIZE(mixed))
        time_walks();
    else
        ((void (*)(void (*)(void)))mixed[mixed_depth++].code.address)(descend);
    sink++;
}

static void reserve(bks_jit *jit, bks_region *region) {
    CHECK_OK(bks_jit_reserve(jit, &(bks_layout){.code_size = sizeof code}, region, &error));
    memcpy(region->code.write, code, sizeof code);
}

static void measure_walks(void) {
    stack_name = "native";
    outer_levels();
    bks_jit *jit;
    CHECK_OK(bks_jit_create(NULL, &jit, &error));
    for (size_t i = 0; i < ARRAYSIZE(mixed); i++) {
        reserve(jit, &mixed[i]);
        CHECK_OK(bks_jit_commit(jit, &mixed[i], &description, 1, &error));
    }
    stack_name = "half JIT";
    descend();
    bks_jit_destroy(jit);
}

/* The time of one commit, when `count` regions are committed one by one in a random order. */
static double time_commits(size_t count, uint8_t *own_memory) {
    static bks_region regions[MANY];
    static uint64_t seed;
    bks_jit *jit;
    CHECK_OK(bks_jit_create(NULL, &jit, &error));
    for (size_t i = 0; i < count; i++) {
        size_t place = random_below(&seed, i + 1);
        regions[i] = regions[place];
        if (own_memory)
            CHECK_OK(bks_jit_adopt(jit, memcpy(own_memory + 16 * i, code, sizeof code), sizeof code,
                                   &regions[place], &error));
        else
            reserve(jit, &regions[place]);
    }
    double start = nanoseconds();
    for (size_t i = 0; i < count; i++)
        CHECK_OK(bks_jit_commit(jit, &regions[i], &description, 1, &error));
    double each = (nanoseconds() - start) / (double)count;
    DWORD64 base;
    CHECK(RtlLookupFunctionEntry((uintptr_t)regions[count - 1].code.address, &base, NULL));
    bks_jit_destroy(jit);
    return each;
}

static void measure_commits(const char *name, uint8_t *own_memory) {
    double few = INFINITY;
    double many = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        double sum = 0; /* over as many commits, so that both see as much of the machine's noise */
        for (int i = 0; i < MANY / FEW; i++)
            sum += time_commits(FEW, own_memory);
        few = fmin(few, sum * (double)FEW / (double)MANY);
        many = fmin(many, time_commits(MANY, own_memory));
    }
    printf("%-8s ns a commit, out of order: %d regions %.0f, %d regions %.0f (%.2fx)\n", name, FEW,
           few, MANY, many, many / few);
}

/* An argument of "walks" leaves the commits out. */
int main(int argc, char **argv) {
    bks_frame *frame;
    const bks_frame_options options = {
        .size = sizeof options, .steps = steps, .step_count = ARRAYSIZE(steps)};
    CHECK_OK(bks_frame_create(&options, &frame, &error));
    description.frame = frame;
    measure_walks();
    if (argc > 1 && !strcmp(argv[1], "walks"))
        return 0;
    measure_commits("arena", NULL);
    uint8_t *memory =
        VirtualAlloc(NULL, 16 * (size_t)MANY, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
    CHECK(memory);
    measure_commits("adopted", memory);
    bks_frame_destroy(frame);
    return 0;
}
