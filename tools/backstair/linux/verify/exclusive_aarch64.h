/* Running a thread from a load-exclusive to the end of its sequence without a stop. */
#ifndef BACKSTAIR_VERIFY_EXCLUSIVE_AARCH64_H
#define BACKSTAIR_VERIFY_EXCLUSIVE_AARCH64_H

#include "machine.h"

bool exclusive_is_load(uint32_t instruction);

/* See machine_traits. */
fence_result exclusive_raise_fence(pid_t thread, uint64_t pc);
void exclusive_lower_fence(pid_t thread);

#endif
