#include "image/pe/pe.h"

#include "base/bisect.h"

bool bks_is_pe(bks_span bytes) {
    bks_reader reader = bks_reader_over(bytes);
    return bks_read_u16(&reader) == BKS_PE_DOS_MAGIC;
}

static void take_optional_header(bks_span bytes, bks_pe_optional_header *header) {
    (void)bks_span_copy(bytes, 0, header, bks_min(bytes.size, sizeof *header));
    for (size_t i = header->directory_count; i < BKS_PE_DIRECTORY_COUNT; i++)
        header->directories[i] = (bks_pe_directory){0, 0};
}

bks_status bks_pe_parse(bks_span bytes, bks_pe_form form, bks_pe *pe, bks_error *error) {
    *pe = (bks_pe){.coff = {.file = bytes, .symbol_size = BKS_COFF_SYMBOL_SIZE}, .form = form};
    if (!bks_is_pe(bytes))
        return bks_fail(error, BKS_ERROR_MALFORMED, "not a PE image");
    bks_reader reader = bks_reader_over(bytes);
    bks_reader_seek(&reader, BKS_PE_DOS_LINK_OFFSET);
    bks_reader_seek(&reader, bks_read_u32(&reader));
    if (bks_read_u32(&reader) != BKS_PE_SIGNATURE && !reader.failed)
        return bks_fail(error, BKS_ERROR_MALFORMED, "not a PE image: the signature is missing");
    bks_coff_header header;
    bks_read_bytes(&reader, &header, sizeof header);
    bks_span optional = bks_read_span(&reader, header.optional_size);
    pe->coff.sections = bks_read_span(&reader, header.section_count * sizeof(bks_coff_section));
    if (reader.failed)
        return bks_fail(error, BKS_ERROR_TRUNCATED, "the image ends within its PE headers");
    if (header.machine != BKS_COFF_AMD64)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "PE images for %s are not supported",
                        bks_coff_machine_name(header.machine));
    take_optional_header(optional, &pe->header);
    if (pe->header.magic != BKS_PE_MAGIC_64 ||
        optional.size < offsetof(bks_pe_optional_header, directories))
        return bks_fail(error, BKS_ERROR_MALFORMED, "the image has no PE32+ optional header");
    pe->coff.machine = header.machine;
    pe->coff.timestamp = header.timestamp;
    pe->coff.section_count = header.section_count;
    if (form == BKS_PE_FILE)
        (void)bks_coff_locate_symbols(&pe->coff, header.symbols_offset, header.symbol_count);
    return BKS_OK;
}

static uint32_t loaded_size(const bks_coff_section *section) {
    return section->virtual_size ? section->virtual_size : section->raw_size;
}

static uint64_t section_rva(const void *coff, size_t index) {
    bks_coff_section section;
    return bks_coff_section_at(coff, index, &section) ? section.rva : UINT64_MAX;
}

/* The loader insists on rising addresses, so a search will do, and bounds the cost of a read. */
static bool section_before(const bks_pe *pe, uint64_t rva, bks_coff_section *section) {
    size_t count = bks_bisect(&pe->coff, pe->coff.section_count, rva, section_rva);
    return count && bks_coff_section_at(&pe->coff, count - 1, section);
}

bool bks_pe_section_of(const bks_pe *pe, uint64_t rva, bks_coff_section *section) {
    return section_before(pe, rva, section) && rva - section->rva < loaded_size(section);
}

static uint64_t stored_size(const bks_coff_section *section) {
    return section->raw_offset ? bks_min(section->raw_size, loaded_size(section)) : 0;
}

static bks_span clipped(bks_span file, uint64_t offset, uint64_t end) {
    end = bks_min(end, file.size);
    return offset < end ? (bks_span){file.data + offset, end - offset} : (bks_span){NULL, 0};
}

bks_span bks_pe_from(const bks_pe *pe, uint64_t rva) {
    bks_coff_section section;
    if (pe->form == BKS_PE_LOADED)
        return clipped(pe->coff.file, rva, pe->header.image_size);
    if (!bks_pe_section_of(pe, rva, &section))
        return clipped(pe->coff.file, rva, pe->header.headers_size);
    return clipped(pe->coff.file, section.raw_offset + (rva - section.rva),
                   section.raw_offset + stored_size(&section));
}

bool bks_pe_view(const bks_pe *pe, uint64_t rva, uint64_t size, bks_span *bytes) {
    return bks_span_slice(bks_pe_from(pe, rva), 0, size, bytes);
}

bool bks_pe_directory_bytes(const bks_pe *pe, unsigned index, bks_span *bytes) {
    const bks_pe_directory *directory = &pe->header.directories[index];
    return bks_pe_view(pe, directory->rva, directory->rva ? directory->size : 0, bytes);
}

/* How many zeros the loader puts at `rva`, past a section's stored bytes. */
static uint64_t zero_fill_at(const bks_pe *pe, uint64_t rva) {
    enum { PAGE = 4096 };
    bks_coff_section section;
    if (pe->form != BKS_PE_FILE || !section_before(pe, rva, &section) ||
        rva - section.rva < stored_size(&section))
        return 0;
    uint64_t alignment = pe->header.section_alignment < PAGE ? 1 : PAGE;
    uint64_t end = bks_align_up((uint64_t)section.rva + loaded_size(&section), alignment);
    return rva < end ? end - rva : 0;
}

bool bks_pe_read(const bks_pe *pe, uint64_t rva, void *buffer, size_t length) {
    for (uint8_t *out = buffer; length;) {
        bks_span stored = bks_pe_from(pe, rva);
        size_t size = bks_min(stored.size ? stored.size : zero_fill_at(pe, rva), length);
        if (!size)
            return false;
        if (stored.size)
            memcpy(out, stored.data, size);
        else
            memset(out, 0, size);
        out += size;
        rva += size;
        length -= size;
    }
    return true;
}

bool bks_pe_parse_codeview(bks_span record, bks_pe_codeview *codeview) {
    bks_reader reader = bks_reader_over(record);
    bool is_rsds = bks_read_u32(&reader) == BKS_PE_CODEVIEW_RSDS;
    codeview->id = bks_read_span(&reader, BKS_PE_GUID_SIZE).data;
    codeview->age = bks_read_u32(&reader);
    codeview->path = bks_read_string(&reader);
    return is_rsds && !reader.failed;
}

enum { MOST_DEBUG_ENTRIES = 64 };

bool bks_pe_read_id(const bks_pe *pe, const bks_memory *memory, uint64_t base,
                    uint8_t id[BKS_PE_ID_SIZE]) {
    const bks_pe_directory *table = &pe->header.directories[BKS_PE_DIRECTORY_DEBUG];
    bks_pe_debug_entry entry;
    for (size_t i = 0; i < bks_min(table->size / sizeof entry, MOST_DEBUG_ENTRIES) &&
                       bks_memory_read(memory, base + table->rva + i * sizeof entry, &entry,
                                       sizeof entry) == BKS_OK;
         i++) {
        uint8_t record[sizeof "RSDS" + BKS_PE_ID_SIZE] = {0}; /* with an empty path */
        bks_pe_codeview codeview;
        if (entry.type == BKS_PE_DEBUG_CODEVIEW && entry.rva &&
            bks_memory_read(memory, base + entry.rva, record, sizeof record - 1) == BKS_OK &&
            bks_pe_parse_codeview((bks_span){record, sizeof record}, &codeview)) {
            memcpy(id, codeview.id, BKS_PE_ID_SIZE);
            return true;
        }
    }
    return false;
}

bool bks_pe_find_codeview(const bks_pe *pe, bks_pe_codeview *codeview) {
    bks_span entries;
    if (!bks_pe_directory_bytes(pe, BKS_PE_DIRECTORY_DEBUG, &entries))
        return false;
    bks_pe_debug_entry entry;
    for (size_t i = 0;
         i < MOST_DEBUG_ENTRIES && bks_span_copy(entries, i * sizeof entry, &entry, sizeof entry);
         i++) {
        bks_span record;
        bool present = pe->form == BKS_PE_FILE
                           ? bks_span_slice(pe->coff.file, entry.offset, entry.size, &record)
                           : entry.rva && bks_pe_view(pe, entry.rva, entry.size, &record);
        if (entry.type == BKS_PE_DEBUG_CODEVIEW && present && record.data &&
            bks_pe_parse_codeview(record, codeview))
            return true;
    }
    return false;
}

bool bks_pe_has_id(const bks_pe *pe, const uint8_t id[BKS_PE_ID_SIZE]) {
    bks_pe_codeview codeview;
    return bks_pe_find_codeview(pe, &codeview) && !memcmp(codeview.id, id, BKS_PE_ID_SIZE);
}

bks_pe_exports bks_pe_find_exports(const bks_pe *pe) {
    bks_pe_exports exports = {0};
    bks_pe_export_header header;
    uint32_t rva = pe->header.directories[BKS_PE_DIRECTORY_EXPORT].rva;
    if (!rva || !bks_pe_read(pe, rva, &header, sizeof header))
        return exports;
    if (header.name)
        exports.name = bks_span_string(bks_pe_from(pe, header.name), 0);
    if (bks_pe_view(pe, header.addresses, header.address_count * sizeof(uint32_t),
                    &exports.addresses) &&
        bks_pe_view(pe, header.names, header.name_count * sizeof(uint32_t), &exports.names) &&
        bks_pe_view(pe, header.ordinals, header.name_count * sizeof(uint16_t), &exports.ordinals))
        exports.count = header.name_count;
    return exports;
}

bool bks_pe_export_at(const bks_pe *pe, const bks_pe_exports *exports, size_t index,
                      bks_pe_export *found) {
    enum { LONGEST_NAME = 1 << 12 };
    uint32_t name;
    uint16_t ordinal;
    if (index >= exports->count ||
        !bks_span_copy(exports->names, index * sizeof name, &name, sizeof name) ||
        !bks_span_copy(exports->ordinals, index * sizeof ordinal, &ordinal, sizeof ordinal))
        return false;
    const char *text = bks_span_string(clipped(bks_pe_from(pe, name), 0, LONGEST_NAME), 0);
    *found = (bks_pe_export){text ? text : "", 0};
    (void)bks_span_copy(exports->addresses, ordinal * sizeof found->rva, &found->rva,
                        sizeof found->rva);
    /* A forwarder's address is that of a string within the export directory. */
    const bks_pe_directory *directory = &pe->header.directories[BKS_PE_DIRECTORY_EXPORT];
    if (found->rva - directory->rva < directory->size)
        found->rva = 0;
    return true;
}

void bks_pe_describe(const bks_pe *pe, uint64_t base, bks_module *module) {
    module->start = module->base = base;
    module->end = base + pe->header.image_size;
    module->flags |= BKS_MODULE_WIN64;
    const bks_pe_directory *table = &pe->header.directories[BKS_PE_DIRECTORY_EXCEPTION];
    bks_span bytes = {NULL, 0};
    (void)bks_pe_directory_bytes(pe, BKS_PE_DIRECTORY_EXCEPTION, &bytes);
    if (table->rva)
        module->sections[BKS_SECTION_PDATA] =
            (bks_section){base + table->rva, table->size, bytes.data};
    if (pe->form == BKS_PE_LOADED && bks_pe_view(pe, 0, pe->header.image_size, &bytes))
        module->sections[BKS_SECTION_XDATA] = (bks_section){base, bytes.size, bytes.data};
    bks_pe_codeview codeview;
    if (bks_pe_find_codeview(pe, &codeview)) {
        module->build_id = codeview.id;
        module->build_id_size = BKS_PE_ID_SIZE;
    }
}
