/* The libdw adapter: an ELF file, a JIT's object or a PE image with DWARF, and after it the debug
 * files that it names. elfutils itself is not instrumented.
 *
 * Covers: adapters/libdw/[dilpx]*.c */
#include <backstair/libdw.h>

#include "containers/checks.h"
#include "image/elf/elf.h"
#include "support/one_module.h"

/* Where the seeds have their code. */
enum { CODE = 0x1000, CODE_SIZE = 0x180, STRIDE = 11 };

static bks_module describe(bks_span file) {
    enum { PE_BASE = 0x10000 };
    bks_module module = {.end = UINT32_MAX, .name = SANDBOX_INPUT, .path = SANDBOX_INPUT};
    bks_elf elf;
    if (bks_elf_parse(file, &elf, NULL) != BKS_OK) {
        module.base = PE_BASE;
        module.flags = BKS_MODULE_WIN64;
    } else if (elf.header.type == BKS_ET_REL) {
        module.path = NULL;
        module.flags = BKS_MODULE_JIT;
        module.sections[BKS_SECTION_OBJECT] = (bks_section){0, file.size, file.data};
    }
    return module;
}

void fuzz_one(bks_span input) {
    const bks_symbolizer_options options = {.size = sizeof options,
                                            .sysroot = SANDBOX_FOLDER,
                                            .search = (const char *[]){SANDBOX_FOLDER},
                                            .search_count = 1,
                                            .provider = bks_libdw_provider()};
    bks_module module = describe(sandbox_enter(input));
    bks_target *target;
    bks_symbolizer *symbolizer;
    FUZZ_CHECK(bks_target_create(&one_module, &module, &target, NULL) == BKS_OK);
    FUZZ_CHECK(bks_symbolizer_create(target, &options, &symbolizer, NULL) == BKS_OK);
    for (uint64_t at = CODE; at < CODE + CODE_SIZE; at += STRIDE)
        (void)check_symbol(symbolizer, module.base + at);
    bks_symbolizer_destroy(symbolizer);
    bks_target_destroy(target);
    sandbox_leave();
}
