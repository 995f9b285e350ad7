/* Which general registers an instruction writes. */
#include "arch/x86_64_decode.h"

/* For each opcode, in rows of 16:
 *   .  none          r  ModRM's or the opcode's register    m  the second operand    x  both
 *   a  rax           R, M, X  the same, as bytes            s  those of a string instruction
 *   c  rcx           D  rax and rdx                         ?  see the code
 *   d  rdx           e  rax and the opcode's register       E  rax and the second operand */
static const char one_byte[] = "MmRraa..MmRraa.."
                               "MmRraa..MmRraa.."
                               "MmRraa..MmRraa.."
                               "MmRraa.........."
                               "................"
                               "........rrrrrrrr"
                               "...r.....r.rssss"
                               "................"
                               "??.?..XxMmRrmr.m"
                               "?eeeeeeead.....a"
                               "aa..ssss..ssssss"
                               "RRRRRRRRrrrrrrrr"
                               "Mm....Mm.....a.."
                               "MmMm...a.......?"
                               "ccc.aa......aa.."
                               "......??......??";

static const char after_0f[] = "m?rr.?.........."
                               "..............?."
                               "mm..........??.."
                               ".DDD?..?........"
                               "rrrrrrrrrrrrrrrr"
                               "r..............."
                               "................"
                               "........?.....?."
                               "................"
                               "MMMMMMMMMMMMMMMM"
                               "..?.mm??...mmm?r"
                               "?Ermrrrrr.?mrrrr"
                               "Xx...r.?rrrrrrrr"
                               ".......r........"
                               "................"
                               "................";

enum {
    RAX = 1 << BKS_X86_RAX,
    RBX = 1 << BKS_X86_RBX,
    RCX = 1 << BKS_X86_RCX,
    RDX = 1 << BKS_X86_RDX,
    RSI = 1 << BKS_X86_RSI,
    RDI = 1 << BKS_X86_RDI,
    RSP = 1 << BKS_X86_RSP,
    R11 = 1 << BKS_X86_R11
};
enum { X0F = BKS_X86_MAP_0F, X38 = BKS_X86_MAP_0F38, X3A = BKS_X86_MAP_0F3A };
enum { HALF_FLOATS = 0x500, XOP_9 = 0x900, XOP_10 = 0xa00 };

static uint64_t whole(unsigned number) { return BKS_BIT(bks_x86_slot(number)); }

/* Without REX, 4 to 7 are ah, ch, dh and bh. */
static uint64_t byte(const bks_x86_instruction *in, unsigned number) {
    return whole(in->has_rex ? number : number & 3U);
}

static uint64_t operand(const bks_x86_instruction *in) {
    return in->is_direct ? whole(in->base) : 0;
}

static uint64_t byte_operand(const bks_x86_instruction *in) {
    return in->is_direct ? byte(in, in->base) : 0;
}

/* In a run of opcodes that come in pairs, the even one works on bytes. */
static uint64_t sized_operand(const bks_x86_instruction *in) {
    return in->opcode & 1U ? operand(in) : byte_operand(in);
}

static uint64_t only_if(bool condition, uint64_t slots) { return condition ? slots : 0; }

static uint64_t of_one_byte_group(const bks_x86_instruction *in) {
    unsigned member = in->reg & 7U;
    switch (in->opcode) {
    case 0x90: /* nop, or xchg with r8 */
        return only_if(in->reg, RAX | whole(in->reg));
    case 0xdf: /* fnstsw */
        return only_if(in->is_direct && member == 4, RAX);
    case 0xf6: /* test; not, neg; mul, div */
    case 0xf7:
        return member >= 4 ? RAX | RDX : only_if(member >= 2, sized_operand(in));
    case 0xfe: /* inc, dec */
    case 0xff:
        return only_if(member < 2, sized_operand(in));
    default: /* arithmetic with a constant; cmp */
        return only_if(member != 7, sized_operand(in));
    }
}

static uint64_t of_0f_group(const bks_x86_instruction *in) {
    unsigned member = in->reg & 7U;
    switch (in->opcode - X0F) {
    case 0x01: /* xgetbv, rdtscp and kin; smsw; enclu and encls */
        if (member == 4)
            return operand(in);
        return only_if(in->is_direct, RAX | RCX | RDX | only_if(in->base % 8 == 7 || !member, RBX));
    case 0x05: /* syscall */
        return RAX | RCX | R11;
    case 0x1e: /* rdssp */
        return only_if(in->prefix == BKS_X86_F3 && member == 1, operand(in));
    case 0x2c: /* cvtss2si and kin */
    case 0x2d:
        return only_if(in->prefix >= BKS_X86_F3, whole(in->reg));
    case 0x34: /* sysenter */
        return RAX | RSP;
    case 0x78: /* vmread */
        return only_if(!in->prefix, operand(in));
    case 0x7e: /* movd */
        return only_if(in->prefix != BKS_X86_F3, operand(in));
    case 0xa6: /* VIA's PadLock */
    case 0xa7:
        return RAX | RCX | RDX | RSI | RDI;
    case 0xae: /* rdfsbase */
        return only_if(member < 2, operand(in));
    case 0xb0: /* cmpxchg */
        return RAX | byte_operand(in);
    case 0xba: /* bt; bts, btr, btc */
        return only_if(member > 4, operand(in));
    case 0xc7: /* cmpxchg16b; rdrand */
        return member == 1 ? RAX | RDX : operand(in);
    default: /* cpuid, getsec */
        return RAX | RBX | RCX | RDX;
    }
}

/* Of the vector encodings and the three-byte opcodes, few write to general registers. */
static uint64_t of_extension(const bks_x86_instruction *in) {
    switch (in->opcode) {
    case X0F | 0x2c: /* conversions to integers */
    case X0F | 0x2d:
    case X0F | 0x78:
    case X0F | 0x79:
    case HALF_FLOATS | 0x2c:
    case HALF_FLOATS | 0x2d:
    case HALF_FLOATS | 0x78:
    case HALF_FLOATS | 0x79:
        return only_if(in->prefix >= BKS_X86_F3, whole(in->reg));
    case X0F | 0x50: /* vmovmskps, kmov, vpextrw, vpmovmskb */
    case X0F | 0x93:
    case X0F | 0xc5:
    case X0F | 0xd7:
    case X38 | 0xf0: /* movbe, crc32, andn, bzhi, pext, pdep, bextr, shifts, encodekey */
    case X38 | 0xf2:
    case X38 | 0xf5:
    case X38 | 0xf7:
    case X38 | 0xfa:
    case X38 | 0xfb:
    case X3A | 0xf0:
    case XOP_10 | 0x10:
        return whole(in->reg);
    case X38 | 0xf1: /* crc32, or a movbe that stores */
        return only_if(in->prefix == BKS_X86_F2, whole(in->reg));
    case X38 | 0xf6: /* adcx, mulx */
        return whole(in->reg) | only_if(in->encoding, whole(in->third));
    case X38 | 0xf3: /* blsr and kin */
    case XOP_9 | 0x01:
    case XOP_9 | 0x02:
        return whole(in->third);
    case X0F | 0x7e: /* vmovd */
        return only_if(in->prefix != BKS_X86_F3, operand(in));
    case HALF_FLOATS | 0x7e:
    case X3A | 0x14: /* pextrb and kin */
    case X3A | 0x15:
    case X3A | 0x16:
    case X3A | 0x17:
    case XOP_9 | 0x12:
        return operand(in);
    case X3A | 0x61: /* pcmpestri, pcmpistri */
    case X3A | 0x63:
        return RCX;
    default:
        return 0;
    }
}

uint64_t bks_x86_written(const bks_x86_instruction *in) {
    if (in->encoding || in->opcode >= X38)
        return of_extension(in);
    switch (in->opcode < X0F ? one_byte[in->opcode] : after_0f[in->opcode - X0F]) {
    case 'r':
        return whole(in->reg);
    case 'R':
        return byte(in, in->reg);
    case 'm':
        return operand(in);
    case 'M':
        return byte_operand(in);
    case 'x':
        return whole(in->reg) | operand(in);
    case 'X':
        return byte(in, in->reg) | byte_operand(in);
    case 'a':
        return RAX;
    case 'c':
        return RCX;
    case 'd':
        return RDX;
    case 'D':
        return RAX | RDX;
    case 'e':
        return RAX | whole(in->reg);
    case 'E':
        return RAX | operand(in);
    case 's':
        return RAX | RCX | RSI | RDI;
    case '?':
        return in->opcode < X0F ? of_one_byte_group(in) : of_0f_group(in);
    default:
        return 0;
    }
}
