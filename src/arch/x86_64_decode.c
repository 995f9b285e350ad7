#include "arch/x86_64_decode.h"

/* What follows each opcode, in rows of 16:
 *   .  nothing       m  ModRM             p  it is a prefix     x  it is invalid
 *   b  1 byte        B  ModRM, 1 byte     w  2 bytes            o  an address
 *   z  2 or 4 bytes  Z  ModRM, 2 or 4     v  2, 4 or 8 bytes    d  4 bytes
 *   e  3 bytes       W  ModRM, 2 bytes    r  ModRM that names registers whatever its mode
 *   t  ModRM, and an immediate if it is `test`                  +  more of the opcode */
static const char one_byte[] = "mmmmbzxxmmmmbzx+"
                               "mmmmbzxxmmmmbzxx"
                               "mmmmbzpxmmmmbzpx"
                               "mmmmbzpxmmmmbzpx"
                               "pppppppppppppppp"
                               "................"
                               "xx+mppppzZbB...."
                               "bbbbbbbbbbbbbbbb"
                               "BZxBmmmmmmmmmmm+"
                               "..........x....."
                               "oooo....bz......"
                               "bbbbbbbbvvvvvvvv"
                               "BBw.++BZe.w..bx."
                               "mmmmxxx.mmmmmmmm"
                               "bbbbbbbbddxb...."
                               "p.pp..tt......mm";

static const char after_0f[] = "mmmmx.....x.xm.B"
                               "mmmmmmmmmmmmmmmm"
                               "rrrrxxxxmmmmmmmm"
                               "......x.+x+xxxxx"
                               "mmmmmmmmmmmmmmmm"
                               "mmmmmmmmmmmmmmmm"
                               "mmmmmmmmmmmmmmmm"
                               "BBBBmmm.mmxxmmmm"
                               "dddddddddddddddd"
                               "mmmmmmmmmmmmmmmm"
                               "...mBmmm...mBmmm"
                               "mmmmmmmmmmBmmmmm"
                               "mmBmBBBm........"
                               "mmmmmmmmmmmmmmmm"
                               "mmmmmmmmmmmmmmmm"
                               "mmmmmmmmmmmmmmmm";

enum { REX = 0x40, REX_B = 1, REX_X = 2, REX_R = 4, REX_W = 8 };
enum { FS = 0x64, GS = 0x65, OPERAND_SIZE = 0x66, ADDRESS_SIZE = 0x67, REPNE = 0xf2, REP = 0xf3 };
enum { ESCAPE = 0x0f, ESCAPE_3A = 0x3a, EVEX = 0x62, XOP = 0x8f, VEX2 = 0xc5, EXTRQ = 0x78 };
enum { MAP_0F = 1, MAP_0F3A = 3, MAP_XOP_BYTE = 8, MAP_XOP_LONG = 10 };
/* Nothing is checked until the end, so this many bytes must be readable. */
enum { MOST_READ = 48 };

typedef struct decoder {
    const uint8_t *next;
    unsigned rex;
    bool has_short_address, has_segment;
} decoder;

static int64_t take_signed(decoder *d, unsigned size) {
    if (!size)
        return 0;
    uint64_t bits;
    memcpy(&bits, d->next, sizeof bits);
    d->next += size;
    uint64_t sign = BKS_BIT(8 * size - 1);
    return (int64_t)(((bits & (2 * sign - 1)) ^ sign) - sign);
}

static void take_prefixes(decoder *d, bks_x86_instruction *out) {
    const uint8_t *end = d->next + BKS_LONGEST_INSTRUCTION;
    for (; one_byte[*d->next] == 'p' && d->next < end; d->next++) {
        uint8_t byte = *d->next;
        d->rex = (byte & 0xf0U) == REX ? byte : 0;
        if (d->rex)
            continue;
        out->is_short |= byte == OPERAND_SIZE;
        d->has_short_address |= byte == ADDRESS_SIZE;
        d->has_segment |= byte == FS || byte == GS;
        if (byte == REP || byte == REPNE)
            out->prefix = byte == REP ? BKS_X86_F3 : BKS_X86_F2;
        else if (byte == OPERAND_SIZE && !out->prefix)
            out->prefix = BKS_X86_66;
    }
}

static char take_escaped(decoder *d, bks_x86_instruction *out) {
    uint8_t second = *d->next++;
    if (after_0f[second] == '+') {
        out->opcode = (second == ESCAPE_3A ? BKS_X86_MAP_0F3A : BKS_X86_MAP_0F38) | *d->next++;
        return second == ESCAPE_3A ? 'B' : 'm';
    }
    out->opcode = BKS_X86_MAP_0F | second;
    if (second == EXTRQ && out->prefix)
        return 'W';
    return after_0f[second];
}

/* VEX, EVEX and XOP hold the bits of REX, inverted but for W. */
static char take_vector_opcode(decoder *d, uint8_t first, bks_x86_instruction *out) {
    unsigned head = *d->next++;
    unsigned tail = head;
    unsigned map = MAP_0F;
    d->rex = ~head >> 5 & REX_R;
    if (first != VEX2) {
        tail = *d->next++;
        map = head & (first == EVEX ? 7U : 31U);
        d->rex = (~head >> 5 & 7U) | (tail >> 4 & REX_W);
    }
    out->prefix = tail & 3U;
    out->third = ~tail >> 3 & 15U;
    out->encoding = tail & 4U ? BKS_X86_VEX_256 : BKS_X86_VEX_128;
    if (first == EVEX) {
        out->encoding = BKS_X86_EVEX;
        d->next++;
    }
    uint8_t last = *d->next++;
    out->opcode = (uint16_t)(map << 8 | last);
    if (!map || map > MAP_XOP_LONG)
        return 'x';
    if (map == MAP_0F && (after_0f[last] == 'B' || after_0f[last] == '.'))
        return after_0f[last];
    if (map == MAP_XOP_LONG)
        return 'Z';
    return map == MAP_0F3A || map == MAP_XOP_BYTE ? 'B' : 'm';
}

static char take_opcode(decoder *d, bks_x86_instruction *out) {
    uint8_t first = *d->next++;
    out->opcode = first;
    if (one_byte[first] != '+')
        return one_byte[first];
    if (first == ESCAPE)
        return take_escaped(d, out);
    if (first == XOP && (*d->next & 31U) < MAP_XOP_BYTE)
        return 'm';
    return take_vector_opcode(d, first, out);
}

static void take_operands(decoder *d, char form, bks_x86_instruction *out) {
    enum { DIRECT = 3, HAS_INDEX_BYTE = 4, NO_INDEX = 4, ABSOLUTE = 5 };
    uint8_t modrm = *d->next++;
    unsigned mode = form == 'r' ? DIRECT : modrm >> 6;
    unsigned base = modrm & 7U;
    unsigned high_base = d->rex & REX_B ? 8U : 0U;
    out->reg = (uint8_t)((modrm >> 3 & 7U) | (d->rex & REX_R ? 8U : 0U));
    if (mode == DIRECT) {
        out->is_direct = true;
        out->base = (uint8_t)(base | high_base);
        return;
    }
    bool is_plain = !d->has_short_address && !d->has_segment;
    out->is_pc_relative = mode == 0 && base == ABSOLUTE;
    if (base == HAS_INDEX_BYTE) {
        uint8_t index = *d->next++;
        is_plain &= (index >> 3 & 7U) == NO_INDEX && !(d->rex & REX_X);
        base = index & 7U;
    }
    bool is_absolute = mode == 0 && base == ABSOLUTE;
    if (is_plain && !is_absolute)
        out->base = (uint8_t)(base | high_base);
    out->displacement = (int32_t)take_signed(d, mode == 2 || is_absolute ? 4 : mode);
}

static unsigned immediate_size(const decoder *d, char form, const bks_x86_instruction *in) {
    unsigned usual = in->is_short ? 2 : 4;
    switch (form) {
    case 'b':
    case 'B':
        return 1;
    case 'w':
    case 'W':
        return 2;
    case 'e':
        return 3;
    case 'd':
        return 4;
    case 'o':
        return d->has_short_address ? 4 : 8;
    case 'z':
    case 'Z':
        return usual;
    case 'v':
        return in->is_wide ? 8 : usual;
    case 't':
        if ((in->reg & 7U) > 1)
            return 0;
        return in->opcode & 1U ? usual : 1;
    default:
        return 0;
    }
}

static bool decode(const uint8_t *code, size_t size, bks_x86_instruction *out) {
    decoder d = {.next = code};
    *out = (bks_x86_instruction){.base = BKS_X86_NO_BASE};
    take_prefixes(&d, out);
    char form = take_opcode(&d, out);
    out->has_rex = d.rex != 0;
    out->is_wide = d.rex & REX_W;
    out->is_short &= !out->is_wide;
    if (form == 'm' || form == 'B' || form == 'Z' || form == 't' || form == 'r' || form == 'W')
        take_operands(&d, form, out);
    else
        out->reg = (uint8_t)((out->opcode & 7U) | (d.rex & REX_B ? 8U : 0U));
    out->immediate = take_signed(&d, immediate_size(&d, form, out));
    out->length = (uint8_t)(d.next - code);
    return form != 'x' && out->length <= bks_min(size, BKS_LONGEST_INSTRUCTION);
}

bool bks_x86_decode(bks_span code, bks_x86_instruction *instruction) {
    uint8_t padded[MOST_READ];
    if (code.size < sizeof padded) {
        memset(padded, 0, sizeof padded);
        if (code.size)
            memcpy(padded, code.data, code.size);
        code.data = padded;
    }
    return decode(code.data, code.size, instruction);
}
