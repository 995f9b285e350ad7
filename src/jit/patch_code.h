/* The instructions that we write on this host. Each host CPU has a patch_code_<cpu>.c. */
#ifndef BKS_JIT_PATCH_CODE_H
#define BKS_JIT_PATCH_CODE_H

#include "os/self.h"

enum { BKS_VENEER_SIZE = 8, BKS_TRAMPOLINE_SIZE = 16 };

void bks_write_nops(uint8_t *code, size_t size);

/* Encodes a call or jump that will lie at `from`. */
void bks_write_branch(uint8_t *code, bool is_call, uint64_t from, uint64_t to);

/* Each encodes a jump through the word at `slot`, and will lie at `from`. A veneer's slot follows
 * it within 1 MiB, and a trampoline's is within 2 GiB. */
void bks_write_veneer(uint8_t code[BKS_VENEER_SIZE], uint64_t from, uint64_t slot);
void bks_write_trampoline(uint8_t code[BKS_TRAMPOLINE_SIZE], uint64_t from, uint64_t slot);

#endif
