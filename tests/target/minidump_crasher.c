/* Crashes in JIT code: crasher dll|dual small|ranges|full FOLDER OBJECT DUMP
 *
 * The stack is main, enter, outer, inner, reenter, outer, inner, and last a leaf that reads
 * address 8. */
#include "../../examples/crash_reporter/reporter.h"
#include "dll/host.h"

#include <dbghelp.h>

static outer_function *outer;
static callback *leaf;

static BKS_NOINLINE int reenter(int value) { return outer(value, leaf) + 1; /* reenter */ }
static BKS_NOINLINE int enter(int value) { return outer(value, reenter) + 1; /* enter */ }

static callback *commit_leaf(bks_jit *jit) {
    static const uint8_t code[] = {0x31, 0xc0, 0x8b,
                                   0x40, 8,    0xc3}; /* xor; mov 8(%rax), %eax; ret */
    static const bks_line lines[] = {{0, "leaf.toy", 1, 0}, {2, "leaf.toy", 2, 0}};
    bks_region region;
    CHECK_OK(bks_jit_reserve(jit, &(bks_layout){.code_size = sizeof code}, &region, &error));
    memcpy(region.code.write, code, sizeof code);
    const bks_description description = {
        .size = sizeof description, .name = "leaf", .lines = lines, .line_count = 2};
    CHECK_OK(bks_jit_commit(jit, &region, &description, 1, &error));
    return region.code.address;
}

int main(int argc, char **argv) {
    if (argc != 6)
        return 2;
    bks_jit *jit = create_jit(strcmp(argv[1], "dll") ? BKS_BACKING_DUAL : BKS_BACKING_DLL, argv[3]);
    bks_region region;
    outer = commit_object(jit, argv[4], "outer", &region);
    leaf = commit_leaf(jit);
    CHECK(reporter_install(argv[5], strcmp(argv[2], "full") ? 0 : MiniDumpWithFullMemory,
                           !strcmp(argv[2], "ranges")));
    printf("%d\n", enter(argc)); /* main */
    return 0;
}
