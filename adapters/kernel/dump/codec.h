/* The ways in which a kdump file compresses a page. */
#ifndef BKS_KERNEL_DUMP_CODEC_H
#define BKS_KERNEL_DUMP_CODEC_H

#include "support.h"

/* What the codecs need is taken at the start. A page that could not be expanded for lack of memory
 * would pass for one that the dump lacks. */
typedef struct codec_memory codec_memory;

/* NULL if memory runs out. */
codec_memory *codec_memory_create(void);

/* Accepts NULL. */
void codec_memory_destroy(codec_memory *memory);

typedef struct codec {
    uint32_t flag; /* in the dump's header, and in each page's descriptor */
    const char *name;
    /* Returns false unless the input gives exactly `size` bytes. NULL if this build lacks it. */
    bool (*expand)(codec_memory *memory, const uint8_t *input, size_t input_size, uint8_t *page,
                   size_t size);
} codec;

/* Returns NULL if `flags` name none. */
const codec *codec_for(uint32_t flags);

#endif
