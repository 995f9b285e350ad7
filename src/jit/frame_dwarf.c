/* From a frame's steps to DWARF call frame instructions. */
#include "format/dwarf/constants.h"
#include "jit/frame.h"

enum { SLOT_SIZE = 8 };

typedef struct emitter {
    const bks_cpu *cpu;
    bks_writer *out;
    uint32_t location, wanted; /* the table's offset, and that of the step in hand */
    int32_t cfa_register, cfa_offset;
} emitter;

static void write_opcode(emitter *e, unsigned opcode) {
    uint32_t delta = e->wanted - e->location;
    e->location = e->wanted;
    if (delta > DW_CFA_OPERAND_MASK) {
        unsigned log_size = delta > UINT16_MAX ? 2 : delta > UINT8_MAX;
        bks_write_u8(e->out, (uint8_t)(DW_CFA_advance_loc1 + log_size));
        bks_write_bytes(e->out, &delta, (size_t)1 << log_size);
    } else if (delta) {
        bks_write_u8(e->out, (uint8_t)(DW_CFA_advance_loc | delta));
    }
    bks_write_u8(e->out, (uint8_t)opcode);
}

/* Low registers fit in the opcode, if it has a packed form. */
static void write_for_register(emitter *e, unsigned packed, unsigned extended, int32_t reg) {
    bool fits = packed && reg <= DW_CFA_OPERAND_MASK;
    write_opcode(e, fits ? packed | (unsigned)reg : extended);
    if (!fits)
        bks_write_uleb(e->out, (uint64_t)reg);
}

static void track_cfa(emitter *e, const bks_frame_state *state) {
    bool has_pointer = state->pointer != BKS_NO_FRAME_POINTER;
    e->cfa_register = has_pointer ? state->pointer : e->cpu->sp;
    e->cfa_offset = has_pointer ? state->pointer_depth : state->depth;
}

static void write_cfa(emitter *e, const bks_frame_state *state) {
    const emitter before = *e;
    track_cfa(e, state);
    bool moved = e->cfa_offset != before.cfa_offset;
    if (e->cfa_register != before.cfa_register)
        write_for_register(e, 0, moved ? DW_CFA_def_cfa : DW_CFA_def_cfa_register, e->cfa_register);
    else if (moved)
        write_opcode(e, DW_CFA_def_cfa_offset);
    if (moved)
        bks_write_uleb(e->out, (uint64_t)e->cfa_offset);
}

static void write_save(emitter *e, const bks_frame_op *op) {
    if (op->saved_depth > 0) {
        write_for_register(e, DW_CFA_offset, DW_CFA_offset_extended, op->step.reg);
        bks_write_uleb(e->out, (uint64_t)op->saved_depth / SLOT_SIZE);
    } else if (op->saved_depth < 0) {
        write_for_register(e, 0, DW_CFA_offset_extended_sf, op->step.reg);
        bks_write_sleb(e->out, op->saved_depth / SLOT_SIZE);
    }
}

static bool code_follows(const bks_frame *frame, const bks_frame_op *epilogue, uint32_t size) {
    for (const bks_frame_op *op = epilogue; op < frame->ops + frame->count; op++)
        if (op->step.operation == BKS_FRAME_EXIT)
            return bks_frame_offset(op, size) < size;
    return false;
}

static void write_step(emitter *e, const bks_frame *frame, const bks_frame_op *op, uint32_t size) {
    bks_frame_operation operation = op->step.operation;
    if (operation == BKS_FRAME_EXIT) {
        write_opcode(e, DW_CFA_restore_state);
        track_cfa(e, &op->after);
    }
    write_cfa(e, &op->after);
    if (operation == BKS_FRAME_PUSH || operation == BKS_FRAME_SAVE)
        write_save(e, op);
    else if ((operation == BKS_FRAME_POP || operation == BKS_FRAME_RESTORE) && op->saved_depth)
        write_for_register(e, DW_CFA_restore, DW_CFA_restore_extended, op->step.reg);
    else if (operation == BKS_FRAME_SIGN || operation == BKS_FRAME_AUTHENTICATE)
        write_opcode(e, DW_CFA_AARCH64_negate_ra_state);
    else if (operation == BKS_FRAME_EPILOGUE && code_follows(frame, op, size))
        bks_write_u8(e->out, DW_CFA_remember_state);
}

void bks_frame_write_fde(const bks_frame *frame, uint64_t start, uint32_t size,
                         bks_eh_writer *writer) {
    const bks_cpu *cpu = frame->cpu;
    /* The last two bytes say where a call has pushed the return address. */
    const uint8_t entry_rules[] = {DW_CFA_def_cfa, cpu->sp, cpu->call_push,
                                   DW_CFA_offset | cpu->return_slot, 1};
    const bks_fde fde = {
        .cie = {.code_alignment = 1,
                .data_alignment = -SLOT_SIZE,
                .return_column = frame->cpu->return_slot,
                .program = {entry_rules, sizeof entry_rules - (cpu->call_push ? 0 : 2)},
                .personality = frame->personality,
                .personality_encoding = frame->personality ? DW_EH_PE_absptr : DW_EH_PE_omit,
                .lsda_encoding = frame->language_data ? DW_EH_PE_absptr : DW_EH_PE_omit},
        .start = start,
        .end = start + size,
        .lsda = frame->language_data};
    bks_eh_begin_fde(writer, &fde);
    emitter e = {.cpu = frame->cpu, .out = writer->out};
    const bks_frame_state entry = bks_frame_entry_state(frame->cpu);
    track_cfa(&e, &entry);
    for (const bks_frame_op *op = frame->ops; op < frame->ops + frame->count; op++) {
        e.wanted = bks_frame_offset(op, size);
        if (e.wanted < size)
            write_step(&e, frame, op, size);
    }
    bks_eh_end_fde(writer);
}
