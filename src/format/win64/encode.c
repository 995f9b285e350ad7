#include "format/win64/encode.h"

enum { WORD = 8, VECTOR = 16, LARGEST_SMALL_ALLOCATION = 128 };

static void put_slot(bks_win64_encoder *encoder, uint32_t value) {
    encoder->slots[BKS_WIN64_MAX_SLOTS - ++encoder->header.slot_count] = (uint16_t)value;
}

static void put_code(bks_win64_encoder *encoder, uint8_t offset, unsigned operation,
                     unsigned detail) {
    put_slot(encoder, detail << 12 | operation << 8 | offset);
    encoder->header.prolog_size = offset;
}

/* Puts the operand that follows a code. Returns whether it needs the unscaled form. */
static bool put_operand(bks_win64_encoder *encoder, uint32_t bytes, uint32_t scale) {
    bool is_far = bytes % scale || bytes / scale > UINT16_MAX;
    if (is_far)
        put_slot(encoder, bytes >> 16);
    put_slot(encoder, is_far ? bytes : bytes / scale);
    return is_far;
}

static unsigned number_of(unsigned slot) {
    unsigned number = 0;
    while (bks_x86_slot(number) != slot)
        number++;
    return number;
}

void bks_win64_encode_push(bks_win64_encoder *encoder, uint8_t offset, unsigned slot) {
    put_code(encoder, offset, BKS_UWOP_PUSH_NONVOL, number_of(slot));
}

void bks_win64_encode_allocate(bks_win64_encoder *encoder, uint8_t offset, uint32_t bytes) {
    if (bytes > LARGEST_SMALL_ALLOCATION) {
        bool is_far = put_operand(encoder, bytes, WORD);
        put_code(encoder, offset, BKS_UWOP_ALLOC_LARGE, is_far);
    } else if (bytes) {
        put_code(encoder, offset, BKS_UWOP_ALLOC_SMALL, bytes / WORD - 1);
    }
}

void bks_win64_encode_save(bks_win64_encoder *encoder, uint8_t offset, unsigned slot,
                           uint32_t above_base) {
    if (slot >= BKS_X86_XMM0) {
        bool is_far = put_operand(encoder, above_base, VECTOR);
        put_code(encoder, offset, is_far ? BKS_UWOP_SAVE_XMM128_FAR : BKS_UWOP_SAVE_XMM128,
                 slot - BKS_X86_XMM0);
    } else {
        bool is_far = put_operand(encoder, above_base, WORD);
        put_code(encoder, offset, is_far ? BKS_UWOP_SAVE_NONVOL_FAR : BKS_UWOP_SAVE_NONVOL,
                 number_of(slot));
    }
}

void bks_win64_encode_pointer(bks_win64_encoder *encoder, uint8_t offset, unsigned slot,
                              uint32_t above_base) {
    encoder->header.frame = (uint8_t)(above_base / BKS_WIN64_FRAME_UNIT << 4 | number_of(slot));
    put_code(encoder, offset, BKS_UWOP_SET_FPREG, 0);
}

void bks_win64_write_info(const bks_win64_encoder *encoder, unsigned flags,
                          const bks_win64_far_handler *handler, bks_writer *xdata) {
    bks_win64_header header = encoder->header;
    flags |= handler ? BKS_WIN64_HANDLERS : 0;
    header.version_and_flags = (uint8_t)(flags << BKS_WIN64_FLAGS_SHIFT | 1);
    bks_write_bytes(xdata, &header, sizeof header);
    bks_write_bytes(xdata, encoder->slots + BKS_WIN64_MAX_SLOTS - header.slot_count,
                    (size_t)header.slot_count * BKS_WIN64_SLOT_SIZE);
    bks_writer_align(xdata, sizeof(uint32_t));
    if (handler) {
        bks_write_u32(xdata, BKS_WIN64_FAR_HANDLER);
        bks_write_bytes(xdata, handler, sizeof *handler);
    }
}
