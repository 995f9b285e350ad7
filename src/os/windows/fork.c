#include "os/fork.h"

void bks_os_watch_fork(void (*handler)(bks_fork_phase phase)) { (void)handler; }

bool bks_os_unshare(bks_pages *pages, bks_fork_phase phase, const bks_shared_range *ranges,
                    size_t count) {
    (void)pages, (void)phase, (void)ranges, (void)count;
    return false;
}
