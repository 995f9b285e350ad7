/* Prints the effect of each AArch64 instruction in a raw file, for objdump to judge. */
#include "arch/effect.h"
#include "os/file.h"

static const char *kind_of(const bks_effect *e) {
    static const char *const names[BKS_EFFECT_TRAP + 1] = {
        [BKS_EFFECT_SET] = "set",          [BKS_EFFECT_INSERT] = "sum",
        [BKS_EFFECT_ADD] = "sum",          [BKS_EFFECT_SUBTRACT] = "sum",
        [BKS_EFFECT_STORE] = "store",      [BKS_EFFECT_LOAD] = "load",
        [BKS_EFFECT_CALL] = "call",        [BKS_EFFECT_JUMP] = "jump",
        [BKS_EFFECT_BRANCH] = "branch",    [BKS_EFFECT_INDIRECT_CALL] = "blr",
        [BKS_EFFECT_INDIRECT_JUMP] = "br", [BKS_EFFECT_RETURN] = "ret"};
    return names[e->kind] ? names[e->kind] : "other";
}

int main(int argc, char **argv) {
    bks_span file;
    if (argc < 2 || bks_os_map_file(argv[1], &file, NULL) != BKS_OK)
        return 1;
    for (size_t at = 0; at + 4 <= file.size; at += 4) {
        bks_effect e;
        if (bks_aarch64_classify((bks_span){file.data + at, 4}, &e))
            printf("%s %d %d %d %d %d %lld %llu\n", kind_of(&e), e.reg, e.second, e.base, e.moved,
                   e.step, (long long)e.offset, (unsigned long long)e.written);
        else
            puts("invalid 255 255 255 255 0 0 0");
    }
    return 0;
}
