/* The cost of a warm walk through 32 generated frames, by how their code is described. */
#include <backstair/backtrace.h>
#include <backstair/frame.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { DEPTH = 32, STRIDE = 16, CAPACITY = 64, WALKS = 20000, ROUNDS = 15 };

/* push %rbx; call the next; pop %rbx; ret. The last calls *%rdi. */
static const uint8_t link_code[] = {0x53, 0xe8, STRIDE - 6, 0, 0, 0, 0x5b, 0xc3};
static const uint8_t last_code[] = {0x53, 0x0f, 0x1f, 0x00, 0xff, 0xd7, 0x5b, 0xc3};

static int plain(void **frames) { return bks_backtrace(frames, CAPACITY); }

static int guessing(void **frames) {
    uint8_t flags[CAPACITY];
    return bks_backtrace_guess(NULL, frames, flags, CAPACITY, NULL);
}

static double time_walks(int (*walk)(void **)) {
    void *frames[CAPACITY];
    double best = 1e9;
    for (int round = 0; round < ROUNDS && walk(frames) > DEPTH; round++) {
        struct timespec start, end;
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
        for (int i = 0; i < WALKS; i++)
            (void)walk(frames);
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
        double each =
            ((double)(end.tv_sec - start.tv_sec) * 1e9 + (double)(end.tv_nsec - start.tv_nsec)) /
            WALKS;
        best = each < best ? each : best;
    }
    return best;
}

static void measure(void) {
    double times[] = {time_walks(plain), time_walks(guessing)};
    for (int i = 0; i < 2; i++)
        if (times[i] < 1e9)
            printf(" %.0f ns |", times[i]);
        else
            printf(" stops |");
    puts("");
}

/* `about` is NULL for code that nobody describes. */
static void run(bks_jit *jit, const char *title, bks_description *about) {
    uint8_t *code = mmap(NULL, (size_t)DEPTH * STRIDE, PROT_READ | PROT_WRITE | PROT_EXEC,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    bks_function functions[DEPTH];
    if (code == MAP_FAILED)
        exit(1);
    for (uint32_t i = 0; i < DEPTH; i++) {
        memcpy(code + i * STRIDE, i + 1 < DEPTH ? link_code : last_code, sizeof link_code);
        functions[i] = (bks_function){"link", i * STRIDE, sizeof link_code, NULL};
    }
    if (about) {
        bks_region region;
        bks_description whole = *about;
        whole.size = sizeof whole;
        whole.functions = functions;
        whole.function_count = DEPTH;
        if (bks_jit_adopt(jit, code, (size_t)DEPTH * STRIDE, &region, NULL) != BKS_OK ||
            bks_jit_commit(jit, &region, &whole, 1, NULL) != BKS_OK)
            exit(1);
    }
    printf("| %s |", title);
    ((void (*)(void (*)(void)))code)(measure);
}

int main(void) {
    static const bks_frame_step steps[] = {{1, BKS_FRAME_PUSH, BKS_RBX, 0},
                                           {-2, BKS_FRAME_EPILOGUE, 0, 0},
                                           {-1, BKS_FRAME_POP, BKS_RBX, 0}};
    const bks_frame_options shape = {.size = sizeof shape, .steps = steps, .step_count = 3};
    bks_jit *jit;
    bks_frame *frame;
    if (bks_jit_create(NULL, &jit, NULL) != BKS_OK ||
        bks_frame_create(&shape, &frame, NULL) != BKS_OK)
        return 1;
    puts("| Described by | `bks_backtrace` | `bks_backtrace_guess` |\n|---|---|---|");
    run(jit, "frame steps", &(bks_description){.frame = frame});
    run(jit, "`BKS_REGION_DERIVE_FRAMES`", &(bks_description){.flags = BKS_REGION_DERIVE_FRAMES});
    run(jit, "nobody", NULL);
    bks_frame_destroy(frame);
    bks_jit_destroy(jit);
    return 0;
}
