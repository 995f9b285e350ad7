/* A target's memory and sections as decoders see them. Signal-safe if the callbacks are. */
#ifndef BKS_BASE_MEMORY_H
#define BKS_BASE_MEMORY_H

#include <backstair/target.h>

#include "base/reader.h"

/* A view stays valid until this many more have been taken. */
enum { BKS_VIEW_LIFETIME = 4 };

typedef struct bks_memory {
    void *context;
    bks_status (*read)(void *context, uint64_t address, void *buffer, size_t length);
    /* Optional: lends bytes whose length is too great or too variable for a stack buffer. */
    bks_status (*view)(void *context, uint64_t address, size_t length, bks_span *span);
} bks_memory;

/* `memory` may be NULL, as it is for tables that are decoded from a file alone. */
static inline bks_status bks_memory_read(const bks_memory *memory, uint64_t address, void *buffer,
                                         size_t length) {
    return memory ? memory->read(memory->context, address, buffer, length) : BKS_ERROR_UNMAPPED;
}

/* These return BKS_ERROR_TRUNCATED past the section's end. */
static inline bks_status bks_section_read(const bks_section *section, const bks_memory *memory,
                                          uint64_t offset, void *buffer, size_t length) {
    if (!bks_fits(offset, length, section->size))
        return BKS_ERROR_TRUNCATED;
    if (!section->data)
        return bks_memory_read(memory, section->address + offset, buffer, length);
    memcpy(buffer, (const uint8_t *)section->data + offset, length);
    return BKS_OK;
}

static inline bks_status bks_section_view(const bks_section *section, const bks_memory *memory,
                                          uint64_t offset, uint64_t length, bks_span *span) {
    if (!bks_fits(offset, length, section->size))
        return BKS_ERROR_TRUNCATED;
    if (section->data) {
        *span = (bks_span){(const uint8_t *)section->data + offset, length};
        return BKS_OK;
    }
    if (!memory || !memory->view)
        return BKS_ERROR_UNMAPPED;
    return memory->view(memory->context, section->address + offset, length, span);
}

/* Empty unless the section has local data. */
static inline bks_span bks_section_span(const bks_section *section) {
    return (bks_span){section->data, section->data ? section->size : 0};
}

#endif
