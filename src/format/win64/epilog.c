#include "format/win64/epilog.h"

enum {
    REX = 0x40,
    REX_W = 0x48,
    POP = 0x58,
    ADD_LONG = 0x81,
    ADD_SHORT = 0x83,
    LEA = 0x8d,
    RETURN_AND_FREE = 0xc2,
    RETURN = 0xc3,
    JUMP_LONG = 0xe9,
    JUMP_SHORT = 0xeb,
    BND = 0xf2,
    REP = 0xf3,
    GROUP_5 = 0xff,
    JUMP_INDIRECT = 4,        /* within group 5 */
    JUMP_THROUGH_SLOT = 0x25, /* its ModRM byte for a RIP-relative operand */
    ADD_TO_RSP = 0xc4,        /* a ModRM byte */
    NO_INDEX = 0x24,          /* a SIB byte */
    RSP = 4,
    RBP = 5
};

enum { WINDOW = 64, MAX_JUMPS = 4 };

typedef enum ending { NOT_AN_EPILOG, RETURNS, JUMPS_INDIRECTLY, JUMPS } ending;

static int32_t read_signed(bks_reader *code, bool is_long) {
    return is_long ? (int32_t)bks_read_u32(code) : (int8_t)bks_read_u8(code);
}

/* Takes an instruction back that turned out to be another. Running out of code stays a failure. */
static bool take_back(bks_reader *code, size_t position) {
    code->position = position;
    return false;
}

static bool read_adjustment(bks_reader *code, unsigned frame_slot, bks_win64_epilog *epilog) {
    uint8_t prefix = bks_read_u8(code);
    if ((prefix & ~1U) != REX_W)
        return take_back(code, 0);
    uint8_t opcode = bks_read_u8(code);
    uint8_t operands = bks_read_u8(code);
    if (prefix == REX_W && (opcode == ADD_LONG || opcode == ADD_SHORT) && operands == ADD_TO_RSP) {
        epilog->offset = read_signed(code, opcode == ADD_LONG);
        return true;
    }
    unsigned mode = operands >> 6;
    unsigned base = operands & 7U;
    if (opcode != LEA || ((operands >> 3) & 7U) != RSP || mode == 3 || (!mode && base == RBP) ||
        bks_win64_slot(base | (prefix & 1U) << 3) != frame_slot ||
        (base == RSP && bks_read_u8(code) != NO_INDEX))
        return take_back(code, 0);
    epilog->source = (uint8_t)frame_slot;
    epilog->offset = mode ? read_signed(code, mode == 2) : 0;
    return true;
}

static bool read_pop(bks_reader *code, bks_win64_epilog *epilog) {
    size_t start = code->position;
    uint8_t opcode = bks_read_u8(code);
    unsigned high = 0;
    if ((opcode & 0xf0U) == REX) {
        high = (opcode & 1U) << 3;
        opcode = bks_read_u8(code);
    }
    unsigned number = high | (opcode & 7U);
    if ((opcode & ~7U) != POP || number == RSP || epilog->pop_count == BKS_WIN64_MAX_POPS)
        return take_back(code, start);
    epilog->pops[epilog->pop_count++] = (uint8_t)bks_win64_slot(number);
    return true;
}

/* LLVM may put one before the return, although the convention does not allow it. */
static bool read_vzeroupper(bks_reader *code) {
    static const uint8_t encoding[] = {0xc5, 0xf8, 0x77};
    size_t start = code->position;
    for (size_t i = 0; i < sizeof encoding; i++)
        if (bks_read_u8(code) != encoding[i])
            return take_back(code, start);
    return true;
}

static ending read_ending(bks_reader *code, int32_t *distance) {
    uint8_t opcode = bks_read_u8(code);
    if (opcode == REP || opcode == BND)
        opcode = bks_read_u8(code);
    if (opcode == RETURN || opcode == RETURN_AND_FREE)
        return RETURNS;
    if (opcode == JUMP_LONG || opcode == JUMP_SHORT) {
        *distance = read_signed(code, opcode == JUMP_LONG);
        return JUMPS;
    }
    /* Compilers mark a tail call through a register with a REX.W that a switch's jump lacks. */
    bool is_marked = (opcode & ~7U) == REX_W;
    if ((is_marked ? bks_read_u8(code) : opcode) != GROUP_5)
        return NOT_AN_EPILOG;
    uint8_t operands = bks_read_u8(code);
    bool leaves =
        is_marked ? ((operands >> 3) & 7U) == JUMP_INDIRECT : operands == JUMP_THROUGH_SLOT;
    return leaves ? JUMPS_INDIRECTLY : NOT_AN_EPILOG;
}

bool bks_win64_pops_and_returns(bks_span code, size_t *pop_count) {
    bks_reader reader = bks_reader_over(code);
    bks_win64_epilog epilog = {0};
    while (read_pop(&reader, &epilog))
        continue;
    *pop_count = epilog.pop_count;
    return bks_read_u8(&reader) == RETURN;
}

/* Reads as much of the window as there is: a dump may hold just the bytes around a PC. */
static bks_status read_code(const bks_win64_tables *tables, uint64_t pc, uint64_t limit,
                            uint8_t window[WINDOW], bks_span *code) {
    bks_status status = BKS_OK;
    *code = (bks_span){window, 0};
    size_t wanted = pc < limit ? bks_min(limit - pc, WINDOW) : 0;
    for (size_t size = wanted; size && code->size < wanted;) {
        size = bks_min(size, wanted - code->size);
        bks_status result = bks_win64_fetch(tables, pc + code->size, window + code->size, size);
        if (result == BKS_OK) {
            code->size += size;
        } else {
            status = result;
            size /= 2;
        }
    }
    return status;
}

/* A jump is a tail call if there is no frame where it lands. Other jumps out of an entry lead to
 * another part of the same function, which compilers move away when it is cold. */
BKS_NOINLINE static bks_status is_tail_call(const bks_win64_tables *tables, uint64_t target,
                                            bool *answer, bks_fault *fault) {
    bks_win64_entry entry;
    bks_status status = bks_win64_find_entry(tables, target, &entry, fault);
    *answer = status == BKS_ERROR_NOT_FOUND;
    if (status != BKS_OK)
        return *answer ? BKS_OK : status;
    if (entry.info & BKS_WIN64_INDIRECT)
        return BKS_OK;
    bks_win64_info info;
    BKS_TRY(bks_win64_read_info(tables, entry, &info, fault));
    *answer = !(info.flags & BKS_WIN64_CHAINED);
    uint64_t offset = target - tables->base - entry.begin;
    bks_win64_code code;
    for (size_t i = 0; bks_win64_next_code(&info, &i, &code);)
        if (code.operation != BKS_UWOP_EPILOG && code.offset <= offset)
            *answer = false;
    return BKS_OK;
}

bks_status bks_win64_find_epilog(const bks_win64_tables *tables, const bks_win64_info *info,
                                 uint64_t pc, uint64_t limit, bks_win64_epilog *epilog,
                                 bks_fault *fault) {
    *epilog = (bks_win64_epilog){.source = BKS_X86_RSP};
    bool has_begun = false;
    for (int jumps = 0; jumps < MAX_JUMPS; jumps++) {
        uint8_t window[WINDOW];
        bks_span bytes;
        bks_status status = read_code(tables, pc, limit, window, &bytes);
        bks_reader code = bks_reader_over(bytes);
        has_begun |= !jumps && read_adjustment(&code, info->frame_slot, epilog);
        while (read_pop(&code, epilog) || read_vzeroupper(&code))
            has_begun |= epilog->pop_count != 0;
        int32_t distance = 0;
        ending end = read_ending(&code, &distance);
        if (code.failed && status != BKS_OK)
            return bks_fault_set(fault, status,
                                 "the code is needed to tell whether it is an epilog",
                                 pc + bytes.size);
        if (code.failed || end == NOT_AN_EPILOG)
            return BKS_END;
        if (end == RETURNS)
            return BKS_OK;
        if (info->flags & BKS_WIN64_NO_TAIL_JUMPS)
            return BKS_END;
        bool leaves = end == JUMPS_INDIRECTLY;
        pc += code.position + (uint64_t)distance;
        if (!leaves)
            BKS_TRY(is_tail_call(tables, pc, &leaves, fault));
        /* Only an epilog that has begun needs following, to a return that it shares. */
        if (leaves || !has_begun)
            return leaves ? BKS_OK : BKS_END;
    }
    return BKS_END;
}
