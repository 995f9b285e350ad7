#include "dll/load.h"

#include <stdlib.h>

#include "os/file.h"

enum { CODE, RODATA, DATA, NOT_LOADED, ALIGNMENT = 16 };

static void die(const char *message) {
    (void)fprintf(stderr, "%s\n", message);
    (void)fflush(NULL);
    _Exit(1);
}

void must(bks_status status, const bks_error *error) {
    if (status != BKS_OK)
        die(error->message);
}

static size_t block_of(const bks_coff_section *section) {
    if (section->flags & (BKS_SCN_REMOVE | BKS_SCN_INFO | BKS_SCN_DISCARDABLE))
        return NOT_LOADED;
    return section->flags & BKS_SCN_CODE ? CODE : section->flags & BKS_SCN_WRITE ? DATA : RODATA;
}

void object_read(object *self, const char *path) {
    bks_error error;
    bks_span file;
    *self = (object){0};
    must(bks_os_map_file(path, &file, &error), &error);
    bks_write_bytes(&self->bytes, file.data, file.size);
    bks_os_unmap_file(file);
    must(bks_coff_parse(bks_writer_span(&self->bytes), &self->coff, &error), &error);
    size_t sizes[NOT_LOADED + 1] = {0};
    bks_coff_section section;
    for (size_t i = 0; bks_coff_section_at(&self->coff, i, &section); i++)
        sizes[block_of(&section)] += bks_align_up(section.raw_size, ALIGNMENT);
    self->layout =
        (bks_layout){sizes[CODE], ALIGNMENT, sizes[RODATA], ALIGNMENT, sizes[DATA], ALIGNMENT};
}

static uint8_t *writable(const bks_region *region, const bks_coff_section *section) {
    const bks_block *blocks[] = {&region->code, &region->rodata, &region->data};
    const bks_block *block = blocks[block_of(section)];
    uint64_t address = bks_address(region->code.address) + section->rva;
    return (uint8_t *)block->write + (address - bks_address(block->address));
}

static void place(object *self, const bks_region *region) {
    uint64_t next[] = {bks_address(region->code.address), bks_address(region->rodata.address),
                       bks_address(region->data.address)};
    bks_coff_section section;
    bks_span bytes;
    for (size_t i = 0; bks_coff_section_at(&self->coff, i, &section); i++) {
        if (block_of(&section) == NOT_LOADED || !section.raw_size)
            continue;
        section.rva = (uint32_t)(next[block_of(&section)] - bks_address(region->code.address));
        next[block_of(&section)] += bks_align_up(section.raw_size, ALIGNMENT);
        size_t header = (size_t)(self->coff.sections.data - self->bytes.data) + i * sizeof section;
        bks_writer_patch(&self->bytes, header, &section, sizeof section);
        if (bks_coff_section_bytes(&self->coff, &section, &bytes) && bytes.size)
            memcpy(writable(region, &section), bytes.data, bytes.size);
    }
}

static uint32_t offset_of(const object *self, const bks_coff_symbol *symbol) {
    bks_coff_section section = {0};
    if (!bks_coff_section_at(&self->coff, (size_t)symbol->section - 1, &section))
        die("the object has an undefined symbol");
    return section.rva + symbol->value;
}

static void relocate(const object *self, const bks_region *region,
                     const bks_coff_section *section) {
    bks_span table = {0};
    bks_coff_relocation r;
    bks_coff_symbol symbol = {0};
    (void)bks_coff_relocations(&self->coff, section, &table);
    for (size_t i = 0; bks_coff_relocation_at(table, i, &r); i++) {
        (void)bks_coff_symbol_at(&self->coff, r.symbol, &symbol);
        uint64_t value = 0;
        size_t size = r.type == BKS_REL_AMD64_ADDR64 ? sizeof(uint64_t) : sizeof(uint32_t);
        memcpy(&value, writable(region, section) + r.offset, size);
        value += offset_of(self, &symbol);
        if (r.type == BKS_REL_AMD64_ADDR64)
            value += bks_address(region->code.address);
        else if (r.type != BKS_REL_AMD64_ADDR32NB)
            value -= section->rva + r.offset + size + (r.type - BKS_REL_AMD64_REL32);
        memcpy(writable(region, section) + r.offset, &value, size);
    }
}

void object_link(object *self, const bks_region *region) {
    place(self, region);
    self->pdata.size = 0;
    bks_coff_section section;
    for (size_t i = 0; bks_coff_section_at(&self->coff, i, &section); i++) {
        if (block_of(&section) == NOT_LOADED || !section.raw_size)
            continue;
        relocate(self, region, &section);
        if (!strncmp(section.name, ".pdata", sizeof section.name))
            bks_write_bytes(&self->pdata, writable(region, &section), section.raw_size);
    }
    self->description = (bks_description){
        .size = sizeof self->description,
        .pdata = {self->pdata.data, self->pdata.size, bks_address(region->code.address)},
        .xdata = {region->rodata.write, region->rodata.size, bks_address(region->rodata.address)},
        .object = {self->bytes.data, self->bytes.size, 0}};
}

void *object_symbol(const object *self, const bks_region *region, const char *name) {
    bks_coff_symbol symbol;
    for (size_t i = 0; bks_coff_symbol_at(&self->coff, i, &symbol); i += 1U + symbol.aux_count)
        if (bks_coff_name_is(symbol.name, name))
            return (uint8_t *)region->code.address + offset_of(self, &symbol);
    die("the object lacks the symbol");
    return NULL;
}

void object_deinit(object *self) {
    bks_writer_deinit(&self->bytes);
    bks_writer_deinit(&self->pdata);
}
