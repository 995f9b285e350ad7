/* own_names STEP...: runs "load PATH", "unload", "move FROM TO", "remove PATH", "enter FOLDER",
 * "patch" and "name". The last calls back through the library, and says what each reader makes of
 * the library's two frames and of our own. The symbolizer reads bks_target_self(), or after "layer"
 * a target that lies on it, or after "outside" this process as if it were another. */
#define UNW_LOCAL_ONLY
#include <backstair/backtrace.h>
#include <backstair/crash.h>
#include <backstair/libdw.h>
#include <backstair/open.h>
#include <dlfcn.h>
#include <libunwind.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { DEPTH = 4 };

static bks_target *target;
static bks_symbolizer *symbolizer;

static void name_frames(void) {
    void *frames[DEPTH];
    bks_backtrace(frames, DEPTH);
    if (bks_target_refresh(target, NULL) != BKS_OK)
        exit(1);
    if (target != bks_target_self())
        bks_symbolizer_retarget(symbolizer, target);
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
            bks_target_find_module(target, address, &module) != BKS_OK)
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
    const bks_accessors layer = {.size = sizeof layer, .base = bks_target_self()};
    const bks_open_options running = {.size = sizeof running, .flags = BKS_OPEN_NO_STOP};
    target = bks_target_self();
    int failed = bks_symbolizer_create(target, &options, &symbolizer, NULL) != BKS_OK;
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
        } else if (!strcmp(word[i], "layer")) {
            failed = bks_target_create(&layer, NULL, &target, NULL) != BKS_OK;
        } else if (!strcmp(word[i], "outside")) {
            failed = bks_target_open_process((uint64_t)getpid(), &running, &target, NULL) != BKS_OK;
        } else if (!strcmp(word[i], "patch")) {
            failed = patch(library);
        } else {
            ((void (*)(void (*)(void)))dlsym(library, "outer"))(name_frames);
        }
    }
    for (size_t i = 0; bks_symbolizer_warning(symbolizer, i); i++)
        fprintf(stderr, "warning: %s\n", bks_symbolizer_warning(symbolizer, i));
    bks_symbolizer_destroy(symbolizer);
    bks_target_destroy(target);
    return failed != 0;
}
