/* mutate FILE ROUNDS: reads damaged copies of a file, and prints how many were accepted. */
#include <stdio.h>
#include <stdlib.h>

#include "os/file.h"
#include "roots/file.h"
#include "support/random.h"

int main(int count, char **arguments) {
    bks_span file;
    if (count != 3 || bks_os_map_file(arguments[1], &file, NULL) != BKS_OK)
        return 2;
    uint64_t seed = 1;
    int accepted = 0;
    volatile size_t letters = 0;
    for (long round = strtol(arguments[2], NULL, 10); round > 0; round--) {
        size_t size = round % 8 ? file.size : 1 + random_below(&seed, file.size);
        uint8_t *copy = malloc(size);
        if (!copy)
            return 2;
        memcpy(copy, file.data, size);
        for (int i = 0; i < 6; i++)
            copy[random_below(&seed, size)] = (uint8_t)random_next(&seed);
        bks_file_map found = {.arch = BKS_ARCH_X86_64};
        bks_error error;
        if (bks_file_map_read((bks_span){copy, size}, &found, &error) == BKS_OK) {
            accepted++;
            for (size_t i = 0; i < found.section->function_count; i++)
                if (found.section->functions[i].view.name)
                    letters += strlen(found.section->functions[i].view.name);
        }
        bks_file_map_deinit(&found);
        free(copy);
    }
    printf("%d\n", accepted);
    return 0;
}
