/* Hooks a patchpoint in code from one of LLVM's engines, and prints the stack from there. */
#include <backstair/patch.h>
#include <backstair/symbol.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "../../examples/stack_maps/host.h"

static const char ir[] =
    "declare void @llvm.experimental.patchpoint.void(i64, i32, ptr, i32, ...)\n"
    "define i64 @inner(i64 %a) noinline {\n"
    "  call anyregcc void (i64, i32, ptr, i32, ...)\n"
    "      @llvm.experimental.patchpoint.void(i64 7, i32 16, ptr null, i32 0,\n"
    "                                         i64 %a)\n"
    "  ret i64 %a\n"
    "}\n"
    "define i64 @outer(i64 %a) \"sign-return-address\"=\"all\" {\n"
    "  %r = call i64 @inner(i64 %a)\n"
    "  %s = mul i64 %r, 3\n"
    "  ret i64 %s\n"
    "}\n";

static void print_stack(void *context, const bks_site *site, bks_cursor *cursor) {
    (void)context;
    uint64_t value;
    check(bks_site_read(site, 0, cursor, &value), NULL);
    printf("site=%" PRIu64 " value=%" PRIu64 "\n", site->id, value);
    bks_symbolizer *symbolizer;
    check(bks_symbolizer_create(bks_target_self(), NULL, &symbolizer, NULL), NULL);
    bks_cursor walk = *cursor;
    bool is_past_main = false;
    do {
        const bks_symbol *symbol;
        check(bks_symbolizer_find(symbolizer, bks_cursor_pc(&walk) - 1, &symbol), NULL);
        const char *name = symbol->function ? symbol->function : "?";
        if (!is_past_main)
            puts(name);
        is_past_main |= strcmp(name, "main") == 0;
    } while (bks_cursor_step(&walk) == BKS_OK);
    puts(bks_stop_name(bks_cursor_stop(&walk, NULL, NULL)));
    bks_symbolizer_destroy(symbolizer);
}

int main(int argc, char **argv) {
    if (argc != 2 || !host_option(argv[1]))
        fail("usage: hooked --mcjit|--orc-rtdyld|--orc-jitlink");
    bks_jit *jit = host_compile(ir, NULL, (const host_import[]){{0}});
    int64_t (*outer)(int64_t) = (int64_t (*)(int64_t))host_find("outer");
    bks_error error;
    bks_patch *patch;
    check(bks_patch_open(bks_jit_find_site(jit, 7, NULL), BKS_AREA_PATCHPOINT, 16, &patch, &error),
          &error);
    check(bks_patch_hook(patch, print_stack, NULL, &error), &error);
    printf("result=%" PRId64 "\n", outer(1001));
    host_close();
    return 0;
}
