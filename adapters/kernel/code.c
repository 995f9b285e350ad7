/* All the code that the kernel can run: its image, modules, BPF and ftrace's trampolines. */
#include "state.h"

enum { MAX_NAME = 512, MAX_GENERATED_SIZE = 1 << 28, MAX_ORC_ADDRESSES_SIZE = 1 << 26 };

static bks_status add_range(kernel *self, code *owner, uint64_t start, uint64_t end) {
    if (is_user_address(start) || start >= end)
        return BKS_OK;
    code_range range = {start, end, owner};
    return APPEND(self->ranges, range) ? BKS_OK : BKS_ERROR_NO_MEMORY;
}

static code *add_unit(kernel *self, code_kind kind, uint64_t address, field name_field) {
    char name[MAX_NAME] = "ftrace_trampoline";
    if (name_field.size)
        memory_text(&self->memory, address + name_field.offset, name,
                    smaller(name_field.size, sizeof name));
    code *unit = calloc(1, sizeof *unit);
    char *copy = strdup(name);
    if (!unit || !copy || !APPEND(self->loaded, unit)) {
        free(unit);
        free(copy);
        return NULL;
    }
    *unit = (code){.kind = kind, .address = address, .name = copy};
    unit->module.name = kind == CODE_BPF ? "bpf" : kind == CODE_FTRACE ? "ftrace" : copy;
    return unit;
}

static bks_status add_module(kernel *self, uint64_t address, void *unused) {
    (void)unused;
    code *unit = add_unit(self, CODE_MODULE, address, self->fields.module_name);
    if (!unit)
        return BKS_ERROR_NO_MEMORY;
    module_read(self, unit);
    TRY(add_range(self, unit, unit->module.start, unit->module.end));
    return add_range(self, unit, unit->init_start, unit->init_end);
}

static bks_status place_generated(kernel *self, code *unit, uint64_t start, uint64_t size) {
    unit->module.start = start;
    unit->module.end = start + smaller(size, MAX_GENERATED_SIZE);
    unit->module.flags |= BKS_MODULE_JIT;
    return add_range(self, unit, start, unit->module.end);
}

static bks_status add_bpf(kernel *self, uint64_t address, void *unused) {
    (void)unused;
    code *unit = add_unit(self, CODE_BPF, address, self->fields.bpf_name);
    if (!unit)
        return BKS_ERROR_NO_MEMORY;
    unit->module.flags = BKS_MODULE_FRAME_POINTERS;
    uint64_t start = peek(self, address, self->fields.bpf_start);
    return place_generated(self, unit, start, peek(self, address, self->fields.bpf_end) - start);
}

static bks_status add_ftrace(kernel *self, uint64_t address, void *unused) {
    (void)unused;
    code *unit = add_unit(self, CODE_FTRACE, address, (field){0, 0});
    if (!unit)
        return BKS_ERROR_NO_MEMORY;
    unit->module.flags = self->image.module.flags;
    return place_generated(self, unit, peek(self, address, self->fields.ftrace_start),
                           peek(self, address, self->fields.ftrace_size));
}

bks_status code_load(kernel *self) {
    const landmarks *at = &self->at;
    const fields *has = &self->fields;
    TRY(add_range(self, &self->image, at->_stext, at->_etext));
    /* It has been freed, but the first CPU's idle task still has frames in it. */
    TRY(add_range(self, &self->image, at->_sinittext, at->_einittext));
    TRY(list_each(self, at->modules, has->module_list, "modules", add_module, NULL));
    TRY(list_each(self, at->bpf_kallsyms, has->bpf_list, "BPF programs", add_bpf, NULL));
    TRY(list_each(self, at->ftrace_ops_trampoline_list, has->ftrace_list, "ftrace trampolines",
                  add_ftrace, NULL));
    SORT(self->ranges, compare_keys);
    return BKS_OK;
}

void code_forget(kernel *self) {
    for (size_t i = 0; i < self->loaded.count; i++) {
        code *unit = self->loaded.items[i];
        debug_files_detach(unit);
        functions_deinit(&unit->functions);
        free(unit->name);
        free(unit);
    }
    self->loaded.count = self->ranges.count = 0;
}

static const code_range *range_at(const kernel *self, uint64_t address) {
    size_t count = COUNT_UP_TO(self->ranges, address);
    const code_range *last = count ? &self->ranges.items[count - 1] : NULL;
    return last && address < last->end ? last : NULL;
}

code *code_at(const kernel *self, uint64_t address) {
    const code_range *range = range_at(self, address);
    return range ? range->owner : NULL;
}

/* A trampoline is a copy of ftrace_caller or ftrace_regs_caller. ORC addresses are relative to
 * their table, so the image's table serves if it is said to lie as far away as the copy. */
static bks_status borrow_orc(kernel *self, code *unit) {
    enum { SAVES_REGISTERS = 1 << 2 };
    const bks_module *image = &self->image.module;
    bks_section addresses = image->sections[BKS_SECTION_ORC_IP];
    bool saves_registers = peek(self, unit->address, self->fields.ftrace_flags) & SAVES_REGISTERS;
    uint64_t original = saves_registers ? self->at.ftrace_regs_caller : self->at.ftrace_caller;
    if (!original || !addresses.size || addresses.size > MAX_ORC_ADDRESSES_SIZE)
        return BKS_OK;
    if (!self->orc_addresses)
        TRY(memory_copy(&self->memory, addresses.address, addresses.size, &self->orc_addresses));
    addresses.address += unit->module.start - original;
    addresses.data = self->orc_addresses;
    unit->module.sections[BKS_SECTION_ORC_IP] = addresses;
    unit->module.sections[BKS_SECTION_ORC] = image->sections[BKS_SECTION_ORC];
    unit->module.table_version = image->table_version;
    return BKS_OK;
}

bks_status code_describe(kernel *self, code *unit, uint64_t address, bks_module *module) {
    if (!unit->is_complete && unit->kind == CODE_FTRACE)
        TRY(borrow_orc(self, unit));
    if (!unit->is_complete && unit->kind == CODE_MODULE)
        TRY(debug_files_attach(self, unit));
    unit->is_complete = true;
    *module = unit->module;
    if (within(address, unit->init_start, unit->init_end)) {
        module->start = unit->init_start;
        module->end = unit->init_end;
    }
    return BKS_OK;
}

bks_status code_load_functions(kernel *self, code *unit) {
    if (unit->kind != CODE_MODULE || unit->has_functions)
        return BKS_OK;
    bks_status status = module_read_functions(self, unit);
    unit->has_functions = status == BKS_OK;
    if (status != BKS_OK)
        functions_deinit(&unit->functions);
    return status;
}

bks_status code_find_function(kernel *self, uint64_t address, const char **name, uint64_t *start) {
    const code_range *range = range_at(self, address);
    if (!range)
        return BKS_ERROR_NOT_FOUND;
    code *unit = range->owner;
    if (unit->kind == CODE_BPF || unit->kind == CODE_FTRACE) {
        *name = unit->name;
        *start = range->start;
        return BKS_OK;
    }
    TRY(code_load_functions(self, unit));
    *name = functions_find(&unit->functions, address, start);
    return *name && *start >= range->start ? BKS_OK : BKS_ERROR_NOT_FOUND;
}
