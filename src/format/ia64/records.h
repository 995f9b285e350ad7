/* The descriptor records of Itanium's unwind information, as chapter 11 and appendix B of its
 * Software Conventions define them. They divide a function into prologue and body regions, and tell
 * when and where each register is saved. Time counts instruction slots from a region's start. */
#ifndef BKS_FORMAT_IA64_RECORDS_H
#define BKS_FORMAT_IA64_RECORDS_H

#include "base/error.h"
#include "base/writer.h"

/* A register as the X records encode it: its class, and then its number or one of these. */
enum { BKS_AB_R = 0x00, BKS_AB_F = 0x20, BKS_AB_B = 0x40, BKS_AB_CLASS = 0x60 };
enum {
    BKS_AB_PR = BKS_AB_CLASS,
    BKS_AB_PSP, /* the previous SP */
    BKS_AB_PRIUNAT,
    BKS_AB_RP,
    BKS_AB_BSP,
    BKS_AB_BSPSTORE,
    BKS_AB_RNAT,
    BKS_AB_UNAT,
    BKS_AB_FPSR,
    BKS_AB_PFS,
    BKS_AB_LC
};

/* In the order of the spill mask's codes, less one. */
enum { BKS_IA64_F_MASK, BKS_IA64_R_MASK, BKS_IA64_B_MASK, BKS_IA64_MASK_COUNT };

/* Each with the fields that it sets. */
typedef enum bks_ia64_kind {
    BKS_IA64_PROLOGUE,    /* count: its length; `first_saves` go to the registers from `where` on */
    BKS_IA64_BODY,        /* count: its length */
    BKS_IA64_WHEN,        /* reg, time; place tells priunat's two apart */
    BKS_IA64_WHERE,       /* reg, place, where */
    BKS_IA64_FIXED_FRAME, /* time; count: its bytes */
    BKS_IA64_GROUP,       /* masks; place, where: spill area or first register; reg: P6's class */
    BKS_IA64_SPILL_MASK,  /* times */
    BKS_IA64_SPILL_BASE,  /* where: the end of the spill area, as for BKS_IA64_AT_PSP */
    BKS_IA64_LINK,        /* where: the branch register that has the return address */
    BKS_IA64_ABI,         /* abi, context */
    BKS_IA64_LABEL,       /* count: the label */
    BKS_IA64_COPY,        /* count: the label */
    BKS_IA64_EPILOGUE,    /* time, from the region's end; count: the further prologues it undoes */
    BKS_IA64_SPILL        /* predicate, reg, time, place, where */
} bks_ia64_kind;

typedef enum bks_ia64_place {
    BKS_IA64_IN_R,
    BKS_IA64_IN_F,
    BKS_IA64_IN_B,
    BKS_IA64_AT_SP,  /* plus `where` */
    BKS_IA64_AT_PSP, /* plus 16, less `where` */
    BKS_IA64_IN_SPILL_AREA,
    BKS_IA64_RESTORED
} bks_ia64_place;

typedef struct bks_ia64_record {
    const char *format; /* such as "P7" */
    bks_ia64_kind kind;
    bks_ia64_place place;
    uint8_t reg, predicate, abi, context;
    uint8_t first_saves; /* from bit 3 down: rp, ar.pfs, psp, pr */
    uint64_t time, count, where;
    uint32_t masks[BKS_IA64_MASK_COUNT]; /* bit n stands for register n of the class */
    bks_span times;                      /* see bks_ia64_spilled_at() */
} bks_ia64_record;

/* Start with `bytes`, and zeros. */
typedef struct bks_ia64_records {
    bks_reader bytes;
    bool in_region, in_body;
    uint64_t region_length;
} bks_ia64_records;

/* Gives BKS_END after the last. A fault's place is an offset in `bytes`. */
bks_status bks_ia64_next_record(bks_ia64_records *from, bks_ia64_record *out, bks_fault *fault);

/* 0, or one more than the index of the mask whose next register is saved at that time. */
static inline unsigned bks_ia64_spilled_at(bks_span times, uint64_t time) {
    return times.data[time / 4] >> (6 - 2 * (time % 4)) & 3;
}

/* Appends a line for each record, in the notation of `readelf -u`, and then a NUL. */
bks_status bks_ia64_print_records(bks_span bytes, bks_writer *text, bks_fault *fault);

#endif
