/* object_linker FILE [SYMBOL]...
 *
 * Loads a COFF object with bks_object_load(). It prints each import and diagnostic, then the error
 * or what the object's `outer` returns, and then the name of the function that each SYMBOL is. */
#include <backstair/backtrace.h>
#include <backstair/object.h>
#include <backstair/symbol.h>

#include "base/arithmetic.h"
#include "os/file.h"
#include "support/relay.h"
#include "llvm/wine/trail.h"

#define WINDOWS __attribute__((ms_abi))

static WINDOWS int twice(int value) { return 2 * value; }
static WINDOWS int inner(const trail *t) { return t->count - 1; }
static int imported = 1234;

static WINDOWS int depth(void) {
    void *frames[64];
    return bks_backtrace(frames, BKS_COUNT(frames));
}

/* It must keep every register. */
void probe_stack(void);
__asm__(".pushsection .text\nprobe_stack: ret\n.popsection");

static uint64_t find_symbol(void *context, const char *name) {
    const struct {
        const char *name;
        const void *address;
    } known[] = {{"twice", twice},        {"inner", inner},          {"depth", depth},
                 {"imported", &imported}, {"__chkstk", probe_stack}, {"far", bks_pointer(8)}};
    (void)context;
    printf("import %s\n", name);
    for (size_t i = 0; i < BKS_COUNT(known); i++)
        if (!strcmp(known[i].name, name))
            return bks_address(known[i].address);
    return 0;
}

static void print_diagnostic(void *context, const char *message) {
    (void)context;
    printf("diagnostic %s\n", message);
}

static void print_symbols(const bks_object *object, char **names) {
    bks_symbolizer *symbolizer;
    MUST(bks_symbolizer_create(bks_target_self(), NULL, &symbolizer, &error));
    for (; *names; names++) {
        const bks_symbol *symbol;
        uint64_t address = bks_object_find_symbol(object, *names);
        if (!address)
            puts("none");
        else if (bks_symbolizer_find(symbolizer, address, &symbol) == BKS_OK && symbol->function)
            puts(symbol->function);
        else
            printf("%d\n", *(const int *)bks_pointer(address));
    }
    bks_symbolizer_destroy(symbolizer);
}

static bks_status refuse_region(void *context, const bks_module *region) {
    (void)context, (void)region;
    return BKS_ERROR_ARGUMENT;
}

int main(int argc, char **argv) {
    bks_span bytes;
    bks_jit *jit;
    if (argc < 2)
        return 2;
    MUST(bks_os_map_file(argv[1], &bytes, &error));
    const bks_jit_options hearing = {.size = sizeof hearing, .diagnostic = print_diagnostic};
    MUST(bks_jit_create(&hearing, &jit, &error));
    const bks_object_options options = {.size = sizeof options,
                                        .data = bytes.data,
                                        .data_size = bytes.size,
                                        .find_symbol = find_symbol,
                                        .image_base = getenv("IMAGE_BASE") ? 1 : 0};
    bks_object *object = NULL;
    bks_error failure;
    if (bks_object_load(jit, &options, &object, &failure) == BKS_OK) {
        WINDOWS int (*outer)(trail *) = bks_pointer(bks_object_find_symbol(object, "outer"));
        if (outer)
            printf("returned %d\n", outer(&(trail){0}));
        print_symbols(object, argv + 2);
    } else {
        printf("%s: %s\n", bks_status_name(failure.status), failure.message);
    }
    bks_object_destroy(object);
    MUST(bks_target_each_region(bks_target_self(), refuse_region, NULL, &error));
    bks_jit_destroy(jit);
    return 0;
}
