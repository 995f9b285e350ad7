/* A region's RVAs count from a base that its producer chose, usually the start of its code. Inside
 * an image the system counts them from the headers, so each one has to change. */
#include <stdlib.h>

#include "dll/image.h"
#include "format/win64/table.h"
#include "image/pe/placed.h"
#include "registry/record.h"

typedef struct mover {
    bks_dll_headers *dll;
    bks_dll_section *section; /* the last one, which `tables` will fill */
    bks_writer *tables, *changes;
    uint64_t old_base;
    bks_map thunks; /* a handler to the address of a jump to it */
    bool escapes;   /* something refers to memory that the image does not hold */
} mover;

/* Reads what was written to the region's blocks. */
static bks_status read_blocks(void *context, uint64_t address, void *buffer, size_t length) {
    const mover *m = context;
    for (const bks_dll_section *s = m->dll->sections; s < m->section; s++)
        if (bks_span_copy(s->bytes, address - m->dll->base - s->rva, buffer, length))
            return BKS_OK;
    return BKS_ERROR_UNMAPPED;
}

static uint32_t rebased(mover *m, uint32_t old) {
    uint64_t rva = m->old_base + old - m->dll->base;
    m->escapes |= rva > UINT32_MAX;
    return (uint32_t)rva;
}

/* The new value depends on the old bytes alone, so it does no harm to list a word twice. */
static void rebase_word(mover *m, uint64_t address) {
    bks_dll_change change = {.rva = (uint32_t)(address - m->dll->base)};
    m->escapes |= read_blocks(m, address, &change.original, sizeof change.original) != BKS_OK;
    change.value = rebased(m, change.original);
    bks_write_bytes(m->changes, &change, sizeof change);
}

static void rebase_unwind_info(mover *m, const bks_win64_tables *old, bks_win64_entry entry) {
    bks_win64_info info;
    bks_fault fault;
    bks_status status = bks_win64_read_info(old, entry, &info, &fault);
    for (unsigned depth = 0; status == BKS_OK;) {
        size_t size = info.flags & BKS_WIN64_CHAINED    ? sizeof info.chained
                      : info.flags & BKS_WIN64_HANDLERS ? sizeof info.handler
                                                        : 0;
        for (size_t at = 0; at < size; at += sizeof(uint32_t))
            rebase_word(m, info.address + info.tail_offset + at);
        status = bks_win64_follow_chain(old, &info, &depth, &fault);
    }
    m->escapes |= status != BKS_END || (entry.info & BKS_WIN64_INDIRECT);
}

/* Unwind info with data for a handler stays where it is, since other data may refer to it. */
static void rebase_in_place(mover *m, const bks_section *pdata) {
    const bks_memory memory = {.context = m, .read = read_blocks};
    const bks_win64_tables old = {m->old_base, pdata, &(bks_section){0}, &memory};
    bks_win64_entry entry;
    bks_fault fault;
    for (size_t i = 0; bks_win64_entry_at(&old, i, &entry, &fault) == BKS_OK; i++) {
        const bks_win64_entry moved = {rebased(m, entry.begin), rebased(m, entry.end),
                                       rebased(m, entry.info)};
        bks_write_bytes(m->tables, &moved, sizeof moved);
        rebase_unwind_info(m, &old, entry);
    }
}

static uint64_t end_of_tables(const mover *m) {
    return m->dll->base + m->section->rva + m->tables->size;
}

static uint64_t thunk_to(void *context, uint64_t handler) {
    static const uint8_t jump_through_next_word[] = {0xff, 0x25, 0, 0, 0, 0};
    mover *m = context;
    uint64_t thunk = bks_address(bks_map_get(&m->thunks, handler));
    if (thunk)
        return thunk;
    thunk = end_of_tables(m);
    bks_write_bytes(m->tables, jump_through_next_word, sizeof jump_through_next_word);
    bks_write_u64(m->tables, handler);
    m->section->flags |= BKS_SCN_EXECUTE;
    m->tables->failed |= !bks_map_put(&m->thunks, handler, bks_pointer(thunk));
    return thunk;
}

/* Thunks are appended meanwhile, which may move the buffer, so the copy is made elsewhere. */
static bks_status copy_in(mover *m, const bks_win64_tables *old, bks_error *error) {
    size_t start = m->tables->size;
    size_t size = old->pdata->size + old->xdata->size;
    uint8_t *copy = malloc(size);
    if (!copy)
        return bks_fail_no_memory(error);
    const bks_win64_destination to = {m->dll->base, end_of_tables(m) + old->pdata->size,
                                      copy,         copy + old->pdata->size,
                                      thunk_to,     m};
    (void)bks_write_zeros(m->tables, size);
    bks_status status = bks_win64_move(old, &to, error);
    bks_writer_patch(m->tables, start, copy, size);
    bks_map_deinit(&m->thunks, NULL);
    free(copy);
    return status;
}

/* Only the object knows where a handler's own data, and a thrown type's, hold RVAs. */
static void rebase_relocated_words(mover *m, bks_span object, uint64_t code) {
    bks_coff coff;
    bks_coff_section section;
    if (bks_coff_parse(object, &coff, NULL) != BKS_OK)
        return;
    for (size_t i = 0; bks_coff_section_at(&coff, i, &section); i++) {
        bks_span table;
        bks_coff_relocation relocation;
        if (!bks_coff_is_placed(&section) || !bks_coff_relocations(&coff, &section, &table))
            continue;
        for (size_t j = 0; bks_coff_relocation_at(table, j, &relocation); j++)
            if (relocation.type == BKS_REL_AMD64_ADDR32NB)
                rebase_word(m, code + section.rva + relocation.offset);
    }
}

bks_status bks_dll_add_tables(const bks_dll_request *request, bks_dll_headers *dll,
                              bks_writer *tables, bks_writer *changes, bks_error *error) {
    bks_span record = bks_record_span(request->record);
    const bks_section pdata = bks_record_section(record, BKS_ITEM_PDATA);
    const bks_section xdata = bks_record_section(record, BKS_ITEM_XDATA);
    const bks_win64_tables old = {pdata.address, &pdata, &xdata, NULL};
    mover m = {.dll = dll,
               .section = &dll->sections[dll->section_count - 1],
               .tables = tables,
               .changes = changes,
               .old_base = pdata.size ? pdata.address : request->record->start};
    bks_writer_align(tables, sizeof(uint32_t));
    dll->function_table =
        (bks_pe_directory){m.section->rva + (uint32_t)tables->size, (uint32_t)pdata.size};
    if (pdata.size && xdata.address % sizeof(uint32_t) == 0 && bks_win64_is_movable(&old))
        BKS_TRY(copy_in(&m, &old, error));
    else
        rebase_in_place(&m, &pdata);
    rebase_relocated_words(&m, bks_record_item(record, BKS_ITEM_OBJECT), request->record->start);
    if (m.escapes)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "its unwind tables refer to memory outside the region");
    return BKS_OK;
}
