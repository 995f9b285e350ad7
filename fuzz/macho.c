/* A Mach-O file: its commands, symbols, relocations, chained fixups and stack map.
 *
 * Covers: src/image/macho/?*.c src/roots/file_macho.c */
#include "image/macho/macho.h"

#include "containers/checks.h"

static void check_file(const bks_macho *macho) {
    const bks_span parts[] = {macho->commands, macho->symbols, macho->strings,
                              macho->chained_fixups};
    for (size_t i = 0; i < BKS_COUNT(parts); i++)
        check_within(parts[i], macho->file);
    FUZZ_CHECK(macho->arch == BKS_ARCH_X86_64 || macho->arch == BKS_ARCH_AARCH64);
    bks_macho_symbol symbol;
    for (size_t i = 0; bks_macho_symbol_at(macho, i, &symbol); i++)
        check_within((bks_span){(const uint8_t *)symbol.name, strlen(symbol.name)}, macho->strings);
}

void fuzz_one(bks_span input) {
    bks_span file = sandbox_enter(input);
    bks_macho macho;
    bks_error error = {0};
    if (check_outcome(bks_macho_parse(file, &macho, &error), &error)) {
        FUZZ_CHECK(bks_is_macho(file));
        check_file(&macho);
    }
    check_stack_map_of_input();
    sandbox_leave();
}
