#include "image/macho/macho.h"
#include "roots/file.h"

/* Any number of functions may share one long name. */
enum { HASHED_NAME = 1024, COMPARED_NAME = 1 << 16 };

/* Mach-O puts an underscore before the name that the source gave. */
static const char *source_name(const char *name) { return name + (*name == '_'); }

static bks_status relocate(bks_file_map *found, const bks_macho *macho,
                           const bks_macho_section *section, bks_error *error) {
    bks_macho_relocation relocation;
    for (size_t i = 0; i < section->relocation_count; i++) {
        if (!bks_macho_relocation_at(macho, section, i, &relocation))
            return bks_fail(error, BKS_ERROR_TRUNCATED, "the file lacks its relocations' bytes");
        bks_mapped_function *function =
            bks_map_section_function_at(found->section, relocation.offset);
        bks_macho_symbol symbol;
        if (!function || !relocation.has_symbol)
            continue;
        if (!relocation.is_pointer || !bks_macho_symbol_at(macho, relocation.symbol, &symbol))
            return bks_fail_at(error, BKS_ERROR_MALFORMED, function->field,
                               "the stack map has a relocation that gives no address");
        if (!function->view.address)
            function->view.name = source_name(symbol.name);
        bks_mapped_function_move(function, function->view.address + symbol.address);
    }
    return BKS_OK;
}

static uint64_t hash_name(const char *name) {
    size_t length = 0;
    while (length < HASHED_NAME && name[length])
        length++;
    return bks_hash_bytes(name, length);
}

/* A pointer to a weak function is bound by its name. */
static bks_status follow_pointers(bks_file_map *found, const bks_macho *macho, bks_error *error) {
    bks_macho_symbol symbol;
    for (size_t i = 0; bks_macho_symbol_at(macho, i, &symbol); i++)
        if (symbol.is_defined && !bks_file_map_note(found, hash_name(symbol.name), i))
            return bks_fail_no_memory(error);
    for (size_t i = 0; i < found->section->function_count; i++) {
        bks_mapped_function *function = &found->section->functions[i];
        uint64_t address;
        const char *import;
        if (!bks_macho_decode_pointer(macho, function->view.address, &address, &import))
            return bks_fail_at(error, BKS_ERROR_UNSUPPORTED, function->field,
                               "the stack map has a chained fixup of an unknown form");
        if (import) {
            function->view.name = source_name(import);
            if (bks_macho_symbol_at(macho, bks_file_map_symbol(found, hash_name(import)),
                                    &symbol) &&
                strncmp(symbol.name, import, COMPARED_NAME) == 0)
                address = symbol.address;
        }
        bks_mapped_function_move(function, address);
    }
    bks_map_deinit(&found->symbols, NULL);
    return BKS_OK;
}

static bks_status name_functions(bks_file_map *found, const bks_macho *macho, bks_error *error) {
    bks_macho_symbol symbol;
    /* The assembler labels the start of each section ltmpN. */
    for (size_t i = 0; bks_macho_symbol_at(macho, i, &symbol); i++)
        if (symbol.is_defined && strncmp(symbol.name, "ltmp", 4) != 0 &&
            !bks_file_map_note(found, symbol.address, i))
            return bks_fail_no_memory(error);
    for (size_t i = 0; i < found->section->function_count; i++) {
        bks_mapped_function *function = &found->section->functions[i];
        if (!function->view.name &&
            bks_macho_symbol_at(macho, bks_file_map_symbol(found, function->view.address), &symbol))
            function->view.name = source_name(symbol.name);
        if (!found->is_linked)
            bks_mapped_function_move(function, 0);
    }
    return BKS_OK;
}

bks_status bks_file_map_read_macho(bks_span file, bks_file_map *found, bks_error *error) {
    bks_macho macho;
    bks_macho_section section;
    BKS_TRY(bks_macho_parse(file, &macho, error));
    if (!bks_macho_find_section(&macho, "__llvm_stackmaps", &section))
        return bks_file_map_missing(error);
    found->arch = macho.arch;
    found->is_linked = !macho.is_object;
    found->address = section.address;
    BKS_TRY(bks_file_map_parse(
        found, bks_span_slice(file, section.offset, section.size, &found->bytes), error));
    BKS_TRY(found->is_linked ? follow_pointers(found, &macho, error)
                             : relocate(found, &macho, &section, error));
    return name_functions(found, &macho, error);
}
