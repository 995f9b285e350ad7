/* A record's first byte tells its format, and means one thing in a prologue and another in a body.
 * Each reader below shows the bits that it takes, and returns false for a reserved code. */
#include "format/ia64/records.h"

typedef bks_ia64_record record;

enum { HIGH_BIT = 0x80, REGISTER_BITS = 0x7f, OFFSET_UNIT = 4, FRAME_UNIT = 16 };
enum { FIRST_R = 4, FIRST_B = 1, FIRST_F = 2, FIRST_HIGH_F = 16 };
enum { LONGEST_REGION = INT32_MAX };

static bool is(record *out, const char *format, bks_ia64_kind kind) {
    out->format = format;
    out->kind = kind;
    return true;
}

/* The low bits of `code` and the next byte hold a small field and then a register. */
static unsigned read_field_and_register(bks_reader *in, unsigned low_bits, record *out) {
    uint8_t next = bks_read_u8(in);
    out->where = next & REGISTER_BITS;
    return low_bits << 1 | next >> 7;
}

/* R1 00rlllll    R2 01000mmm mggggggg LENGTH    R3 011000rr LENGTH */
static bool read_header(bks_reader *in, unsigned code, record *out) {
    out->where = 32;
    if (code < 0x40) {
        out->count = code & 0x1f;
        return is(out, "R1", code & 0x20 ? BKS_IA64_BODY : BKS_IA64_PROLOGUE);
    }
    if (code < 0x48) {
        out->first_saves = (uint8_t)read_field_and_register(in, code & 7, out);
        out->count = bks_read_uleb(in);
        return is(out, "R2", BKS_IA64_PROLOGUE);
    }
    if (code != 0x60 && code != 0x61)
        return false;
    out->count = bks_read_uleb(in);
    return is(out, "R3", code & 1 ? BKS_IA64_BODY : BKS_IA64_PROLOGUE);
}

/* P3 10110rrr rggggggg */
static bool read_register_home(bks_reader *in, unsigned code, record *out) {
    enum { LINK = 6 };
    static const uint8_t registers[] = {BKS_AB_PSP,  BKS_AB_RP,       BKS_AB_PFS,  BKS_AB_PR,
                                        BKS_AB_UNAT, BKS_AB_LC,       BKS_AB_RP,   BKS_AB_RNAT,
                                        BKS_AB_BSP,  BKS_AB_BSPSTORE, BKS_AB_FPSR, BKS_AB_PRIUNAT};
    unsigned which = read_field_and_register(in, code & 7, out);
    if (which >= sizeof registers)
        return false;
    out->reg = registers[which];
    return is(out, "P3", which == LINK ? BKS_IA64_LINK : BKS_IA64_WHERE);
}

/* P1 100bbbbb    P2 1010bbbb bggggggg    P5 10111001 rrrrffff ffffffff ffffffff
 * P6 110xmmmm    P9 11110001 0000rrrr 0ggggggg */
static bool read_group(bks_reader *in, unsigned code, record *out) {
    uint32_t *masks = out->masks;
    out->place = BKS_IA64_IN_SPILL_AREA;
    if (code < 0xa0) {
        masks[BKS_IA64_B_MASK] = (code & 0x1f) << FIRST_B;
        return is(out, "P1", BKS_IA64_GROUP);
    }
    if (code == 0xb9) {
        uint32_t bits = 0;
        for (int i = 0; i < 3; i++)
            bits = bits << 8 | bks_read_u8(in);
        masks[BKS_IA64_R_MASK] = bits >> 20 << FIRST_R;
        masks[BKS_IA64_F_MASK] = (bits & 0xf) << FIRST_F | (bits >> 4 & 0xffff) << FIRST_HIGH_F;
        return is(out, "P5", BKS_IA64_GROUP);
    }
    if ((code & 0xe0) == 0xc0) {
        out->reg = code & 0x10 ? BKS_AB_R : BKS_AB_F;
        if (out->reg == BKS_AB_R)
            masks[BKS_IA64_R_MASK] = (code & 0xf) << FIRST_R;
        else
            masks[BKS_IA64_F_MASK] = (code & 0xf) << FIRST_F;
        return is(out, "P6", BKS_IA64_GROUP);
    }
    out->place = BKS_IA64_IN_R;
    if (code < 0xb0) {
        masks[BKS_IA64_B_MASK] = read_field_and_register(in, code & 0xf, out) << FIRST_B;
        return is(out, "P2", BKS_IA64_GROUP);
    }
    if (code != 0xf1)
        return false;
    masks[BKS_IA64_R_MASK] = (bks_read_u8(in) & 0xfU) << FIRST_R;
    out->where = bks_read_u8(in) & REGISTER_BITS;
    return is(out, "P9", BKS_IA64_GROUP);
}

/* What one code of the formats P7 and P8 says. */
typedef struct meaning {
    uint8_t kind, reg, place;
} meaning;

/* clang-format off */
#define WHEN(reg) {BKS_IA64_WHEN, BKS_AB_##reg, BKS_IA64_IN_R}
#define AT_SP(reg) {BKS_IA64_WHERE, BKS_AB_##reg, BKS_IA64_AT_SP}
#define AT_PSP(reg) {BKS_IA64_WHERE, BKS_AB_##reg, BKS_IA64_AT_PSP}
static const meaning p7_meanings[16] = {
    {BKS_IA64_FIXED_FRAME, BKS_AB_PSP, BKS_IA64_IN_R}, WHEN(PSP),
    {BKS_IA64_SPILL_BASE, 0, BKS_IA64_AT_PSP}, AT_SP(PSP),
    WHEN(RP), AT_PSP(RP), WHEN(PFS), AT_PSP(PFS), WHEN(PR), AT_PSP(PR),
    WHEN(LC), AT_PSP(LC), WHEN(UNAT), AT_PSP(UNAT), WHEN(FPSR), AT_PSP(FPSR)};
/* From code 1 on. */
static const meaning p8_meanings[] = {
    AT_SP(RP), AT_SP(PFS), AT_SP(PR), AT_SP(LC), AT_SP(UNAT), AT_SP(FPSR),
    WHEN(BSP), AT_PSP(BSP), AT_SP(BSP), WHEN(BSPSTORE), AT_PSP(BSPSTORE), AT_SP(BSPSTORE),
    WHEN(RNAT), AT_PSP(RNAT), AT_SP(RNAT), WHEN(PRIUNAT), AT_PSP(PRIUNAT), AT_SP(PRIUNAT),
    {BKS_IA64_WHEN, BKS_AB_PRIUNAT, BKS_IA64_AT_SP}};
/* clang-format on */

/* P7 1110rrrr NUMBER [SIZE]    P8 11110000 rrrrrrrr NUMBER */
static bool read_number(bks_reader *in, const char *format, meaning says, record *out) {
    out->reg = says.reg;
    out->place = (bks_ia64_place)says.place;
    out->time = bks_read_uleb(in);
    out->where = out->time * OFFSET_UNIT;
    if (says.kind == BKS_IA64_FIXED_FRAME)
        out->count = bks_read_uleb(in) * FRAME_UNIT;
    return is(out, format, (bks_ia64_kind)says.kind);
}

/* P4 10111000 TIMES    P10 11111111 ABI CONTEXT */
static bool read_in_prologue(bks_ia64_records *from, unsigned code, record *out) {
    bks_reader *in = &from->bytes;
    if ((code & 0xf8) == 0xb0)
        return read_register_home(in, code, out);
    if ((code & 0xf0) == 0xe0)
        return read_number(in, "P7", p7_meanings[code & 0xf], out);
    switch (code) {
    case 0xb8:
        out->count = from->region_length;
        out->times = bks_read_span(in, (out->count + 3) / 4);
        return is(out, "P4", BKS_IA64_SPILL_MASK);
    case 0xf0:
        code = bks_read_u8(in) - 1U;
        return code < BKS_COUNT(p8_meanings) && read_number(in, "P8", p8_meanings[code], out);
    case 0xff:
        out->abi = bks_read_u8(in);
        out->context = bks_read_u8(in);
        return is(out, "P10", BKS_IA64_ABI);
    default:
        return read_group(in, code, out);
    }
}

/* B1 10clllll    B2 110eeeee TIME    B3 11100000 TIME COUNT    B4 1111c000 LABEL */
static bool read_in_body(bks_reader *in, unsigned code, record *out) {
    out->count = code & 0x1f;
    if (code < 0xc0)
        return is(out, "B1", code & 0x20 ? BKS_IA64_COPY : BKS_IA64_LABEL);
    if (code < 0xe0) {
        out->time = bks_read_uleb(in);
        return is(out, "B2", BKS_IA64_EPILOGUE);
    }
    if (code == 0xe0) {
        out->time = bks_read_uleb(in);
        out->count = bks_read_uleb(in);
        return is(out, "B3", BKS_IA64_EPILOGUE);
    }
    if ((code & 0xf7) != 0xf0)
        return false;
    out->count = bks_read_uleb(in);
    return is(out, "B4", code & 8 ? BKS_IA64_COPY : BKS_IA64_LABEL);
}

/* X1 11111001 saaaaaaa TIME OFFSET             X2 11111010 xaaaaaaa yttttttt TIME
 * X3 11111011 s0qqqqqq 0aaaaaaa TIME OFFSET    X4 11111100 00qqqqqq xaaaaaaa yttttttt TIME */
static bool read_spill(bks_reader *in, unsigned number, record *out) {
    static const char *const formats[] = {"X1", "X2", "X3", "X4"};
    uint8_t first = bks_read_u8(in);
    uint8_t saved = first;
    if (number > 2) {
        out->predicate = first & 0x3f;
        saved = bks_read_u8(in);
    }
    out->reg = saved & REGISTER_BITS;
    if (number % 2) {
        out->place = first & HIGH_BIT ? BKS_IA64_AT_SP : BKS_IA64_AT_PSP;
        out->time = bks_read_uleb(in);
        out->where = bks_read_uleb(in) * OFFSET_UNIT;
    } else {
        unsigned xy = read_field_and_register(in, saved >> 7, out);
        if (xy > BKS_IA64_IN_B)
            return false;
        out->place = xy || out->where ? (bks_ia64_place)xy : BKS_IA64_RESTORED;
        out->time = bks_read_uleb(in);
    }
    return is(out, formats[number - 1], BKS_IA64_SPILL) && out->reg <= BKS_AB_LC;
}

static bool read_record(bks_ia64_records *from, record *out) {
    enum { X0 = 0xf8, X4 = 0xfc };
    unsigned code = bks_read_u8(&from->bytes);
    if (code > X0 && code <= X4)
        return read_spill(&from->bytes, code - X0, out);
    if (code >= HIGH_BIT)
        return from->in_body ? read_in_body(&from->bytes, code, out)
                             : read_in_prologue(from, code, out);
    bool is_known = read_header(&from->bytes, code, out);
    from->in_region = true;
    from->in_body = out->kind == BKS_IA64_BODY;
    from->region_length = out->count;
    return is_known;
}

bks_status bks_ia64_next_record(bks_ia64_records *from, record *out, bks_fault *fault) {
    if (!bks_reader_left(&from->bytes))
        return BKS_END;
    size_t start = from->bytes.position;
    *out = (record){0};
    bool is_known = read_record(from, out);
    if (from->bytes.failed)
        return bks_fault_set(fault, BKS_ERROR_TRUNCATED, "an unwind record is cut short", start);
    if (!is_known)
        return bks_fault_set(fault, BKS_ERROR_MALFORMED, "an unwind record has a reserved code",
                             start);
    if (!from->in_region)
        return bks_fault_set(fault, BKS_ERROR_MALFORMED, "an unwind record lies in no region",
                             start);
    if (from->region_length > LONGEST_REGION)
        return bks_fault_set(fault, BKS_ERROR_MALFORMED, "a region is longer than any function",
                             start);
    return BKS_OK;
}
