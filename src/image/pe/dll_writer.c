#include "image/pe/dll_writer.h"

enum { FILE_ALIGNMENT = 512, HEADERS_SIZE = 1024, DOS_HEADER_SIZE = 64 };

static bks_pe_optional_header optional_header_of(const bks_dll_headers *dll) {
    enum { LINKER = 14, WINDOWS_VISTA = 6, SUBSYSTEM_CONSOLE = 3, NX_COMPATIBLE = 0x100 };
    enum { USUAL_RESERVE = 1 << 20, USUAL_COMMIT = 1 << 12 };
    const bks_dll_section *last = &dll->sections[dll->section_count - 1];
    bks_pe_optional_header header = {
        .magic = BKS_PE_MAGIC_64,
        .linker_major = LINKER,
        .code_size = (uint32_t)bks_align_up(dll->sections[0].bytes.size, FILE_ALIGNMENT),
        .code_base = dll->sections[0].rva,
        .image_base = dll->base,
        .section_alignment = dll->alignment,
        .file_alignment = FILE_ALIGNMENT,
        .os_major = WINDOWS_VISTA,
        .subsystem_major = WINDOWS_VISTA,
        .image_size = (uint32_t)bks_align_up(last->rva + last->size, dll->alignment),
        .headers_size = HEADERS_SIZE,
        .subsystem = SUBSYSTEM_CONSOLE,
        .dll_characteristics = NX_COMPATIBLE,
        .stack_reserve = USUAL_RESERVE,
        .stack_commit = USUAL_COMMIT,
        .heap_reserve = USUAL_RESERVE,
        .heap_commit = USUAL_COMMIT,
        .directory_count = BKS_PE_DIRECTORY_COUNT};
    if (dll->function_table.size)
        header.directories[BKS_PE_DIRECTORY_EXCEPTION] = dll->function_table;
    header.directories[BKS_PE_DIRECTORY_DEBUG] =
        (bks_pe_directory){dll->debug_entry, sizeof(bks_pe_debug_entry)};
    return header;
}

static void write_headers(const bks_dll_headers *dll, bks_writer *out) {
    /* Without relocations the loader must use our base or fail, and can never move the code. */
    enum { NO_RELOCATIONS = 1, EXECUTABLE = 2, LARGE_ADDRESSES = 0x20, IS_DLL = 0x2000 };
    bks_write_u16(out, BKS_PE_DOS_MAGIC);
    (void)bks_write_zeros(out, BKS_PE_DOS_LINK_OFFSET - sizeof(uint16_t));
    bks_write_u32(out, DOS_HEADER_SIZE);
    bks_write_u32(out, BKS_PE_SIGNATURE);
    const bks_pe_optional_header optional = optional_header_of(dll);
    const bks_coff_header header = {.machine = BKS_COFF_AMD64,
                                    .section_count = (uint16_t)dll->section_count,
                                    .timestamp = dll->timestamp,
                                    .optional_size = sizeof optional,
                                    .characteristics =
                                        NO_RELOCATIONS | EXECUTABLE | LARGE_ADDRESSES | IS_DLL};
    bks_write_bytes(out, &header, sizeof header);
    bks_write_bytes(out, &optional, sizeof optional);
}

static const bks_dll_section *holder_of(const bks_dll_headers *dll, uint64_t rva, size_t size) {
    for (const bks_dll_section *s = dll->sections; s < dll->sections + dll->section_count; s++)
        if (bks_fits(rva - s->rva, size, s->bytes.size))
            return s;
    return NULL;
}

void bks_dll_patch(const bks_dll_headers *dll, bks_writer *file, uint64_t rva, uint32_t value) {
    const bks_dll_section *section = holder_of(dll, rva, sizeof value);
    if (section)
        bks_writer_patch(file, section->offset + (rva - section->rva), &value, sizeof value);
}

/* A debug entry gives its data's place in the file as well as in memory. */
static void complete_debug_entry(const bks_dll_headers *dll, bks_writer *out) {
    bks_pe_debug_entry entry;
    const bks_dll_section *section = holder_of(dll, dll->debug_entry, sizeof entry);
    if (section &&
        bks_span_copy(section->bytes, dll->debug_entry - section->rva, &entry, sizeof entry))
        bks_dll_patch(dll, out, dll->debug_entry + offsetof(bks_pe_debug_entry, offset),
                      (uint32_t)section->offset + (entry.rva - section->rva));
}

void bks_dll_write(bks_dll_headers *dll, bks_writer *out) {
    write_headers(dll, out);
    size_t offset = HEADERS_SIZE;
    for (bks_dll_section *s = dll->sections; s < dll->sections + dll->section_count; s++) {
        bks_coff_section header = {.virtual_size = s->size,
                                   .rva = s->rva,
                                   .raw_size =
                                       (uint32_t)bks_align_up(s->bytes.size, FILE_ALIGNMENT),
                                   .raw_offset = (uint32_t)offset,
                                   .flags = s->flags};
        memcpy(header.name, s->name, bks_min(strlen(s->name), sizeof header.name));
        bks_write_bytes(out, &header, sizeof header);
        s->offset = offset;
        offset += header.raw_size;
    }
    bks_writer_align(out, HEADERS_SIZE);
    for (size_t i = 0; i < dll->section_count; i++) {
        bks_write_bytes(out, dll->sections[i].bytes.data, dll->sections[i].bytes.size);
        bks_writer_align(out, FILE_ALIGNMENT);
    }
    complete_debug_entry(dll, out);
}
