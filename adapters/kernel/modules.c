/* A loadable module, from its struct module. */
#include <elf.h>

#include "state.h"

/* Indexes of module.mem, which replaced core_layout and init_layout in Linux 6.4. */
enum { AREA_TEXT = 0, AREA_RODATA = 2, AREA_INIT_TEXT = 4 };
enum { ORC_ADDRESS_SIZE = 4, ORC_ENTRY_SIZE = 6 };
enum { MAX_NAME = 512, MAX_MODULE_SYMBOLS = 1 << 20, MAX_AREA_SIZE = 1 << 28 };

static uint64_t area_of(const kernel *self, const code *unit, unsigned index) {
    const fields *has = &self->fields;
    if (has->module_areas.size)
        return unit->address + has->module_areas.offset + (uint64_t)index * has->area.size;
    return unit->address + (index == AREA_INIT_TEXT ? has->module_init : has->module_core).offset;
}

static void read_text_range(kernel *self, uint64_t area, uint64_t *start, uint64_t *end) {
    *start = peek(self, area, self->fields.area_base);
    *end = *start + smaller(peek(self, area, self->fields.area_text_size), MAX_AREA_SIZE);
}

void module_read(kernel *self, code *unit) {
    const fields *has = &self->fields;
    bks_module *module = &unit->module;
    read_text_range(self, area_of(self, unit, AREA_TEXT), &module->start, &module->end);
    read_text_range(self, area_of(self, unit, AREA_INIT_TEXT), &unit->init_start, &unit->init_end);
    module->flags = self->image.module.flags;
    module->table_version = self->image.module.table_version;
    uint64_t count = peek(self, unit->address, has->module_orc_count);
    module->sections[BKS_SECTION_ORC_IP] = (bks_section){
        peek(self, unit->address, has->module_orc_addresses), count * ORC_ADDRESS_SIZE, NULL};
    module->sections[BKS_SECTION_ORC] = (bks_section){
        peek(self, unit->address, has->module_orc_entries), count * ORC_ENTRY_SIZE, NULL};
}

/* The name may end just before a page that is not mapped. */
static size_t read_name(kernel *self, uint64_t address, char name[MAX_NAME]) {
    size_t first = smaller(MAX_NAME, PAGE - address % PAGE);
    if (memory_read(&self->memory, address, name, first) != BKS_OK)
        return 0;
    if (!memchr(name, 0, first) &&
        memory_read(&self->memory, address + first, name + first, MAX_NAME - first) != BKS_OK)
        return 0;
    return strnlen(name, MAX_NAME);
}

bks_status module_read_functions(kernel *self, code *unit) {
    const fields *has = &self->fields;
    uint64_t symbols = peek(self, unit->address, has->module_symbols);
    uint64_t table = peek(self, symbols, has->symbols_table);
    uint64_t names = peek(self, symbols, has->symbols_names);
    uint64_t count = smaller(peek(self, symbols, has->symbols_count), MAX_MODULE_SYMBOLS);
    for (uint64_t i = 0; i < count; i++) {
        Elf64_Sym symbol;
        bks_status status =
            memory_read(&self->memory, table + i * sizeof symbol, &symbol, sizeof symbol);
        if (status == BKS_OK && !within(symbol.st_value, unit->module.start, unit->module.end) &&
            !within(symbol.st_value, unit->init_start, unit->init_end))
            continue;
        char name[MAX_NAME];
        if (status == BKS_OK)
            status = memory_read(&self->memory, names + symbol.st_name, name, 1);
        if (status != BKS_OK) {
            /* With a function missing, its neighbour's name would cover it. */
            kernel_warn(self, "the symbols of the module %s cannot be read", unit->name);
            functions_deinit(&unit->functions);
            return BKS_OK;
        }
        size_t length = read_name(self, names + symbol.st_name, name);
        if (!functions_add(&unit->functions, name, length, symbol.st_value))
            return BKS_ERROR_NO_MEMORY;
    }
    functions_sort(&unit->functions);
    return BKS_OK;
}

/* Few kernels keep the ID in struct module, but its note is loaded with the read-only data. */
bool module_holds_build_id(kernel *self, const code *unit, const void *id, size_t size) {
    uint64_t area = area_of(self, unit, AREA_RODATA);
    uint64_t length = smaller(peek(self, area, self->fields.area_size), MAX_AREA_SIZE);
    void *bytes;
    if (memory_copy(&self->memory, peek(self, area, self->fields.area_base), length, &bytes) !=
        BKS_OK)
        return false;
    bool found = memmem(bytes, length, id, size);
    free(bytes);
    return found;
}
