#include "image/pdb/codeview.h"

bool bks_cv_next_record(bks_reader *reader, bks_cv_record *record) {
    if (!bks_reader_left(reader))
        return false;
    uint64_t length = bks_read_u16(reader); /* includes the kind, so a length below 2 fails */
    record->kind = bks_read_u16(reader);
    record->body = bks_read_span(reader, length - sizeof(uint16_t));
    return !reader->failed;
}

bool bks_cv_next_subsection(bks_reader *reader, bks_cv_record *subsection) {
    if (!bks_reader_left(reader))
        return false;
    subsection->kind = bks_read_u32(reader);
    subsection->body = bks_read_span(reader, bks_read_u32(reader));
    bks_reader_skip_padding(reader, 4);
    return !reader->failed;
}

bool bks_cv_record_at(bks_span records, uint64_t offset, bks_cv_record *record) {
    bks_reader reader = bks_reader_over(records);
    bks_reader_seek(&reader, offset);
    return bks_cv_next_record(&reader, record);
}

void bks_cv_skip_number(bks_reader *reader) {
    enum { LF_CHAR = 0x8000, LF_OCTWORD = 0x8017, LF_UOCTWORD = 0x8018 };
    /* char, short, ushort, long, ulong, four kinds of float, quad and uquad */
    static const uint8_t sizes[] = {1, 2, 2, 4, 4, 4, 8, 10, 16, 8, 8};
    size_t leaf = bks_read_u16(reader);
    if (leaf < LF_CHAR)
        return;
    if (leaf - LF_CHAR < BKS_COUNT(sizes))
        bks_reader_skip(reader, sizes[leaf - LF_CHAR]);
    else if (leaf == LF_OCTWORD || leaf == LF_UOCTWORD)
        bks_reader_skip(reader, 16);
    else
        reader->failed = true;
}

bks_cv_file bks_cv_read_file(bks_reader *reader) {
    bks_cv_file file;
    bks_read_bytes(reader, &file, sizeof file);
    bks_reader_skip(reader, file.checksum_size);
    bks_reader_skip_padding(reader, 4);
    return file;
}

bool bks_cv_read_tag(const bks_cv_record *type, bks_cv_tag *tag) {
    enum { FORWARD = 0x80, SCOPED = 0x100, HAS_UNIQUE_NAME = 0x200 };
    uint32_t kind = type->kind;
    bool is_class = kind == LF_CLASS || kind == LF_STRUCTURE || kind == LF_INTERFACE;
    if (!is_class && kind != LF_UNION && kind != LF_ENUM)
        return false;
    bks_reader reader = bks_reader_over(type->body);
    (void)bks_read_u16(&reader); /* the number of members */
    uint16_t properties = bks_read_u16(&reader);
    size_t indexes = is_class ? 3 : kind == LF_ENUM ? 2 : 1;
    bks_reader_skip(&reader, indexes * sizeof(uint32_t));
    if (kind != LF_ENUM)
        bks_cv_skip_number(&reader);
    tag->name = bks_read_string(&reader);
    tag->unique_name = properties & HAS_UNIQUE_NAME ? bks_read_string(&reader) : NULL;
    tag->is_forward = properties & FORWARD;
    tag->is_scoped = properties & SCOPED;
    return !reader.failed;
}

/* Big-endian, in 1, 2 or 4 bytes that begin with the bits 0, 10 or 110. */
uint32_t bks_cv_read_packed(bks_reader *reader) {
    uint32_t value = bks_read_u8(reader);
    if (value < 0x80)
        return value;
    reader->failed |= value >= 0xe0;
    unsigned more = value < 0xc0 ? 1 : 3;
    for (value &= 0x3f; more; more--)
        value = value << 8 | bks_read_u8(reader);
    return value;
}

void bks_cv_write_packed(bks_writer *out, uint32_t value) {
    unsigned size = value < 0x80 ? 1 : value < 0x4000 ? 2 : 4;
    value |= size == 4 ? 0xc0000000 : size == 2 ? 0x8000 : 0;
    while (size--)
        bks_write_u8(out, (uint8_t)(value >> 8 * size));
}

size_t bks_cv_begin_record(bks_writer *out, uint32_t kind) {
    size_t start = out->size;
    bks_write_u32(out, kind << 16);
    return start;
}

void bks_cv_write_name(bks_writer *out, const char *name) {
    bks_write_bytes(out, name, bks_min(strlen(name), BKS_CV_MAX_NAME));
    bks_write_u8(out, 0);
}

void bks_cv_end_symbol(bks_writer *out, size_t start) {
    bks_writer_align(out, 4);
    uint16_t length = (uint16_t)(out->size - start - sizeof length);
    bks_writer_patch(out, start, &length, sizeof length);
}

void bks_cv_end_type(bks_writer *out, size_t start) {
    for (size_t left = bks_align_up(out->size, 4) - out->size; left; left--)
        bks_write_u8(out, (uint8_t)(LF_PAD0 + left));
    bks_cv_end_symbol(out, start);
}

size_t bks_cv_begin_subsection(bks_writer *out, uint32_t kind) {
    size_t start = out->size;
    bks_write_u64(out, kind);
    return start;
}

void bks_cv_end_subsection(bks_writer *out, size_t start) {
    bks_writer_align(out, 4);
    uint32_t length = (uint32_t)(out->size - start - 2 * sizeof length);
    bks_writer_patch(out, start + sizeof length, &length, sizeof length);
}
