/* read_dump FILE ADDRESS LENGTH: prints those bytes of a core or minidump, from a single read. */
#include <backstair/open.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments) {
    char bytes[64];
    size_t length = count == 4 ? strtoul(arguments[3], NULL, 0) : 0;
    bks_target *target;
    if (!length || length > sizeof bytes ||
        (bks_target_open_core(arguments[1], NULL, &target, NULL) != BKS_OK &&
         bks_target_open_minidump(arguments[1], NULL, &target, NULL) != BKS_OK))
        return 2;
    bks_status status = bks_target_read(target, strtoull(arguments[2], NULL, 0), bytes, length);
    bks_target_destroy(target);
    return status != BKS_OK || fwrite(bytes, 1, length, stdout) != length;
}
