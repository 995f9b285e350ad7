/* An inline cache that patches itself. The call in `area` first leads to a lookup, which aims it at
 * a stub for the shape that it saw. The stub checks the class, and goes back to the lookup if that
 * has changed. Retargeting is safe even while other threads run through the call. */
#include <backstair/patch.h>
#include <inttypes.h>
#include <stdio.h>

#include "host.h"

enum { SITE_ID = 7, SITE_SIZE = 16 };

static const char ir[] =
    "declare i64 @llvm.experimental.patchpoint.i64(i64, i32, ptr, i32, ...)\n"
    "define i64 @area(ptr %shape) {\n"
    "  %r = call i64 (i64, i32, ptr, i32, ...)\n"
    "      @llvm.experimental.patchpoint.i64(i64 7, i32 16, ptr null, i32 1, ptr %shape)\n"
    "  ret i64 %r\n"
    "}\n";

typedef struct shape {
    enum { SQUARE, TRIANGLE } class;
    int64_t side;
} shape;

static bks_patch *cache;
static int misses;

static int64_t look_up(const shape *s);

static int64_t square_stub(const shape *s) {
    return s->class == SQUARE ? s->side * s->side : look_up(s);
}

static int64_t triangle_stub(const shape *s) {
    return s->class == TRIANGLE ? s->side * s->side / 2 : look_up(s);
}

static int64_t look_up(const shape *s) {
    int64_t (*stub)(const shape *) = s->class == SQUARE ? square_stub : triangle_stub;
    bks_error error;
    check(bks_patch_retarget(cache, (void *)(uintptr_t)stub, &error), &error);
    misses++;
    return stub(s);
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        if (!host_option(argv[i]))
            fail("usage: example-inline-cache [--mcjit|--orc-rtdyld|--orc-jitlink] [-O0|-O2]");
    bks_jit *jit = host_compile(ir, NULL, (const host_import[]){{0}});
    int64_t (*area)(const shape *) = (int64_t (*)(const shape *))host_find("area");

    bks_error error;
    const bks_site *site = bks_jit_find_site(jit, SITE_ID, NULL);
    check(bks_patch_open(site, BKS_AREA_PATCHPOINT, SITE_SIZE, &cache, &error), &error);
    check(bks_patch_call(cache, (void *)(uintptr_t)look_up, &error), &error);

    int64_t total = 0;
    for (int64_t i = 0; i < 3000; i++)
        total += area(&(shape){i / 1000 == 1 ? TRIANGLE : SQUARE, i});
    printf("total %" PRId64 " after 3000 calls and %d misses\n", total, misses);
    host_close();
    return 0;
}
