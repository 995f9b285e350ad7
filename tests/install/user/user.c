/* A user's program, in C and in C++. It JITs a function with a frame, prints the names on the stack
 * from inside it, and waits for the end of its input so that it can be read from outside. */
#include <backstair/backtrace.h>
#include <backstair/frame.h>
#include <backstair/symbol.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef WITH_ADAPTERS
#include <backstair/kernel.h>
#include <backstair/libdw.h>
#endif
#ifdef __linux__
#include <sys/prctl.h>
#include <unistd.h>
#endif

enum { MOST_FRAMES = 32 };

static bks_error error;

static void check(bks_status status) {
    if (status != BKS_OK) {
        fprintf(stderr, "%s\n", error.message);
        exit(1);
    }
}

#ifdef WITH_ADAPTERS
/* The kernel adapter has a function of this name, which must stay its own. */
int kernel_create(void) { return 0; }
#endif

static bks_symbolizer *create_symbolizer(void) {
    static bks_symbolizer_options options;
    options.size = sizeof options;
#ifdef WITH_ADAPTERS
    options.provider = bks_libdw_provider();
    bks_target *kernel;
    if (bks_target_open_kernel("absent", NULL, &kernel, &error) != BKS_ERROR_NOT_FOUND)
        exit(1);
#endif
    bks_symbolizer *symbolizer;
    check(bks_symbolizer_create(bks_target_self(), &options, &symbolizer, &error));
    return symbolizer;
}

BKS_BEGIN_DECLS
void report(void) {
    void *frames[MOST_FRAMES];
    bks_stop stop;
    int count = bks_backtrace_from(NULL, frames, MOST_FRAMES, &stop);
    bks_symbolizer *symbolizer = create_symbolizer();
    for (int i = 0; i < count; i++) {
        const bks_symbol *symbol;
        check(bks_symbolizer_find(symbolizer, (uintptr_t)frames[i] - 1, &symbol));
        printf("%s %s\n", symbol->function ? symbol->function : "?", symbol->line ? "line" : "");
    }
    printf("ready %s %s\n", bks_stop_name(stop), bks_version());
    fflush(stdout);
    (void)getchar();
}
BKS_END_DECLS

static void *compile(bks_jit *jit) {
    /* push %rbx; sub $32, %rsp; movabs $report, %rax; call *%rax; add $32, %rsp; pop %rbx; ret */
    static const char code[] =
        "\x53\x48\x83\xec\x20\x48\xb8........\xff\xd0\x48\x83\xc4\x20\x5b\xc3";
    static const bks_frame_step steps[] = {{1, BKS_FRAME_PUSH, BKS_RBX, 0},
                                           {5, BKS_FRAME_ALLOCATE, 0, 32},
                                           {-6, BKS_FRAME_EPILOGUE, 0, 0},
                                           {-2, BKS_FRAME_FREE, 0, 32},
                                           {-1, BKS_FRAME_POP, BKS_RBX, 0}};
    static bks_frame_options options;
    options.size = sizeof options;
    options.steps = steps;
    options.step_count = sizeof steps / sizeof *steps;
    bks_frame *frame;
    check(bks_frame_create(&options, &frame, &error));

    static bks_layout layout;
    layout.code_size = sizeof code - 1;
    bks_region region;
    check(bks_jit_reserve(jit, &layout, &region, &error));
    const uintptr_t callee = (uintptr_t)report;
    memcpy(region.code.write, code, layout.code_size);
    memcpy((char *)region.code.write + strcspn(code, "."), &callee, sizeof callee);

    static bks_description description;
    description.size = sizeof description;
    description.name = "generated";
    description.frame = frame;
    check(bks_jit_commit(jit, &region, &description, 1, &error));
    return region.code.address;
}

int main(void) {
    static bks_jit_options options;
    options.size = sizeof options;
#ifdef __linux__
    (void)prctl(PR_SET_PTRACER, getppid());
    options.publish = BKS_PUBLISH_GDB; /* needs a library that is loaded at run time */
#endif
    bks_jit *jit;
    check(bks_jit_create(&options, &jit, &error));
    ((void (*)(void))compile(jit))();
    return 0;
}
