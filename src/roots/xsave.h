/* The standard form of x86-64's XSAVE area, in which the trampoline keeps vector state. */
#ifndef BKS_ROOTS_XSAVE_H
#define BKS_ROOTS_XSAVE_H

#include <stdint.h>

enum {
    BKS_XSAVE_X87,
    BKS_XSAVE_SSE,
    BKS_XSAVE_YMM_HIGH,
    BKS_XSAVE_MASKS = 5,
    BKS_XSAVE_ZMM_HIGH,
    BKS_XSAVE_ZMM_16,
    BKS_XSAVE_APX = 19,
    BKS_XSAVE_PART_COUNT
};

enum { BKS_XSAVE_HEADER = 512, BKS_XSAVE_HEADER_SIZE = 64 };

/* Filled in before the first hook. The trampoline reads the first two fields. */
typedef struct bks_xsave_layout {
    uint32_t size;
    uint32_t parts; /* a bit for each that is saved; 0 if the CPU has only FXSAVE */
    uint32_t offsets[BKS_XSAVE_PART_COUNT], sizes[BKS_XSAVE_PART_COUNT];
} bks_xsave_layout;

extern bks_xsave_layout bks_xsave;

#endif
