#ifndef BKS_OS_ENVIRONMENT_H
#define BKS_OS_ENVIRONMENT_H

#include <stdlib.h>

/* A variable's value, or NULL. A set-user-ID program does not obey its caller's environment. */
static inline const char *bks_os_environment(const char *name) {
#ifdef __linux__
    return secure_getenv(name);
#else
    return getenv(name);
#endif
}

#endif
