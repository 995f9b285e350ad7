#include "os/lock.h"

#include "os/windows/win32.h"

static SRWLOCK writers = SRWLOCK_INIT;

void bks_os_lock_writers(void) { AcquireSRWLockExclusive(&writers); }
void bks_os_unlock_writers(void) { ReleaseSRWLockExclusive(&writers); }

uint64_t bks_os_thread_key(void) { return GetCurrentThreadId(); }
