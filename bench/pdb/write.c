/* bench-pdb OBJECT FOLDER: does a linker's whole job once, from reading the object to closing the
 * DLL and PDB, and prints the microseconds that it took. */
#include <time.h>

#include "pdb/offline.h"

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    double start = microseconds();
    object input;
    offline image;
    object_read(&input, argv[1]);
    offline_reserve(&image, &input.layout);
    object_link(&input, &image.region);
    offline_describe(&image, &input.description);
    offline_write(&image, argv[2]);
    printf("%.0f\n", microseconds() - start);
    offline_deinit(&image);
    object_deinit(&input);
    return 0;
}
