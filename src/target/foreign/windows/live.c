/* Windows reads Linux's cores, but has no Linux process to look at. */
#include "target/foreign/parts.h"

uint64_t bks_live_own_pid(const char *proc) {
    (void)proc;
    return 0;
}

const char *bks_live_disowns(const char *proc, const char *path) {
    (void)proc, (void)path;
    return "this host has no /proc";
}
