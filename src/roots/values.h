/* Where the bytes of a live value lie. Signal-safe on this process. */
#ifndef BKS_ROOTS_VALUES_H
#define BKS_ROOTS_VALUES_H

#include "format/stackmap/section.h"
#include "unwind/walker.h"

/* A slot that x86-64 leaves unused. In a frame that the trampoline captured, its value is the
 * address of the XSAVE area, which holds the vector registers' upper parts. */
enum { BKS_XSAVE_SLOT = 33 };

/* The register that a direct or indirect location counts from. */
static inline bks_status bks_base_register(const bks_walker *walker, unsigned number,
                                           uint64_t *value) {
    const bks_cpu *cpu = walker->target->cpu;
    if (number == cpu->sp) {
        *value = walker->frame.sp;
        return BKS_OK;
    }
    bks_fault ignored;
    return bks_walker_get(walker, &walker->frame, bks_cpu_slot(cpu, number), value, &ignored);
}

static inline bool bks_is_direct(const bks_walker *walker, uint64_t address, size_t size) {
    return address >= walker->window.low && bks_fits(address, size, walker->window.high);
}

/* Copies between `buffer` and the first `size` bytes of a register in an XSAVE area, past the
 * `skip` bytes that are saved elsewhere. */
bks_status bks_xsave_transfer(uint8_t *area, unsigned number, size_t skip, uint8_t *buffer,
                              size_t size, bool write);

#endif
