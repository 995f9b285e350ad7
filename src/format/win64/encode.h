/* Writes version 1 unwind info, one prolog instruction after another. */
#ifndef BKS_FORMAT_WIN64_ENCODE_H
#define BKS_FORMAT_WIN64_ENCODE_H

#include "base/writer.h"
#include "format/win64/layout.h"

/* The codes are stored last first, so they fill `slots` from the end. */
typedef struct bks_win64_encoder {
    bks_win64_header header;
    uint16_t slots[BKS_WIN64_MAX_SLOTS];
} bks_win64_encoder;

static inline void bks_win64_encoder_init(bks_win64_encoder *encoder) {
    encoder->header = (bks_win64_header){0};
}

/* Whether any two more codes fit. */
static inline bool bks_win64_has_room(const bks_win64_encoder *encoder) {
    return encoder->header.slot_count <= BKS_WIN64_MAX_SLOTS - 6;
}

/* `offset` is where the instruction ends, and `slot` a register as rows number it. */
void bks_win64_encode_push(bks_win64_encoder *encoder, uint8_t offset, unsigned slot);
void bks_win64_encode_allocate(bks_win64_encoder *encoder, uint8_t offset, uint32_t bytes);
void bks_win64_encode_save(bks_win64_encoder *encoder, uint8_t offset, unsigned slot,
                           uint32_t above_base);
/* `above_base` is a multiple of 16 up to 240. */
void bks_win64_encode_pointer(bks_win64_encoder *encoder, uint8_t offset, unsigned slot,
                              uint32_t above_base);

/* Appends the info. `handler` may be NULL. */
void bks_win64_write_info(const bks_win64_encoder *encoder, unsigned flags,
                          const bks_win64_far_handler *handler, bks_writer *xdata);

#endif
