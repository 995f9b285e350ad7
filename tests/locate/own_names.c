/* own_names STEP...: runs "load PATH", "unload", "move FROM TO", "remove PATH", "enter FOLDER",
 * "patch" and "name". The last calls back through the library, and says what each reader makes of
 * the library's two frames and of our own. */
#define UNW_LOCAL_ONLY
#include <backstair/backtrace.h>
#include <backstair/crash.h>
#include <backstair/libdw.h>
#include <dlfcn.h>
#include <libunwind.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { DEPTH = 4 };

static bks_symbolizer *symbolizer;

static void name_frames(void) {
    void *frames[DEPTH];
    bks_backtrace(frames, DEPTH);
    unw_context_t context;
    unw_cursor_t cursor;
    unw_getcontext(&context);
    unw_init_local(&cursor, &context);
    for (int i = 1; i < DEPTH; i++) {
        uint64_t address = (uintptr_t)frames[i] - 1;
        const bks_symbol *symbol;
        bks_module module;
        char nearest[64] = "";
        unw_step(&cursor);
        unw_get_proc_name(&cursor, nearest, sizeof nearest, NULL);
        if (bks_symbolizer_find(symbolizer, address, &symbol) != BKS_OK ||
            bks_target_find_module(bks_target_self(), address, &module) != BKS_OK)
            exit(1);
        char *path = module.path ? realpath(module.path, NULL) : NULL;
        printf("%s\t%d\t%s\t%s\n", symbol->function ? symbol->function : "??", symbol->line != 0,
               nearest, path ? path : "");
        free(path);
    }
    bks_crash_print_stack(NULL, NULL);
    __asm__ volatile("");
}

/* As a debugger's breakpoint does, in a function that is never called. */
static int patch(void *library) {
    char *code = dlsym(library, "unused"), *page = code - (uintptr_t)code % (size_t)getpagesize();
    if (mprotect(page, 1, PROT_READ | PROT_WRITE | PROT_EXEC))
        return -1;
    *code ^= 1;
    return 0;
}

int main(int count, char **word) {
    const bks_symbolizer_options options = {.size = sizeof options,
                                            .provider = bks_libdw_provider()};
    void *library = NULL;
    int failed = bks_symbolizer_create(bks_target_self(), &options, &symbolizer, NULL) != BKS_OK;
    for (int i = 1; i < count && !failed; i++) {
        if (!strcmp(word[i], "load")) {
            library = dlopen(word[++i], RTLD_NOW);
            failed = !library;
        } else if (!strcmp(word[i], "unload")) {
            failed = !library || dlclose(library);
        } else if (!strcmp(word[i], "move")) {
            failed = rename(word[i + 1], word[i + 2]);
            i += 2;
        } else if (!strcmp(word[i], "remove")) {
            failed = unlink(word[++i]);
        } else if (!strcmp(word[i], "enter")) {
            failed = chdir(word[++i]);
        } else if (!strcmp(word[i], "patch")) {
            failed = patch(library);
        } else {
            ((void (*)(void (*)(void)))dlsym(library, "outer"))(name_frames);
        }
    }
    for (size_t i = 0; bks_symbolizer_warning(symbolizer, i); i++)
        fprintf(stderr, "warning: %s\n", bks_symbolizer_warning(symbolizer, i));
    bks_symbolizer_destroy(symbolizer);
    return failed != 0;
}
