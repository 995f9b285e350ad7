/* A COFF object whose sections have been given addresses: see bks_description.object. */
#ifndef BKS_IMAGE_PE_PLACED_H
#define BKS_IMAGE_PE_PLACED_H

#include "image/pe/coff.h"

/* An address of 0 is the start of the code for a section of code, and "not loaded" for others. */
static inline bool bks_coff_is_placed(const bks_coff_section *section) {
    return !(section->flags & (BKS_SCN_REMOVE | BKS_SCN_INFO | BKS_SCN_DISCARDABLE)) &&
           (section->rva || (section->flags & BKS_SCN_CODE));
}

#endif
