#include "arch/x86_64_decode.h"

/* What follows each opcode, in rows of 16:
 *   .  nothing       m  ModRM             p  it is a prefix     x  it is invalid
 *   b  1 byte        B  ModRM, 1 byte     w  2 bytes            o  an 8-byte address
 *   z  2 or 4 bytes  Z  ModRM, 2 or 4     v  2, 4 or 8 bytes    d  4 bytes
 *   t  ModRM, and an immediate if it is `test`                  +  more of the opcode */
static const char one_byte[] = "mmmmbzxxmmmmbzx+"
                               "mmmmbzxxmmmmbzxx"
                               "mmmmbzpxmmmmbzpx"
                               "mmmmbzpxmmmmbzpx"
                               "pppppppppppppppp"
                               "................"
                               "xx+mppppzZbB...."
                               "bbbbbbbbbbbbbbbb"
                               "BZxBmmmmmmmmmmmm"
                               "..........x....."
                               "oooo....bz......"
                               "bbbbbbbbvvvvvvvv"
                               "BBw.++BZx.w..bx."
                               "mmmmxxx.mmmmmmmm"
                               "bbbbbbbbddxb...."
                               "p.pp..tt......mm";

static const char after_0f[] = "mmmmx.....x.xm.x"
                               "mmmmmmmmmmmmmmmm"
                               "mmmmxxxxmmmmmmmm"
                               "......x.+x+xxxxx"
                               "mmmmmmmmmmmmmmmm"
                               "mmmmmmmmmmmmmmmm"
                               "mmmmmmmmmmmmmmmm"
                               "BBBBmmm.mmxxmmmm"
                               "dddddddddddddddd"
                               "mmmmmmmmmmmmmmmm"
                               "...mBmxx...mBmmm"
                               "mmmmmmmmmmBmmmmm"
                               "mmBmBBBm........"
                               "mmmmmmmmmmmmmmmm"
                               "mmmmmmmmmmmmmmmm"
                               "mmmmmmmmmmmmmmmm";

enum { REX = 0x40, REX_B = 1, REX_X = 2, REX_R = 4, REX_W = 8, OPERAND_SIZE = 0x66, REP = 0xf3 };
enum { ESCAPE = 0x0f, ESCAPE_3A = 0x3a, EVEX = 0x62, VEX3 = 0xc4, VEX2 = 0xc5 };
enum { VEX_MAP_0F = 1, VEX_MAP_0F3A = 3 };

static int64_t read_signed(bks_reader *code, size_t size) {
    uint64_t sign = size ? BKS_BIT(8 * size - 1) : 0;
    return (int64_t)((bks_read_unsigned(code, size) ^ sign) - sign);
}

static char read_long_opcode(bks_reader *code, uint8_t first, bks_x86_instruction *out) {
    uint8_t second = bks_read_u8(code);
    if (first == ESCAPE && after_0f[second] != '+') {
        out->opcode = BKS_X86_MAP_0F | second;
        return after_0f[second];
    }
    bks_reader_skip(code, first == EVEX ? 2 : first == VEX3);
    uint8_t last = bks_read_u8(code);
    out->opcode = BKS_X86_MAP_OTHER | last;
    if (first == ESCAPE)
        return second == ESCAPE_3A ? 'B' : 'm';
    unsigned map = first == VEX2 ? VEX_MAP_0F : second & 7U;
    if (map == VEX_MAP_0F && (after_0f[last] == 'B' || after_0f[last] == '.'))
        return after_0f[last];
    return map == VEX_MAP_0F3A ? 'B' : 'm';
}

static void read_operands(bks_reader *code, unsigned rex, bks_x86_instruction *out) {
    enum { DIRECT = 3, HAS_INDEX_BYTE = 4, NO_INDEX = 4, ABSOLUTE = 5 };
    uint8_t modrm = bks_read_u8(code);
    unsigned mode = modrm >> 6;
    unsigned base = modrm & 7U;
    bool is_indexed = false;
    out->is_pc_relative = mode == 0 && base == ABSOLUTE;
    if (mode != DIRECT && base == HAS_INDEX_BYTE) {
        uint8_t index = bks_read_u8(code);
        is_indexed = (index >> 3 & 7U) != NO_INDEX || (rex & REX_X);
        base = index & 7U;
    }
    bool is_absolute = mode == 0 && base == ABSOLUTE;
    out->is_direct = mode == DIRECT;
    out->reg = (uint8_t)((modrm >> 3 & 7U) | (rex & REX_R ? 8U : 0U));
    if (!is_indexed && !is_absolute)
        out->base = (uint8_t)(base | (rex & REX_B ? 8U : 0U));
    out->displacement = read_signed(code, mode == 2 || is_absolute ? 4 : mode == 1);
}

static size_t immediate_size(char form, const bks_x86_instruction *in) {
    size_t usual = in->is_short ? 2 : 4;
    switch (form) {
    case 'b':
    case 'B':
        return 1;
    case 'w':
        return 2;
    case 'd':
        return 4;
    case 'o':
        return 8;
    case 'z':
    case 'Z':
        return usual;
    case 'v':
        return in->is_wide ? 8 : usual;
    case 't':
        return (in->reg & 7U) > 1 ? 0 : in->opcode & 1U ? usual : 1;
    default:
        return 0;
    }
}

bool bks_x86_decode(bks_span code, bks_x86_instruction *instruction) {
    code.size = bks_min(code.size, BKS_X86_LONGEST_INSTRUCTION);
    bks_reader reader = bks_reader_over(code);
    unsigned rex = 0;
    bool is_short = false;
    bool has_rep = false;
    uint8_t first;
    while (one_byte[first = bks_read_u8(&reader)] == 'p') {
        rex = (first & 0xf0U) == REX ? first : 0;
        is_short |= first == OPERAND_SIZE;
        has_rep |= first == REP;
    }
    *instruction = (bks_x86_instruction){.opcode = first,
                                         .is_wide = rex & REX_W,
                                         .is_short = is_short && !(rex & REX_W),
                                         .has_rep = has_rep,
                                         .reg = (uint8_t)((first & 7U) | (rex & REX_B ? 8U : 0U)),
                                         .base = BKS_X86_NO_BASE};
    char form = one_byte[first];
    if (form == '+')
        form = read_long_opcode(&reader, first, instruction);
    if (form == 'm' || form == 'B' || form == 'Z' || form == 't')
        read_operands(&reader, rex, instruction);
    instruction->immediate = read_signed(&reader, immediate_size(form, instruction));
    instruction->length = (unsigned)reader.position;
    return form != 'x' && !reader.failed;
}
