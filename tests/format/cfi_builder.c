#include "format/cfi_builder.h"

#include "support/unit.h"

static void write_value(bks_writer *table, uint8_t encoding, uint64_t value) {
    if ((encoding & DW_EH_PE_FORMAT_MASK) == DW_EH_PE_uleb128)
        bks_write_uleb(table, value);
    else if ((encoding & DW_EH_PE_FORMAT_MASK) == DW_EH_PE_sleb128)
        bks_write_sleb(table, (int64_t)value);
    else
        bks_write_bytes(table, &value, bks_encoded_size(encoding));
}

static size_t begin_entry(table_form form, bks_writer *table) {
    if (form.is_64_bit)
        bks_write_u32(table, UINT32_MAX);
    (void)bks_write_zeros(table, form.is_64_bit ? 8 : 4);
    return table->size;
}

static void end_entry(table_form form, bks_writer *table, size_t body) {
    uint64_t length = table->size - body;
    size_t size = form.is_64_bit ? 8 : 4;
    bks_writer_patch(table, body - size, &length, size);
}

void build_table(table_form form, bks_span program, bks_writer *table) {
    size_t id_size = form.is_64_bit && form.is_debug_frame ? 8 : 4;
    uint64_t id = form.is_debug_frame ? UINT64_MAX : 0;
    size_t body = begin_entry(form, table);
    bks_write_bytes(table, &id, id_size);
    bks_write_u8(table, form.version ? form.version : 1);
    bks_write_string(table, form.is_debug_frame ? "" : form.is_signal ? "zRS" : "zR");
    if (form.version == 4)
        bks_write_u16(table, 8);
    bks_write_bytes(table, (uint8_t[]){1, 0x78, BKS_X86_RIP}, 3);
    if (!form.is_debug_frame)
        bks_write_bytes(table, (uint8_t[]){1, form.encoding}, 2);
    bks_write_bytes(table,
                    (uint8_t[]){DW_CFA_def_cfa, BKS_X86_RSP, 8, DW_CFA_offset | BKS_X86_RIP, 1}, 5);
    end_entry(form, table, body);

    body = begin_entry(form, table);
    id = form.is_debug_frame ? 0 : body;
    bks_write_bytes(table, &id, id_size);
    if (form.encoding == DW_EH_PE_aligned)
        bks_writer_align(table, 8);
    /* An indirect pointer goes through the last word of the stack. */
    uint64_t start = form.encoding & DW_EH_PE_indirect ? STACK + 8 * (STACK_WORDS - 1) : CODE;
    if ((form.encoding & DW_EH_PE_BASE_MASK) == DW_EH_PE_pcrel)
        start -= TABLE + table->size;
    write_value(table, form.encoding, start);
    write_value(table, form.encoding, CODE_SIZE);
    if (!form.is_debug_frame)
        bks_write_u8(table, 0);
    bks_write_bytes(table, program.data, program.size);
    end_entry(form, table, body);
}

static bks_status read_toy(void *context, uint64_t address, void *buffer, size_t length) {
    const toy *self = context;
    bks_span stack = {(const uint8_t *)self->stack, sizeof self->stack};
    return bks_span_copy(stack, address - STACK, buffer, length) ||
                   bks_span_copy(bks_writer_span(&self->table), address - TABLE, buffer, length)
               ? BKS_OK
               : BKS_ERROR_UNMAPPED;
}

static bks_status find_in_toy(void *context, uint64_t pc, bks_module *module) {
    const toy *self = context;
    if (pc - CODE >= CODE_SIZE)
        return BKS_ERROR_NOT_FOUND;
    module->start = CODE;
    module->end = CODE + CODE_SIZE;
    if (self->is_debug_frame)
        module->sections[BKS_SECTION_DEBUG_FRAME] =
            (bks_section){0, self->table.size, self->table.data};
    else
        module->sections[BKS_SECTION_EH_FRAME] = (bks_section){TABLE, self->table.size, NULL};
    return BKS_OK;
}

void toy_init(toy *self, table_form form, bks_span program) {
    *self = (toy){.is_debug_frame = form.is_debug_frame};
    build_table(form, program, &self->table);
    for (size_t i = 0; i < STACK_WORDS; i++)
        self->stack[i] = 0x500 + i;
    self->stack[STACK_WORDS - 1] = CODE;
    const bks_accessors accessors = {.size = sizeof accessors,
                                     .arch = BKS_ARCH_X86_64,
                                     .read = read_toy,
                                     .find_module = find_in_toy};
    assert_ok(bks_target_create(&accessors, self, &self->target, NULL));
}

void toy_deinit(toy *self) {
    bks_target_destroy(self->target);
    bks_writer_deinit(&self->table);
}

void toy_cursor(toy *self, uint64_t offset, bks_cursor *cursor) {
    bks_registers registers = {.known = BKS_BIT(BKS_X86_RIP + 1) - 1};
    for (uint64_t i = 0; i < BKS_X86_RIP; i++)
        registers.value[i] = 0x100 * i;
    registers.value[BKS_X86_RBP] = STACK + 8 * 8;
    registers.value[BKS_X86_RSP] = STACK;
    registers.value[BKS_X86_RIP] = CODE + offset;
    bks_cursor_init(cursor, self->target, &registers, 0);
}
