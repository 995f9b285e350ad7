/* Operations on one traced thread, which must be stopped. */
#ifndef BACKSTAIR_VERIFY_TRACEE_H
#define BACKSTAIR_VERIFY_TRACEE_H

#include <stdio.h>

#include "machine.h"

/* Starts a program, traced from before its exec(). Returns -1 after printing why. */
pid_t tracee_launch(char **arguments);

bool tracee_registers(pid_t thread, bks_registers *registers);
bool tracee_transfer(pid_t thread, bool set, struct user_regs_struct *registers);

/* Returns how many bytes it could read. */
size_t tracee_read(pid_t thread, uint64_t address, void *buffer, size_t size);
bool tracee_write(pid_t thread, uint64_t address, const void *buffer, size_t size);

/* A file in the thread's /proc folder, or NULL. */
FILE *tracee_open(pid_t thread, const char *name);

bool tracee_handles(pid_t thread, int signal);

/* For a new process at its first stop: whether it shares its parent's memory. */
bool tracee_shares_memory(pid_t child);

#endif
