/* The ways in which a kdump file compresses a page. */
#ifndef BKS_KERNEL_DUMP_CODEC_H
#define BKS_KERNEL_DUMP_CODEC_H

#include "support.h"

typedef struct codec {
    uint32_t flag; /* in the dump's header, and in each page's descriptor */
    const char *name;
    /* Returns false unless the input gives exactly `size` bytes. NULL if this build lacks it. */
    bool (*expand)(const uint8_t *input, size_t input_size, uint8_t *page, size_t size);
} codec;

/* Returns NULL if `flags` name none. */
const codec *codec_for(uint32_t flags);

#endif
