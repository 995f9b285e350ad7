/* Native code that JIT programs call, to look at the stack from inside. */
#include <backstair/libdw.h>
#include <backstair/symbol.h>
#include <backstair/unwind.h>
#include <execinfo.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

static const char *truth(bool value) { return value ? "true" : "false"; }

static void print_frame(bks_symbolizer *symbolizer, const bks_cursor *cursor) {
    const bks_symbol *symbol;
    if (bks_symbolizer_find(symbolizer, bks_cursor_pc(cursor) - 1, &symbol) != BKS_OK)
        abort();
    for (; symbol; symbol = symbol->outer)
        printf("{\"pc\": \"0x%" PRIx64 "\", \"function\": \"%s\", \"file\": \"%s\", \"line\": %u, "
               "\"module\": \"%s\", \"jit\": %s, \"inlined\": %s, \"guessed\": %s}\n",
               bks_cursor_pc(cursor), symbol->function ? symbol->function : "",
               symbol->file ? symbol->file : "", symbol->line, symbol->module ? symbol->module : "",
               truth(symbol->jit), truth(symbol->outer), truth(bks_cursor_guessed(cursor)));
}

/* Prints each frame as a line of JSON, then "ready" and why the walk stopped, and waits. */
void probe_stop(void) {
    static int calls;
    if (calls++) /* a sanitizer's qsort() compares more than once */
        return;
    const bks_symbolizer_options options = {.size = sizeof options,
                                            .provider = bks_libdw_provider()};
    bks_symbolizer *symbolizer;
    if (bks_symbolizer_create(bks_target_self(), &options, &symbolizer, NULL) != BKS_OK)
        abort();
    bks_cursor cursor;
    bks_cursor_init_here(&cursor, BKS_WALK_GUESS);
    while (bks_cursor_step(&cursor) == BKS_OK)
        print_frame(symbolizer, &cursor);
    bks_symbolizer_destroy(symbolizer);
    (void)prctl(PR_SET_PTRACER, getppid());
    printf("ready %s\n", bks_stop_name(bks_cursor_stop(&cursor, NULL, NULL)));
    (void)fflush(stdout);
    (void)getchar();
    (void)fflush(stdout); /* so that the call above is no tail call */
}

/* Prints two lines: the callers that glibc finds, and those that we do. */
void probe_compare_with_glibc(void) {
    int (*const walkers[])(void **, int) = {backtrace, bks_backtrace};
    for (size_t i = 0; i < 2; i++) {
        void *frames[64];
        int count = walkers[i](frames, 64);
        /* A sanitizer's wrapper adds a frame of its own. */
        int first = 0;
        while (first < count && frames[first] != __builtin_return_address(0))
            first++;
        for (int n = first; n < count; n++)
            printf("%p ", frames[n]);
        putchar('\n');
    }
}
