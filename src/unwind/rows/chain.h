/* Frame records, for the sources that guess. A record is a saved frame pointer with the return
 * address above it. */
#ifndef BKS_UNWIND_ROWS_CHAIN_H
#define BKS_UNWIND_ROWS_CHAIN_H

#include "unwind/rows/sources.h"

enum { BKS_LARGEST_GUESSED_FRAME = 1 << 24 };

/* The row of a frame whose record the frame pointer points at. */
void bks_chain_row(const bks_query *query, bks_row *row);

/* Whether the row has the frame pointer saved right below the return address. */
bool bks_saves_frame_record(const bks_cpu *cpu, const bks_row *row);

/* The SP of a frame whose record lies at `record`. The row saves one, and counts from the SP. */
static inline uint64_t bks_sp_by_record(const bks_cpu *cpu, const bks_row *row, uint64_t record) {
    return record - (uint64_t)row->rules[cpu->fp].offset - (uint64_t)row->cfa.offset;
}

/* Where a frame record may lie anywhere in its frame, the chain gives only the least that the
 * caller's SP can be. If the caller's table says where its own record is, that gives the SP. */
void bks_correct_guessed_sp(const bks_walker *walker, bks_frame_state *caller);

#endif
