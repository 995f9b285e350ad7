/* C++ exceptions for programs in C. */
#ifndef BKS_TESTS_SUPPORT_THROWER_H
#define BKS_TESTS_SUPPORT_THROWER_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

void throw_now(void *const *unused);
bool catches(void (*code)(void *const *), void *const *list);

#ifdef __cplusplus
}
#endif
#endif
