/* Following an object's relocations. */
#include "object/format.h"

static const bks_file_symbol *symbol_of(const bks_object_file *object,
                                        const bks_file_relocation *relocation) {
    if (relocation->symbol >= BKS_ITEM_COUNT(object->symbols, bks_file_symbol))
        return NULL;
    return BKS_ITEMS(object->symbols, bks_file_symbol) + relocation->symbol;
}

uint64_t bks_file_symbol_address(const bks_file_symbol *symbol) {
    const bks_file_section *home = symbol->section;
    if (!home)
        return symbol->address;
    if (bks_file_section_is_placed(home))
        return home->address + symbol->offset;
    return home->is_loadable ? 0 : symbol->offset;
}

void bks_relocation_apply(const bks_relocation_kind *kind, uint64_t target, uint64_t place,
                          uint8_t *field) {
    uint64_t value = kind->base == BKS_RELOCATION_FROM_PLACE ? target - place : target;
    memcpy(field, &value, kind->size);
}

void bks_object_file_relocate(bks_object_file *object, const bks_file_section *section,
                              uint64_t address, uint8_t *bytes) {
    bks_file_relocation relocation;
    for (size_t i = 0; object->format->relocation_at(object, section, i, &relocation); i++) {
        const bks_file_symbol *symbol = symbol_of(object, &relocation);
        const bks_relocation_kind *kind = relocation.kind;
        if (!symbol || !kind || !bks_fits(relocation.offset, kind->size, section->bytes.size))
            continue;
        bks_relocation_apply(kind, bks_file_symbol_address(symbol) + relocation.addend,
                             address + relocation.offset, bytes + relocation.offset);
    }
}

bks_span bks_object_file_copy(bks_object_file *object, const bks_file_section *section,
                              uint64_t address) {
    if (!section->relocations.size || !section->bytes.size)
        return section->bytes;
    uint8_t *copy = bks_scratch_take(&object->scratch, section->bytes.size);
    if (!copy)
        return (bks_span){NULL, 0};
    memcpy(copy, section->bytes.data, section->bytes.size);
    bks_object_file_relocate(object, section, address, copy);
    return (bks_span){copy, section->bytes.size};
}

uint8_t *bks_object_file_code(bks_object_file *object, bks_code_run run) {
    uint64_t size = run.end - run.start;
    uint8_t *code =
        bks_object_file_spend(object, size) ? bks_scratch_take(&object->scratch, size) : NULL;
    if (!code)
        return NULL;
    memset(code, 0, size);
    const bks_placed_section *all = BKS_ITEMS(object->placed, bks_placed_section);
    size_t end = bks_count_below(&object->placed, sizeof *all, run.end);
    for (size_t i = bks_count_below(&object->placed, sizeof *all, run.start); i < end; i++) {
        const bks_file_section *section = all[i].section;
        if (!section->is_code)
            continue;
        if (!section->bytes.size || !bks_object_file_spend(object, section->relocations.size))
            return NULL;
        uint8_t *place = code + (section->address - run.start);
        memcpy(place, section->bytes.data, section->bytes.size);
        bks_object_file_relocate(object, section, section->address, place);
    }
    return code;
}

static uint64_t own_target(const bks_file_symbol *symbol, uint64_t addend) {
    bool is_placed = symbol->section && bks_file_section_is_placed(symbol->section);
    return is_placed ? bks_file_symbol_address(symbol) + addend : 0;
}

bks_status bks_object_file_references(bks_object_file *object, const bks_file_section *section,
                                      bks_writer *references, bks_error *error) {
    if (!bks_object_file_spend(object, section->bytes.size + section->relocations.size))
        return bks_fail(error, BKS_ERROR_LIMIT, "the object's sections overlap");
    bks_file_relocation relocation;
    for (size_t i = 0; object->format->relocation_at(object, section, i, &relocation); i++) {
        if (!relocation.kind)
            return bks_fail_at(error, BKS_ERROR_UNSUPPORTED, relocation.offset,
                               "section %.100s has a relocation of the unknown type %" PRIu32,
                               section->name, relocation.type);
        const bks_file_symbol *symbol = symbol_of(object, &relocation);
        if (!symbol || !bks_fits(relocation.offset, relocation.kind->size, section->bytes.size))
            return bks_fail_at(error, BKS_ERROR_MALFORMED, relocation.offset,
                               "section %.100s has a relocation past its end or to no symbol",
                               section->name);
        const bks_file_reference reference = {relocation.offset, symbol, relocation.addend,
                                              own_target(symbol, relocation.addend),
                                              relocation.kind};
        if (relocation.kind->size && !BKS_APPEND(*references, reference))
            return bks_fail_no_memory(error);
    }
    bks_sort_by_start(references, sizeof(bks_file_reference));
    return BKS_OK;
}

/* The loader knows of what another object defines, which includes data that it dropped from this
 * one as a repeat. Code that it dropped takes its tables with it. */
bks_status bks_object_file_table_references(bks_object_file *object,
                                            const bks_file_section *section, bks_writer *references,
                                            bks_error *error) {
    BKS_TRY(bks_object_file_references(object, section, references, error));
    BKS_FOR_EACH (bks_file_reference, reference, *references) {
        const bks_file_symbol *symbol = reference->symbol;
        if (reference->target || !object->find_symbol || !*symbol->name ||
            (symbol->section && symbol->section->is_code))
            continue;
        uint64_t address = object->find_symbol(object->context, symbol->name);
        reference->target = address ? address + reference->addend : 0;
    }
    return BKS_OK;
}

const bks_file_reference *bks_reference_within(const bks_writer *references, uint64_t start,
                                               uint64_t end) {
    size_t index = bks_count_below(references, sizeof(bks_file_reference), start);
    if (index == BKS_ITEM_COUNT(*references, bks_file_reference))
        return NULL;
    const bks_file_reference *found = BKS_ITEMS(*references, bks_file_reference) + index;
    return found->offset < end ? found : NULL;
}

const char *bks_reference_name(const bks_file_reference *reference) {
    const bks_file_symbol *symbol = reference->symbol;
    return *symbol->name || !symbol->section ? symbol->name : symbol->section->name;
}
