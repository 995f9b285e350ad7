#include "shared_object/image.h"

#include "image/elf/loaded.h"
#include "image/elf/write.h"
#include "object/object.h"
#include "os/self.h"
#include "publish/debug_info.h"

enum { TABLE_ALIGNMENT = 8, CODE_ALIGNMENT = 16 };
enum { SHT_HASH = 5, SHT_DYNAMIC = 6, PT_GNU_STACK = 0x6474e551, MAX_SEGMENTS = 8 };
/* Sections that others refer to come first, so that their numbers are known. */
enum { NOTE_SECTION = 1, TEXT_SECTION, NAMES_SECTION, SYMBOLS_SECTION };

typedef struct builder {
    bks_shared_object *image;
    bks_writer *file;
    bks_contents contents;
    bks_writer segments, sections, section_names;
    uint64_t bias; /* from an offset in the file to an address, in the segment being written */
} builder;

/* Appends a section whose alignment the file has already. */
static bks_elf_section add_section(builder *b, const char *name, bks_elf_section section,
                                   bks_span contents) {
    section.name = (uint32_t)b->section_names.size;
    bks_write_string(&b->section_names, name);
    section.offset = b->file->size;
    section.size = contents.size;
    section.address = section.flags & BKS_SHF_ALLOC ? b->bias + section.offset : 0;
    bks_write_bytes(b->file, contents.data, contents.size);
    (void)BKS_APPEND(b->sections, section);
    return section;
}

/* Frees `contents`. */
static bks_elf_section add_table(builder *b, const char *name, bks_elf_section section,
                                 bks_writer *contents) {
    section.alignment = TABLE_ALIGNMENT;
    section.flags |= BKS_SHF_ALLOC;
    bks_writer_align(b->file, TABLE_ALIGNMENT);
    section = add_section(b, name, section, bks_writer_span(contents));
    b->file->failed |= contents->failed;
    bks_writer_deinit(contents);
    return section;
}

/* From `offset` to the end of the file so far. */
static void add_segment(builder *b, uint32_t type, uint32_t flags, uint64_t offset,
                        uint64_t alignment) {
    uint64_t size = b->file->size - offset;
    const bks_elf_segment segment = {type, flags, offset,   b->bias + offset, b->bias + offset,
                                     size, size,  alignment};
    (void)BKS_APPEND(b->segments, segment);
}

static void add_headers(builder *b) {
    static const char owner[] = "GNU";
    const uint32_t sizes[] = {sizeof owner, BKS_BUILD_ID_SIZE, BKS_NT_GNU_BUILD_ID};
    bks_writer note = {0};
    bks_write_bytes(&note, sizes, sizeof sizes);
    bks_write_string(&note, owner);
    bks_write_bytes(&note, b->image->build_id, BKS_BUILD_ID_SIZE);
    b->bias = b->image->record->start - b->image->page_size;
    (void)bks_write_zeros(b->file, sizeof(bks_elf_header) + MAX_SEGMENTS * sizeof(bks_elf_segment));
    const bks_elf_section section = add_section(
        b, ".note.gnu.build-id",
        (bks_elf_section){.type = BKS_SHT_NOTE, .flags = BKS_SHF_ALLOC, .alignment = sizeof *sizes},
        bks_writer_span(&note));
    b->file->failed |= note.failed;
    bks_writer_deinit(&note);
    add_segment(b, BKS_PT_LOAD, BKS_PF_R, 0, b->image->page_size);
    add_segment(b, BKS_PT_NOTE, BKS_PF_R, section.offset, section.alignment);
}

static void add_code(builder *b) {
    const bks_registry_region *record = b->image->record;
    bks_writer_align(b->file, b->image->page_size);
    b->image->code_offset = b->file->size;
    (void)add_section(b, ".text",
                      (bks_elf_section){.type = BKS_SHT_PROGBITS,
                                        .flags = BKS_SHF_ALLOC | BKS_SHF_EXECINSTR,
                                        .alignment = CODE_ALIGNMENT},
                      (bks_span){bks_pointer(record->start), record->code_size});
    add_segment(b, BKS_PT_LOAD, BKS_PF_R | BKS_PF_X, b->image->code_offset, b->image->page_size);
}

/* dladdr() reads the dynamic symbols alone, and every other tool falls back on them. */
static void add_symbols(builder *b, bks_writer *dynamic) {
    enum { COUNTS = 2 };
    const uint32_t count = (uint32_t)b->contents.function_count + 1;
    const uint32_t bucket_count = count / 2 | 1;
    bks_writer names = {0}, symbols = {0}, hash = {0};
    bks_write_u8(&names, 0);
    (void)bks_write_zeros(&symbols, sizeof(bks_elf_symbol));
    uint32_t *words =
        bks_write_zeros(&hash, ((size_t)COUNTS + bucket_count + count) * sizeof *words);
    for (uint32_t i = 1; i < count && words; i++) {
        const bks_named_code f = bks_contents_function(&b->contents, i - 1);
        const bks_elf_symbol symbol = {
            (uint32_t)names.size, BKS_STB_GLOBAL << 4 | BKS_STT_FUNC, 0, TEXT_SECTION, f.start,
            f.end - f.start};
        (void)BKS_APPEND(symbols, symbol);
        bks_write_string(&names, f.name);
        uint32_t *bucket = &words[COUNTS + bks_elf_hash(f.name) % bucket_count];
        words[COUNTS + bucket_count + i] = *bucket;
        *bucket = i;
    }
    bks_writer_patch(&hash, 0, (const uint32_t[COUNTS]){bucket_count, count},
                     COUNTS * sizeof *words);
    const bks_elf_section tables[] = {
        {.type = BKS_SHT_STRTAB},
        {.type = BKS_SHT_DYNSYM,
         .link = NAMES_SECTION,
         .info = 1,
         .entry_size = sizeof(bks_elf_symbol)},
        {.type = SHT_HASH, .link = SYMBOLS_SECTION, .entry_size = sizeof *words}};
    const bks_elf_section strings = add_table(b, ".dynstr", tables[0], &names);
    const bks_elf_section entries = add_table(b, ".dynsym", tables[1], &symbols);
    const bks_elf_section index = add_table(b, ".hash", tables[2], &hash);
    const bks_elf_dynamic tags[] = {{BKS_DT_HASH, index.address},
                                    {BKS_DT_STRTAB, strings.address},
                                    {BKS_DT_SYMTAB, entries.address},
                                    {BKS_DT_STRSZ, strings.size},
                                    {BKS_DT_SYMENT, sizeof(bks_elf_symbol)},
                                    {0}};
    bks_write_bytes(dynamic, tags, sizeof tags);
}

static void add_frames(builder *b) {
    bks_cfi cfi = bks_record_frames(b->image->record);
    if (!cfi.section.size)
        return;
    const bks_elf_section kind = {
        .type = BKS_SHT_PROGBITS, .flags = BKS_SHF_ALLOC, .alignment = TABLE_ALIGNMENT};
    bks_writer_align(b->file, TABLE_ALIGNMENT);
    cfi.section.address = add_section(b, ".eh_frame", kind, bks_section_span(&cfi.section)).address;
    bks_writer header = {0};
    bks_cfi_write_linker_header(&cfi, b->bias + bks_align_up(b->file->size, TABLE_ALIGNMENT),
                                &header);
    add_segment(b, BKS_PT_GNU_EH_FRAME, BKS_PF_R,
                add_table(b, ".eh_frame_hdr", kind, &header).offset, sizeof(uint32_t));
}

static void add_data(builder *b) {
    bks_shared_object *image = b->image;
    bks_writer dynamic = {0};
    bks_writer_align(b->file, image->page_size);
    image->rodata_offset = b->file->size;
    b->bias = bks_address(image->rodata.address) - image->rodata_offset;
    bks_write_bytes(b->file, image->rodata.address, image->rodata.size);
    add_symbols(b, &dynamic);
    add_frames(b);
    add_segment(b, BKS_PT_LOAD, BKS_PF_R, image->rodata_offset, image->page_size);

    /* valgrind reads a file's symbols only once a part of it is mapped writable. */
    b->bias += image->page_size;
    const bks_elf_section kind = {.type = SHT_DYNAMIC,
                                  .flags = BKS_SHF_WRITE,
                                  .link = NAMES_SECTION,
                                  .entry_size = sizeof(bks_elf_dynamic)};
    uint64_t offset = add_table(b, ".dynamic", kind, &dynamic).offset;
    add_segment(b, BKS_PT_LOAD, BKS_PF_R | BKS_PF_W, offset, image->page_size);
    add_segment(b, BKS_PT_DYNAMIC, BKS_PF_R | BKS_PF_W, offset, TABLE_ALIGNMENT);
    image->end = bks_align_up(b->bias + b->file->size, image->page_size);

    /* Without it the loader would make every stack executable. */
    const bks_elf_segment stack = {.type = PT_GNU_STACK, .flags = BKS_PF_R | BKS_PF_W};
    (void)BKS_APPEND(b->segments, stack);
}

static void add_debug_section(builder *b, const char *name, bks_span contents) {
    if (contents.size)
        (void)add_section(b, name, (bks_elf_section){.type = BKS_SHT_PROGBITS, .alignment = 1},
                          contents);
}

/* The compiler's own DWARF has variables and types too. Returns false if there is none. */
static bool copy_dwarf(builder *b) {
    static const char prefix[] = ".debug_";
    enum { MOST_SECTIONS = 64 };
    bks_span bytes = bks_record_item(bks_record_span(b->image->record), BKS_ITEM_OBJECT);
    bks_object_file object = {0};
    bks_status status =
        bks_is_elf(bytes) ? bks_object_file_open(&object, bytes, NULL) : BKS_ERROR_NOT_FOUND;
    if (status == BKS_OK)
        status = bks_object_file_place(&object, NULL);
    b->file->failed |= status == BKS_ERROR_NO_MEMORY;
    bool has_dwarf = status == BKS_OK && bks_object_file_find(&object, ".debug_info");
    for (size_t i = 0, copied = 0; has_dwarf && i < object.section_count && copied < MOST_SECTIONS;
         i++) {
        const bks_file_section *section = &object.sections[i];
        if (!section->bytes.size || strncmp(section->name, prefix, sizeof prefix - 1) != 0)
            continue;
        size_t offset = b->file->size;
        add_debug_section(b, section->name, section->bytes);
        if (!b->file->failed)
            bks_object_file_relocate(&object, section, 0, b->file->data + offset);
        copied++;
    }
    bks_object_file_deinit(&object);
    return has_dwarf;
}

static void make_dwarf(builder *b) {
    bks_debug_info debug = {0};
    bks_debug_info_add(&debug, &b->contents);
    const char *const names[] = {".debug_abbrev", ".debug_info", ".debug_line"};
    bks_writer *parts[] = {&debug.abbrev, &debug.info, &debug.line};
    for (size_t i = 0; i < BKS_COUNT(parts); i++) {
        add_debug_section(b, names[i], bks_writer_span(parts[i]));
        b->file->failed |= parts[i]->failed;
        bks_writer_deinit(parts[i]);
    }
}

static void finish(builder *b) {
    const bks_elf_section names =
        add_section(b, ".shstrtab", (bks_elf_section){.type = BKS_SHT_STRTAB, .alignment = 1},
                    (bks_span){NULL, 0});
    bks_write_bytes(b->file, b->section_names.data, b->section_names.size);
    const uint64_t names_size = b->file->size - names.offset;
    bks_writer_patch(&b->sections,
                     b->sections.size - sizeof names + offsetof(bks_elf_section, size), &names_size,
                     sizeof names_size);
    bks_elf_finish_file(b->file, BKS_ET_DYN, BKS_HOST_CPU.elf_machine, &b->segments, &b->sections);
}

bks_status bks_shared_object_write(bks_shared_object *image, bks_error *error) {
    builder b = {.image = image, .file = &image->file, .contents = bks_contents_of(image->record)};
    (void)bks_write_zeros(&b.sections, sizeof(bks_elf_section));
    bks_write_u8(&b.section_names, 0);
    add_headers(&b);
    add_code(&b);
    add_data(&b);
    if (!copy_dwarf(&b))
        make_dwarf(&b);
    bks_writer *lists[] = {&b.segments, &b.sections, &b.section_names};
    if (!b.segments.failed && !b.sections.failed)
        finish(&b);
    for (size_t i = 0; i < BKS_COUNT(lists); i++) {
        b.file->failed |= lists[i]->failed;
        bks_writer_deinit(lists[i]);
    }
    return b.file->failed ? bks_fail_no_memory(error) : BKS_OK;
}
