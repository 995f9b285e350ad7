#include "object/format.h"
#include "object/link.h"

typedef enum block_kind { CODE, RODATA, DATA } block_kind;

enum { WORD = 8, JUMP_SIZE = 8, DISTANCE_SIZE = 4, TRAP = 0xcc };
enum { LARGEST_COMMON_ALIGNMENT = 32 }; /* as in Microsoft's linker */
enum { LONGEST_SORTED_NAME = 256 };

static const char import_prefix[] = "__imp_";

/* A section, a common symbol, or a table of ours. */
typedef struct piece {
    uint64_t *address;
    const bks_file_section *section; /* or NULL */
    block_kind block;
    size_t offset;
} piece;

typedef struct imported {
    bks_file_symbol *symbol;
    uint64_t target;
} imported;

static bks_status too_large(bks_error *error) {
    return bks_fail(error, BKS_ERROR_LIMIT,
                    "the object's sections or names are too large for its size");
}

static void lay_out(bks_link *link, piece *item, uint64_t size, uint64_t alignment) {
    bks_layout *layout = &link->layout;
    size_t *sizes[] = {&layout->code_size, &layout->rodata_size, &layout->data_size};
    size_t *alignments[] = {&layout->code_alignment, &layout->rodata_alignment,
                            &layout->data_alignment};
    item->offset = bks_align_up(*sizes[item->block], alignment);
    *sizes[item->block] = item->offset + size;
    *alignments[item->block] = bks_max(*alignments[item->block], alignment);
}

static void add_piece(bks_link *link, piece item, uint64_t size, uint64_t alignment) {
    lay_out(link, &item, size, alignment);
    (void)BKS_APPEND(link->pieces, item);
}

static bool is_zeroed(const bks_file_section *section) {
    return section->size && !section->bytes.size;
}

static bks_status check_section(const bks_file_section *section, bks_error *error) {
    if (bks_starts_with(section->name, ".CRT$") || bks_starts_with(section->name, ".ctors") ||
        bks_starts_with(section->name, ".dtors"))
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "section %.100s lists constructors or destructors, which nothing would "
                        "run: call them from a function of your own",
                        section->name);
    if (is_zeroed(section) && (section->is_code || !section->is_writable))
        return bks_fail(error, BKS_ERROR_MALFORMED, "section %.100s has a size and no contents",
                        section->name);
    return BKS_OK;
}

static block_kind block_of(const bks_file_section *section) {
    if (section->is_code)
        return CODE;
    return section->is_writable ? DATA : RODATA;
}

static bool is_xdata(const bks_file_section *section) {
    return bks_starts_with(section->name, ".xdata");
}

/* Unwind info comes first, and zeros last, where a backing DLL need not store them. Programs count
 * on "table$a" lying right before "table$b". */
static int by_name(const void *a, const void *b) {
    const bks_file_section *left = ((const piece *)a)->section;
    const bks_file_section *right = ((const piece *)b)->section;
    int order = is_xdata(right) - is_xdata(left);
    if (!order)
        order = is_zeroed(left) - is_zeroed(right);
    if (!order)
        order = strncmp(left->name, right->name, LONGEST_SORTED_NAME);
    return order ? order : bks_compare(bks_address(left), bks_address(right));
}

static bks_status add_sections(bks_link *link, bks_error *error) {
    for (size_t i = 0; i < link->file.section_count; i++) {
        bks_file_section *section = &link->file.sections[i];
        const piece item = {&section->address, section, block_of(section), 0};
        if (!section->is_loadable)
            continue;
        BKS_TRY(check_section(section, error));
        (void)BKS_APPEND(link->pieces, item);
    }
    bks_sort(&link->pieces, sizeof(piece), by_name);
    BKS_FOR_EACH (piece, item, link->pieces) {
        lay_out(link, item, item->section->size, item->section->alignment);
        if (is_xdata(item->section))
            link->xdata_size = link->layout.rodata_size;
    }
    return BKS_OK;
}

/* For mingw, a common symbol's alignment is among the linker's options, as -aligncomm:"name",LOG2.
 * The largest of them suits every symbol. */
static uint64_t stated_common_alignment(bks_object_file *file) {
    static const char option[] = "-aligncomm:";
    const bks_file_section *section = bks_object_file_find(file, ".drectve");
    if (!section)
        return 1;
    const char *text =
        bks_scratch_text(&file->scratch, (const char *)section->bytes.data, section->bytes.size);
    uint64_t largest = 0;
    while (text) {
        text = strstr(text, option);
        text = text ? strchr(text, ',') : NULL;
        if (text)
            largest = bks_max(largest, strtoul(text + 1, NULL, 10));
    }
    return BKS_BIT(bks_min(largest, 31));
}

static bks_status add_commons(bks_link *link, bks_error *error) {
    const uint64_t stated_alignment = stated_common_alignment(&link->file);
    BKS_FOR_EACH (bks_file_symbol, symbol, link->file.symbols) {
        if (!strcmp(symbol->name, "_tls_index"))
            return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                            "the object uses thread-local variables, which are not supported");
        if (symbol->origin != BKS_SYMBOL_COMMON)
            continue;
        uint64_t alignment = stated_alignment;
        while (alignment < bks_min(symbol->size, LARGEST_COMMON_ALIGNMENT))
            alignment *= 2;
        add_piece(link, (piece){&symbol->address, NULL, DATA, 0}, symbol->size, alignment);
    }
    return BKS_OK;
}

static size_t index_of(const bks_link *link, const bks_file_symbol *symbol) {
    return (size_t)(symbol - BKS_ITEMS(link->file.symbols, bks_file_symbol));
}

static bks_status add_import(bks_link *link, size_t index, bks_error *error) {
    bks_object_file *file = &link->file;
    imported item = {BKS_ITEMS(file->symbols, bks_file_symbol) + index, 0};
    const char *name = item.symbol->name;
    if (!bks_object_file_spend(file, strlen(name)))
        return too_large(error);
    /* The DLL backing moves the base after we have finished, or leaves it if the DLL is refused. */
    if (!strcmp(name, "__ImageBase"))
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "the object takes the address of __ImageBase, which is not supported");
    if (bks_starts_with(name, import_prefix))
        name += strlen(import_prefix);
    if (file->find_symbol)
        item.target = file->find_symbol(file->context, name);
    if (!item.target && item.symbol->origin != BKS_SYMBOL_OPTIONAL)
        return bks_fail(error, BKS_ERROR_NOT_FOUND,
                        "the object needs %.300s, and find_symbol has no address for it", name);
    if (!BKS_APPEND(link->imports, item))
        return bks_fail_no_memory(error);
    link->import_numbers[index] = (uint32_t)BKS_ITEM_COUNT(link->imports, imported);
    return BKS_OK;
}

static bks_status note_reference(bks_link *link, const bks_file_section *section,
                                 const bks_file_reference *reference, bks_error *error) {
    const bks_file_symbol *symbol = reference->symbol;
    if (reference->kind->type == BKS_REL_AMD64_SECREL)
        return bks_fail_at(error, BKS_ERROR_UNSUPPORTED, reference->offset,
                           "section %.100s has a relocation that counts from a section's start",
                           section->name);
    if (symbol->section ? !symbol->section->is_loadable : symbol->origin == BKS_SYMBOL_NOWHERE)
        return bks_fail_at(error, BKS_ERROR_MALFORMED, reference->offset,
                           "section %.100s refers to \"%.100s\", which is never loaded",
                           section->name, bks_reference_name(reference));
    size_t index = index_of(link, symbol);
    bool is_import = symbol->origin == BKS_SYMBOL_NEEDED || symbol->origin == BKS_SYMBOL_OPTIONAL;
    return is_import && !link->import_numbers[index] ? add_import(link, index, error) : BKS_OK;
}

/* Compilers list symbols that the code never uses, such as _fltused, so only references count. */
static bks_status find_imports(bks_link *link, const bks_file_section *section, bks_error *error) {
    bks_writer references = {0};
    bks_status status = bks_object_file_references(&link->file, section, &references, error);
    BKS_FOR_EACH (const bks_file_reference, reference, references)
        if (status == BKS_OK)
            status = note_reference(link, section, reference, error);
    bks_writer_deinit(&references);
    return status;
}

bks_status bks_link_plan(bks_link *link, bks_error *error) {
    bks_object_file *file = &link->file;
    if (file->format != &bks_coff_object_format)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED,
                        "only COFF objects can be loaded, and this is ELF: is the target triple "
                        "x86_64-pc-windows-msvc?");
    link->import_numbers =
        calloc(BKS_ITEM_COUNT(file->symbols, bks_file_symbol) + 1, sizeof *link->import_numbers);
    if (!link->import_numbers)
        return bks_fail_no_memory(error);
    BKS_TRY(add_sections(link, error));
    BKS_TRY(add_commons(link, error));
    BKS_FOR_EACH (const piece, item, link->pieces)
        if (item->section)
            BKS_TRY(find_imports(link, item->section, error));
    size_t count = BKS_ITEM_COUNT(link->imports, imported);
    add_piece(link, (piece){&link->jumps, NULL, CODE, 0}, count * JUMP_SIZE, JUMP_SIZE);
    add_piece(link, (piece){&link->words, NULL, RODATA, 0}, count * WORD, WORD);
    if (!bks_object_file_spend(file, link->layout.code_size + link->layout.rodata_size))
        return too_large(error);
    return link->pieces.failed ? bks_fail_no_memory(error) : BKS_OK;
}

static uint8_t *writable(const bks_block *block, uint64_t address) {
    return (uint8_t *)block->write + (address - bks_address(block->address));
}

static void write_imports(const bks_link *link, const bks_region *region) {
    static const uint8_t jump_through_word[] = {0xff, 0x25};
    uint64_t jump = link->jumps;
    uint64_t word = link->words;
    BKS_FOR_EACH (const imported, item, link->imports) {
        uint32_t distance = (uint32_t)(word - (jump + sizeof jump_through_word + DISTANCE_SIZE));
        uint8_t *code = writable(&region->code, jump);
        memcpy(code, jump_through_word, sizeof jump_through_word);
        memcpy(code + sizeof jump_through_word, &distance, sizeof distance);
        memcpy(writable(&region->rodata, word), &item->target, WORD);
        item->symbol->address =
            bks_starts_with(item->symbol->name, import_prefix) ? word : item->target;
        jump += JUMP_SIZE;
        word += WORD;
    }
}

/* Before any other 32-bit distance in code comes a ModRM byte, which none of these can be. */
static bool is_branch(const bks_file_section *section, const bks_file_reference *reference) {
    enum { CALL = 0xe8, JUMP = 0xe9, JUMP_IF = 0x80, CONDITION = 0x0f };
    if (!section->is_code || !reference->offset || reference->addend + DISTANCE_SIZE != 0)
        return false;
    uint8_t opcode = section->bytes.data[reference->offset - 1];
    return opcode == CALL || opcode == JUMP || (opcode & ~CONDITION) == JUMP_IF;
}

static bool is_in_reach(uint64_t target, uint64_t place) {
    return target - place + BKS_BIT(31) <= UINT32_MAX;
}

static bks_status resolve(const bks_link *link, const bks_file_section *section,
                          const bks_file_reference *reference, uint64_t *target, bks_error *error) {
    const bks_file_symbol *symbol = reference->symbol;
    uint32_t number = link->import_numbers[index_of(link, symbol)];
    bool has_jump = number && !bks_starts_with(symbol->name, import_prefix);
    uint64_t jump = link->jumps + (uint64_t)(number - 1) * JUMP_SIZE + reference->addend;
    *target = bks_file_symbol_address(symbol) + reference->addend;
    if (reference->kind->type == BKS_REL_AMD64_ADDR32NB) {
        *target = (has_jump ? jump : *target) - link->file.image_base;
        return BKS_OK;
    }
    if (reference->kind->base != BKS_RELOCATION_FROM_PLACE ||
        is_in_reach(*target, section->address + reference->offset))
        return BKS_OK;
    if (!has_jump || !is_branch(section, reference))
        return bks_fail(
            error, BKS_ERROR_LIMIT,
            "section %.100s refers to %.200s by a 32-bit distance, which does not reach "
            "it: compile for the large code model, or declare it dllimport",
            section->name, bks_reference_name(reference));
    *target = jump;
    return BKS_OK;
}

static bks_status write_section(bks_link *link, const bks_file_section *section, uint8_t *bytes,
                                bks_error *error) {
    memcpy(bytes, section->bytes.data, section->bytes.size);
    bks_writer references = {0};
    bks_status status = bks_object_file_references(&link->file, section, &references, error);
    BKS_FOR_EACH (const bks_file_reference, reference, references) {
        uint64_t target;
        if (status == BKS_OK)
            status = resolve(link, section, reference, &target, error);
        if (status == BKS_OK)
            bks_relocation_apply(reference->kind, target, section->address + reference->offset,
                                 bytes + reference->offset);
    }
    bks_writer_deinit(&references);
    return status;
}

static bks_status describe(bks_link *link, const bks_region *region, bks_error *error) {
    bks_object_file *file = &link->file;
    bks_description *description = &link->part.description;
    const bks_code_run run = {file->image_base, file->image_base + region->code.size};
    BKS_TRY(bks_object_file_place(file, error));
    BKS_TRY(bks_object_file_read_source(file, error));
    BKS_TRY(bks_object_file_read_tables(file, error));
    BKS_TRY(bks_object_file_describe(file, run, &link->part, error));
    /* Unwind info with handlers is used in place, but a dump should need only the record. */
    if (description->pdata.size && !description->xdata.size)
        description->xdata = (bks_bytes){region->rodata.write, link->xdata_size,
                                         bks_address(region->rodata.address)};
    /* Even without CodeView: a backing DLL needs the relocations, to move RVAs to its base. */
    description->object = (bks_bytes){bks_object_file_coff_for(file, run), file->file.size, 0};
    if (file->scratch.failed)
        return bks_fail_no_memory(error);
    return description->object.data ? BKS_OK : too_large(error);
}

bks_status bks_link_write(bks_link *link, const bks_region *region, bks_error *error) {
    const bks_block *blocks[] = {&region->code, &region->rodata, &region->data};
    link->file.image_base = bks_address(region->code.address);
    memset(region->code.write, TRAP, region->code.size);
    if (region->rodata.size)
        memset(region->rodata.write, 0, region->rodata.size);
    BKS_FOR_EACH (const piece, item, link->pieces) {
        /* A symbol in an empty block needs an address, and only the code is sure to have one. */
        block_kind block = blocks[item->block]->size ? item->block : CODE;
        *item->address = bks_address(blocks[block]->address) + item->offset;
    }
    write_imports(link, region);
    BKS_FOR_EACH (const piece, item, link->pieces)
        if (item->section && item->section->bytes.size)
            BKS_TRY(write_section(link, item->section,
                                  writable(blocks[item->block], *item->address), error));
    return describe(link, region, error);
}

void bks_link_deinit(bks_link *link) {
    bks_object_part_deinit(&link->part);
    bks_object_file_deinit(&link->file);
    bks_writer_deinit(&link->pieces);
    bks_writer_deinit(&link->imports);
    free(link->import_numbers);
}
