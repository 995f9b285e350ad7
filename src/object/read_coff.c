/* A COFF object's sections, symbols and relocations. */
#include "object/format.h"

enum { ALIGNMENT_SHIFT = 20, ALIGNMENT_MASK = 0xf, DEFAULT_ALIGNMENT = 16 };
enum { SHORT_NAME_SIZE = 8, SCN_COMDAT = 0x1000 };

/* A name in the string table ends, since our copy of the file ends in a zero byte. */
static const char *name_of(bks_object_file *object, bks_coff_name name) {
    if (name.length > SHORT_NAME_SIZE)
        return name.text;
    const char *copy = bks_scratch_text(&object->scratch, name.text, (size_t)name.length);
    return copy ? copy : "";
}

static bks_status parse_section(bks_object_file *object, size_t index,
                                const bks_coff_section *header, bks_error *error) {
    bks_file_section *section = &object->sections[index];
    section->name = name_of(object, bks_coff_section_name(&object->coff, index));
    if (!bks_coff_section_bytes(&object->coff, header, &section->bytes) ||
        !bks_coff_relocations(&object->coff, header, &section->relocations))
        return bks_fail(error, BKS_ERROR_TRUNCATED, "the object ends within its section %.100s",
                        section->name);
    unsigned alignment = header->flags >> ALIGNMENT_SHIFT & ALIGNMENT_MASK;
    section->alignment = alignment ? BKS_BIT(alignment - 1) : DEFAULT_ALIGNMENT;
    section->size = header->raw_size;
    section->is_code = (header->flags & BKS_SCN_CODE) && section->size;
    section->is_loadable = !(header->flags & (BKS_SCN_REMOVE | BKS_SCN_INFO | BKS_SCN_DISCARDABLE));
    section->is_writable = header->flags & BKS_SCN_WRITE;
    return BKS_OK;
}

static void set_origin(const bks_coff_symbol *entry, bks_file_symbol *symbol) {
    if (entry->section == BKS_COFF_ABSOLUTE) {
        symbol->origin = BKS_SYMBOL_ABSOLUTE;
        symbol->address = entry->value;
    } else if (entry->section == BKS_COFF_UNDEFINED && symbol->is_global && entry->value) {
        symbol->origin = BKS_SYMBOL_COMMON;
        symbol->size = entry->value;
    } else if (entry->section == BKS_COFF_UNDEFINED && symbol->is_global) {
        symbol->origin = BKS_SYMBOL_NEEDED;
    }
}

static void add_symbol(bks_object_file *object, const bks_coff_symbol *entry) {
    bks_coff_section home;
    bool is_defined = bks_coff_section_at(&object->coff, (size_t)entry->section - 1, &home);
    bks_file_symbol symbol = {.name = name_of(object, entry->name),
                              .section = is_defined ? &object->sections[entry->section - 1] : NULL,
                              .offset = entry->value,
                              .size = UINT64_MAX,
                              .is_function = entry->type == BKS_COFF_TYPE_FUNCTION,
                              .is_global = entry->storage_class == BKS_COFF_CLASS_EXTERNAL ||
                                           entry->storage_class == BKS_COFF_CLASS_WEAK_EXTERNAL,
                              .is_unique = is_defined && !(home.flags & SCN_COMDAT) &&
                                           entry->storage_class == BKS_COFF_CLASS_EXTERNAL};
    set_origin(entry, &symbol);
    if (entry->storage_class == BKS_COFF_CLASS_FILE && entry->aux.size) {
        const char *name =
            bks_scratch_text(&object->scratch, (const char *)entry->aux.data, entry->aux.size);
        symbol.is_source_file = name != NULL;
        symbol.name = name ? name : "";
    }
    (void)BKS_APPEND(object->symbols, symbol);
    /* Relocations count the auxiliary records too. */
    const bks_file_symbol filler = {.name = ""};
    for (unsigned i = 0; i < entry->aux_count; i++)
        (void)BKS_APPEND(object->symbols, filler);
}

/* A weak symbol names another that stands in if nothing else defines it. LLVM makes that one up: at
 * the weak definition if there is one, and otherwise at 0. */
static void follow_weak_symbol(bks_object_file *object, size_t index, bks_span aux) {
    static const char made_up[] = ".weak.";
    bks_file_symbol *all = BKS_ITEMS(object->symbols, bks_file_symbol);
    uint32_t other;
    if (!bks_span_copy(aux, 0, &other, sizeof other) ||
        other >= BKS_ITEM_COUNT(object->symbols, bks_file_symbol))
        return;
    bks_file_symbol *weak = &all[index];
    bks_file_symbol *stand_in = &all[other];
    if (stand_in->section) {
        weak->origin = BKS_SYMBOL_NOWHERE;
        weak->section = stand_in->section;
        weak->offset = stand_in->offset;
        weak->is_function |= stand_in->is_function; /* GNU as gives the stand-in no type */
        stand_in->is_function &= strncmp(stand_in->name, made_up, strlen(made_up)) != 0;
    } else if (stand_in->origin == BKS_SYMBOL_ABSOLUTE && !stand_in->address) {
        weak->origin = BKS_SYMBOL_OPTIONAL;
    }
}

static bks_status parse(bks_object_file *object, bks_error *error) {
    object->cpu = &bks_cpu_win64;
    BKS_TRY(bks_coff_parse(object->file, &object->coff, error));
    BKS_TRY(bks_object_file_add_sections(object, object->coff.section_count, error));
    bks_coff_section header;
    for (size_t i = 0; bks_coff_section_at(&object->coff, i, &header); i++)
        BKS_TRY(parse_section(object, i, &header, error));
    bks_coff_symbol entry;
    for (size_t i = 0; bks_coff_symbol_at(&object->coff, i, &entry); i += 1U + entry.aux_count)
        add_symbol(object, &entry);
    if (object->symbols.failed)
        return bks_fail_no_memory(error);
    for (size_t i = 0; bks_coff_symbol_at(&object->coff, i, &entry); i += 1U + entry.aux_count)
        if (entry.storage_class == BKS_COFF_CLASS_WEAK_EXTERNAL && !entry.section)
            follow_weak_symbol(object, i, entry.aux);
    return BKS_OK;
}

static const bks_relocation_kind *kind_of(uint16_t type) {
    /* An RVA counts as an address here; those who read any know. So does an offset in a section,
     * which is right for the debug sections, since they lie at 0. */
    static const bks_relocation_kind kinds[] = {
        {0, 0, BKS_RELOCATION_SYMBOL},
        {BKS_REL_AMD64_ADDR64, 8, BKS_RELOCATION_SYMBOL},
        {BKS_REL_AMD64_ADDR32NB, 4, BKS_RELOCATION_SYMBOL},
        {BKS_REL_AMD64_SECREL, 4, BKS_RELOCATION_SYMBOL},
        {BKS_REL_AMD64_REL32, 4, BKS_RELOCATION_FROM_PLACE}};
    if (type > BKS_REL_AMD64_REL32 && type <= BKS_REL_AMD64_REL32_5)
        type = BKS_REL_AMD64_REL32;
    for (size_t i = 0; i < BKS_COUNT(kinds); i++)
        if (kinds[i].type == type)
            return &kinds[i];
    return NULL;
}

static bool relocation_at(const bks_object_file *object, const bks_file_section *section,
                          size_t index, bks_file_relocation *relocation) {
    bks_coff_relocation entry;
    (void)object;
    if (!bks_coff_relocation_at(section->relocations, index, &entry))
        return false;
    const bks_relocation_kind *kind = kind_of(entry.type);
    *relocation = (bks_file_relocation){entry.offset, 0, entry.symbol, entry.type, kind};
    if (kind)
        (void)bks_span_copy(section->bytes, entry.offset, &relocation->addend, kind->size);
    /* A distance counts from the end of the instruction. */
    if (kind && kind->base == BKS_RELOCATION_FROM_PLACE)
        relocation->addend = (uint64_t)((int64_t)(int32_t)relocation->addend - kind->size -
                                        (entry.type - kind->type));
    return true;
}

const bks_object_format bks_coff_object_format = {parse, relocation_at, NULL,
                                                  bks_object_read_win64};

const uint8_t *bks_object_file_coff_for(bks_object_file *object, bks_code_run run) {
    uint8_t *copy = bks_object_file_spend(object, object->file.size)
                        ? bks_scratch_take(&object->scratch, object->file.size)
                        : NULL;
    if (!copy)
        return NULL;
    memcpy(copy, object->file.data, object->file.size);
    uint8_t *table = copy + (object->coff.sections.data - object->file.data);
    bks_coff_section header;
    for (size_t i = 0; bks_coff_section_at(&object->coff, i, &header); i++) {
        const bks_file_section *section = &object->sections[i];
        uint64_t offset = section->address - run.start;
        uint64_t reach = section->is_code ? run.end - run.start : INT32_MAX;
        bool is_near = bks_file_section_is_placed(section) && offset < reach;
        header.rva = is_near ? (uint32_t)offset : 0;
        if (!is_near && (header.flags & BKS_SCN_CODE))
            header.flags |= BKS_SCN_REMOVE;
        memcpy(table + i * sizeof header, &header, sizeof header);
    }
    return copy;
}
