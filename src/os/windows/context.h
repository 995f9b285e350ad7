/* The registers of a Windows thread. */
#ifndef BKS_OS_WINDOWS_CONTEXT_H
#define BKS_OS_WINDOWS_CONTEXT_H

#include <backstair/target.h>

/* Copies the general registers that a CONTEXT holds. Signal-safe. */
void bks_windows_context_registers(const void *context, bks_registers *registers);

#endif
