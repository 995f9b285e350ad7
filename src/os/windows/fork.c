#include "os/fork.h"

void bks_os_watch_fork(void (*handler)(bks_fork_phase phase)) { (void)handler; }
