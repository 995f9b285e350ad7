/* What a built-in source knows of a module beyond the public fields. It hangs from reserved[0], and
 * lasts as long as the module. It never crosses the API, in either direction. Signal-safe. */
#ifndef BKS_SPACE_DETAIL_H
#define BKS_SPACE_DETAIL_H

#include "base/witness.h"
#include "format/dwarf/cfi.h"

typedef struct bks_module_detail {
    bks_cfi cfi; /* its bases hold for the module's .eh_frame; the rest only with `has_fde` */
    /* The source has found the FDE already, and keeps copies of its programs. */
    bool has_fde;
    bks_fde fde;
    const bks_witness *witness;       /* in this process: what a cached rule rests on, or NULL */
    const struct bks_go_table *go;    /* or NULL */
    struct bks_file_indexes *indexes; /* of the file that its tables come from, or NULL */
} bks_module_detail;

/* NULL if there is none. */
static inline const bks_module_detail *bks_detail_of(const bks_module *module) {
    return bks_pointer(module->reserved[0]);
}

static inline void bks_set_detail(bks_module *module, const bks_module_detail *detail) {
    module->reserved[0] = bks_address(detail);
}

/* One function that was given to __register_frame(). Its section is for users of the API, and runs
 * from the CIE to the end of the FDE. */
static inline void bks_describe_registered(const bks_module_detail *detail, bks_module *module) {
    const bks_fde *fde = &detail->fde;
    uint64_t size = fde->program_offset + fde->program.size - fde->cie.offset;
    *module = (bks_module){.start = fde->start,
                           .end = fde->end,
                           .name = "[registered]",
                           .flags = BKS_MODULE_JIT,
                           .sections[BKS_SECTION_EH_FRAME] = {fde->cie.offset, size, NULL}};
    bks_set_detail(module, detail);
}

#endif
