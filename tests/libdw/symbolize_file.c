/* symbolize_file FILE BASE: prints the frames at each address on stdin, for a file loaded at BASE,
 * or with BASE "object" for a relocatable object whose sections have their addresses. With a third
 * argument, a line ends with the start of the function. */
#include <backstair/libdw.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/one_module.h"

static bks_section read_object(const char *path) {
    static char bytes[1 << 20];
    FILE *file = fopen(path, "rb");
    size_t size = file ? fread(bytes, 1, sizeof bytes, file) : 0;
    if (file)
        fclose(file);
    return (bks_section){0, size, bytes};
}

int main(int count, char **arguments) {
    if (count < 3)
        return 2;
    bks_module module = {.end = UINT64_MAX, .name = arguments[1]};
    if (strcmp(arguments[2], "object") == 0) {
        module.sections[BKS_SECTION_OBJECT] = read_object(arguments[1]);
    } else {
        module.path = arguments[1];
        module.base = strtoull(arguments[2], NULL, 0);
    }
    bks_symbolizer_options options = {.size = sizeof options, .provider = bks_libdw_provider()};
    bks_target *target;
    bks_symbolizer *symbolizer;
    if (bks_target_create(&one_module, &module, &target, NULL) != BKS_OK ||
        bks_symbolizer_create(target, &options, &symbolizer, NULL) != BKS_OK)
        return 1;
    for (char line[64]; fgets(line, sizeof line, stdin); putchar('\n')) {
        const bks_symbol *symbol;
        if (bks_symbolizer_find(symbolizer, strtoull(line, NULL, 0), &symbol) != BKS_OK)
            return 1;
        for (; symbol; symbol = symbol->outer) {
            printf("%s\t%" PRIu32 "\t", symbol->function ? symbol->function : "", symbol->line);
            if (count > 3 && !symbol->outer)
                printf("%" PRIu64, symbol->start);
        }
    }
    for (size_t i = 0; bks_symbolizer_warning(symbolizer, i); i++)
        fprintf(stderr, "%s\n", bks_symbolizer_warning(symbolizer, i));
    bks_symbolizer_destroy(symbolizer);
    bks_target_destroy(target);
    return 0;
}
