/* Version 1 of the unwind info does not say where epilogs are. They are known by their code:
 *
 *     [add $n, %rsp | lea n(frame register), %rsp]   pop ...   ret | jmp
 *
 * Signal-safe if the memory is. */
#ifndef BKS_FORMAT_WIN64_EPILOG_H
#define BKS_FORMAT_WIN64_EPILOG_H

#include "format/win64/info.h"

enum { BKS_WIN64_MAX_POPS = 16 };

/* What is left to do of an epilog. */
typedef struct bks_win64_epilog {
    uint8_t source; /* the pops begin at this slot's register plus `offset` */
    int32_t offset;
    uint8_t pop_count;
    uint8_t pops[BKS_WIN64_MAX_POPS]; /* slots */
} bks_win64_epilog;

/* Whether `code` begins with pops and then a plain return, which every unwinder takes for the end
 * of an epilog. */
bool bks_win64_pops_and_returns(bks_span code, size_t *pop_count);

/* Reads the code at `pc`, which `info` covers, and stays below `limit`. Gives BKS_END if
 * it is not in an epilog. */
bks_status bks_win64_find_epilog(const bks_win64_tables *tables, const bks_win64_info *info,
                                 uint64_t pc, uint64_t limit, bks_win64_epilog *epilog,
                                 bks_fault *fault);

#endif
