/* Linux's auxiliary vector. */
#ifndef BKS_IMAGE_ELF_AUXV_H
#define BKS_IMAGE_ELF_AUXV_H

#include "base/reader.h"

enum {
    BKS_AT_PHDR = 3,
    BKS_AT_ENTRY = 9,
    BKS_AT_RANDOM = 25,
    BKS_AT_EXECFN = 31,
    BKS_AT_SYSINFO_EHDR = 33
};

/* 0 if the vector lacks the key. */
static inline uint64_t bks_auxiliary_value(bks_span vector, uint64_t key) {
    uint64_t pair[2];
    for (size_t at = 0; bks_span_copy(vector, at, pair, sizeof pair); at += sizeof pair)
        if (pair[0] == key)
            return pair[1];
    return 0;
}

#endif
