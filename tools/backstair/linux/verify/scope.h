/* The code that --only names. While no thread is in it, it is made non-executable and the program
 * runs at full speed; the fault on entry is what hands a thread back to the checker. */
#ifndef BACKSTAIR_VERIFY_SCOPE_H
#define BACKSTAIR_VERIFY_SCOPE_H

#include <sys/types.h>

#include "base/array.h"

typedef struct scope_range {
    uint64_t start, end;
    int protection; /* as the program set it */
} scope_range;

typedef struct scope {
    const char *only;  /* "jit", a module's name, or NULL for all code */
    bks_writer ranges; /* scope_range, in no order */
    uint64_t syscall;  /* a system call instruction outside the ranges, or 0 */
    bool is_closed;
    bool was_found;
} scope;

bool scope_holds(const scope *self, uint64_t address);

/* The program has unmapped these addresses, or changed their protection. Returns whether any of
 * them were in scope. */
bool scope_forget(scope *self, uint64_t start, uint64_t size);

/* The program has moved the mapping at `from`, and left `vacated` bytes there unmapped. Returns
 * whether it is in scope. */
bool scope_move(scope *self, uint64_t from, uint64_t vacated, uint64_t to, uint64_t size);

/* Adds the executable mappings that belong. Returns whether there were new ones. */
bool scope_scan(scope *self, pid_t thread);

/* Has a stopped thread call mprotect() on each range, and leaves it as it was. Returns false if it
 * cannot. */
bool scope_protect(const scope *self, pid_t thread, bool executable);

#endif
