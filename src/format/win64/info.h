/* Finding and parsing entries and their unwind info. Signal-safe if the memory is. A fault's
 * `where` is an address. */
#ifndef BKS_FORMAT_WIN64_INFO_H
#define BKS_FORMAT_WIN64_INFO_H

#include "base/error.h"
#include "base/memory.h"
#include "format/win64/layout.h"

typedef struct bks_win64_tables {
    uint64_t base;
    const bks_section *pdata;
    const bks_section *xdata; /* what it holds is read from it, and the rest from `memory` */
    const bks_memory *memory; /* may be NULL */
} bks_win64_tables;

static inline bks_win64_tables bks_win64_tables_of(const bks_module *module,
                                                   const bks_memory *memory) {
    return (bks_win64_tables){module->base, &module->sections[BKS_SECTION_PDATA],
                              &module->sections[BKS_SECTION_XDATA], memory};
}

static inline size_t bks_win64_entry_count(const bks_win64_tables *tables) {
    return tables->pdata->size / sizeof(bks_win64_entry);
}

typedef struct bks_win64_info {
    uint64_t address;
    uint8_t version, flags, prolog_size, slot_count;
    uint8_t frame_slot; /* or BKS_NO_SLOT */
    uint8_t frame_offset;
    uint16_t tail_offset; /* of `chained` or `handler` */
    bks_win64_entry chained;
    uint32_t handler;
    uint8_t slots[BKS_WIN64_MAX_SLOTS + 1][BKS_WIN64_SLOT_SIZE];
} bks_win64_info;

/* One unwind code. The far and large forms are given as the plain ones. */
typedef struct bks_win64_code {
    uint8_t offset; /* in the prolog, of the instruction's end */
    uint8_t operation;
    uint8_t detail; /* the four bits beside the operation, which are often a register */
    uint32_t bytes; /* allocated, or from the frame's base to a saved register */
} bks_win64_code;

/* Reads unwind info or code. */
bks_status bks_win64_fetch(const bks_win64_tables *tables, uint64_t address, void *buffer,
                           size_t length);

bks_status bks_win64_entry_at(const bks_win64_tables *tables, size_t index, bks_win64_entry *entry,
                              bks_fault *fault);

/* Gives BKS_ERROR_NOT_FOUND if no entry covers `address`. */
bks_status bks_win64_find_entry(const bks_win64_tables *tables, uint64_t address,
                                bks_win64_entry *entry, bks_fault *fault);

/* Reads the info of an entry, which may be indirect, and checks every code in it. */
bks_status bks_win64_read_info(const bks_win64_tables *tables, bks_win64_entry entry,
                               bks_win64_info *info, bks_fault *fault);

/* Replaces `info` with the one that it is chained to. `depth` counts the links, and starts at 0.
 * Gives BKS_END if there is none. */
bks_status bks_win64_follow_chain(const bks_win64_tables *tables, bks_win64_info *info,
                                  unsigned *depth, bks_fault *fault);

/* How many slots a code takes, or 0 if there is no such operation. */
static inline size_t bks_win64_code_slots(unsigned operation, unsigned detail) {
    static const uint8_t sizes[16] = {
        [BKS_UWOP_PUSH_NONVOL] = 1,   [BKS_UWOP_ALLOC_LARGE] = 2, [BKS_UWOP_ALLOC_SMALL] = 1,
        [BKS_UWOP_SET_FPREG] = 1,     [BKS_UWOP_SAVE_NONVOL] = 2, [BKS_UWOP_SAVE_NONVOL_FAR] = 3,
        [BKS_UWOP_EPILOG] = 1,        [BKS_UWOP_SAVE_XMM128] = 2, [BKS_UWOP_SAVE_XMM128_FAR] = 3,
        [BKS_UWOP_PUSH_MACHFRAME] = 1};
    return sizes[operation] + (operation == BKS_UWOP_ALLOC_LARGE ? detail : 0);
}

/* Decodes the code at slot *index of checked info, and moves past it. Returns false at the end. */
static inline bool bks_win64_next_code(const bks_win64_info *info, size_t *index,
                                       bks_win64_code *code) {
    enum { WORD = 8, VECTOR = 16 };
    if (*index >= info->slot_count)
        return false;
    const uint8_t *slot = (const uint8_t *)info->slots + *index * BKS_WIN64_SLOT_SIZE;
    *code = (bks_win64_code){slot[0], slot[1] & 15, slot[1] >> 4, 0};
    size_t size = bks_win64_code_slots(code->operation, code->detail);
    *index += size;
    if (size == 3) {
        memcpy(&code->bytes, slot + BKS_WIN64_SLOT_SIZE, sizeof code->bytes);
    } else if (size == 2) {
        uint16_t units;
        memcpy(&units, slot + BKS_WIN64_SLOT_SIZE, sizeof units);
        code->bytes = (uint32_t)units * (code->operation == BKS_UWOP_SAVE_XMM128 ? VECTOR : WORD);
    } else {
        code->bytes = (code->detail + 1U) * WORD;
    }
    if (code->operation == BKS_UWOP_ALLOC_LARGE)
        code->operation = BKS_UWOP_ALLOC_SMALL;
    else if (code->operation == BKS_UWOP_SAVE_NONVOL_FAR)
        code->operation = BKS_UWOP_SAVE_NONVOL;
    else if (code->operation == BKS_UWOP_SAVE_XMM128_FAR)
        code->operation = BKS_UWOP_SAVE_XMM128;
    return true;
}

#endif
