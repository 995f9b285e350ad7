/* bench-pdb OBJECT FOLDER REPEATS
 *
 * Does a linker's whole job, from reading the object to closing the DLL and PDB. It then writes the
 * two files REPEATS more times, as a running JIT would, and prints the best time in microseconds.
 */
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "dll/offline.h"

static uint64_t microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

int main(int argc, char **argv) {
    if (argc != 4)
        return 2;
    bks_link input = {0};
    offline image;
    offline_link(&image, argv[1], &input);
    if (chdir(argv[2]))
        return 1;
    offline_describe(&image, &input.part.description);
    offline_write(&image, ".");
    uint64_t best = UINT64_MAX;
    for (long left = strtol(argv[3], NULL, 10); left > 0; left--) {
        if (unlink("jit.dll") || unlink("jit.pdb"))
            return 1;
        uint64_t start = microseconds();
        offline_write(&image, ".");
        best = bks_min(best, microseconds() - start);
    }
    printf("%" PRIu64 "\n", best);
    offline_deinit(&image);
    bks_link_deinit(&input);
    return 0;
}
