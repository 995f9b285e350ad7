#include "image/elf/elf.h"
#include "locate/debug_frame.h"
#include "tables/tables.h"

/* Each row replays its entry's program from the start, so listing one is quadratic. */
enum { LONGEST_LISTED_PROGRAM = 1 << 16 };

static const char *name_of(const bks_cfi *cfi) {
    return cfi->is_debug_frame ? ".debug_frame" : ".eh_frame";
}

static bks_status fail(const bks_cfi *cfi, bks_status status, const bks_fault *fault,
                       bks_error *error) {
    return bks_fail_at(error, status, fault->where, "broken %s: %s", name_of(cfi), fault->what);
}

static bks_status decode(bks_tables *tables, const bks_cfi *cfi, const bks_fde *fde, uint64_t pc,
                         bks_row *row, bks_error *error) {
    bks_fault fault;
    bks_status status = bks_cfi_row(cfi, fde, pc, row, &fault);
    bks_tables_show_entry(tables, name_of(cfi), fde->start, fde->end);
    return status == BKS_OK ? status : fail(cfi, status, &fault, error);
}

static bks_status next(bks_tables *tables, bks_row *row, bks_error *error) {
    bks_elf_tables *elf = &tables->elf;
    while (tables->pc >= tables->end) {
        if (elf->section == BKS_COUNT(elf->sections))
            return BKS_END;
        const bks_cfi *cfi = &elf->sections[elf->section];
        bks_fault fault;
        uint64_t before = elf->offset;
        bks_status status = bks_cfi_next_fde(cfi, &elf->offset, &elf->fde, &fault);
        if (status == BKS_OK) {
            tables->pc = elf->fde.start;
            tables->end = elf->fde.end;
            continue;
        }
        if (status == BKS_END || elf->offset <= before) {
            elf->section++;
            elf->offset = 0;
        }
        if (status != BKS_END)
            return fail(cfi, status, &fault, error);
    }
    if (elf->fde.program.size + elf->fde.cie.program.size > LONGEST_LISTED_PROGRAM)
        return bks_fail(error, BKS_ERROR_LIMIT,
                        "the entry for 0x%" PRIx64 " is over 64 KiB, too long to list", tables->pc);
    return decode(tables, &elf->sections[elf->section], &elf->fde, tables->pc, row, error);
}

static bks_status find(bks_tables *tables, uint64_t address, bks_row *row, bks_error *error) {
    for (size_t i = 0; i < BKS_COUNT(tables->elf.sections); i++) {
        const bks_cfi *cfi = &tables->elf.sections[i];
        bks_fde fde;
        bks_fault fault;
        bks_status status = bks_cfi_find_fde(cfi, NULL, address, &fde, &fault);
        if (status == BKS_OK)
            return decode(tables, cfi, &fde, address, row, error);
        if (status != BKS_ERROR_NOT_FOUND)
            return fail(cfi, status, &fault, error);
    }
    return BKS_ERROR_NOT_FOUND;
}

static void take_eh_frame(const bks_elf *elf, bks_cfi *cfi) {
    bks_elf_section section;
    bks_span bytes;
    if (bks_elf_find_section(elf, name_of(cfi), &section) &&
        bks_elf_section_bytes(elf, &section, &bytes) && !(section.flags & BKS_SHF_COMPRESSED))
        cfi->section = (bks_section){section.address, bytes.size, bytes.data};
}

/* A file without section headers still has the segment that leads to .eh_frame. */
static void take_segment(const bks_elf *elf, bks_cfi *cfi) {
    bks_elf_segment segment;
    bks_span bytes;
    uint64_t address;
    bks_fault ignored;
    if (!bks_elf_find_segment(elf, BKS_PT_GNU_EH_FRAME, &segment) ||
        !bks_span_slice(elf->file, segment.offset, segment.file_size, &bytes) ||
        bks_cfi_header_target(&(bks_section){segment.address, bytes.size, bytes.data}, NULL,
                              &address, &ignored) != BKS_OK)
        return;
    for (size_t i = 0; bks_elf_segment_at(elf, i, &segment); i++) {
        uint64_t into = address - segment.address;
        if (segment.type == BKS_PT_LOAD && into < segment.file_size &&
            bks_span_slice(elf->file, segment.offset, segment.file_size, &bytes))
            cfi->section = (bks_section){address, bytes.size - into, bytes.data + into};
    }
}

static bks_status init_dwarf(bks_tables *tables, const bks_elf *elf, bks_error *error) {
    tables->next = next;
    tables->find = find;
    bks_cfi *sections = tables->elf.sections;
    sections[0] = (bks_cfi){.cpu = tables->cpu};
    sections[1] = (bks_cfi){.cpu = tables->cpu, .is_debug_frame = true};
    take_eh_frame(elf, &sections[0]);
    if (!elf->section_count)
        take_segment(elf, &sections[0]);
    bks_span frames;
    bks_status status = bks_read_debug_frame(elf, &frames, &tables->unpacked, error);
    if (status != BKS_OK && (status == BKS_ERROR_NO_MEMORY || !sections[0].section.size)) {
        bks_error_prefix(error, ".debug_frame");
        return status;
    }
    sections[1].section = (bks_section){0, frames.size, frames.data};
    if (sections[0].section.size || sections[1].section.size)
        return BKS_OK;
    return bks_fail(error, BKS_ERROR_NOT_FOUND, "the file holds no .eh_frame or .debug_frame");
}

bks_status bks_tables_init_elf(bks_tables *tables, bks_span file, bks_error *error) {
    bks_elf elf;
    BKS_TRY(bks_elf_parse(file, &elf, error));
    tables->cpu = bks_cpu_for_elf(elf.header.machine);
    if (!tables->cpu) {
        const char *name = bks_elf_machine_name(elf.header.machine);
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "ELF files for %s are not supported",
                        name ? name : "this CPU");
    }
    if (elf.header.type != BKS_ET_EXEC && elf.header.type != BKS_ET_DYN)
        return bks_fail(error, BKS_ERROR_UNSUPPORTED, "not an executable or a shared library");
    /* Each but the last gives BKS_END to leave the file to the next. */
    static bks_status (*const formats[])(bks_tables *, const bks_elf *, bks_error *) = {
        BKS_WITH_IA64(bks_tables_init_ia64) init_dwarf};
    bks_status status = BKS_END;
    for (size_t i = 0; i < BKS_COUNT(formats) && status == BKS_END; i++)
        status = formats[i](tables, &elf, error);
    return status;
}
