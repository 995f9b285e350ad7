#include "os/lock.h"

#include <pthread.h>

static pthread_mutex_t writers = PTHREAD_MUTEX_INITIALIZER;

void bks_os_lock_writers(void) { pthread_mutex_lock(&writers); }
void bks_os_unlock_writers(void) { pthread_mutex_unlock(&writers); }
