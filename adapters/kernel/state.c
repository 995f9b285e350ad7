/* From one VMCOREINFO note to a kernel whose symbols and types are known. */
#include <stdarg.h>
#include <stdio.h>

#include "arch.h"
#include "vmcoreinfo.h"

enum { MAX_WARNINGS = 256, MAX_BTF_SIZE = 1 << 26, USUAL_STACK_SIZE = 16384 };

void kernel_warn(kernel *self, const char *format, ...) {
    char text[512] = "further warnings are left out";
    if (self->warnings.count > MAX_WARNINGS)
        return;
    va_list arguments;
    va_start(arguments, format);
    if (self->warnings.count < MAX_WARNINGS)
        vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    char *copy = strdup(text);
    if (!copy || !APPEND(self->warnings, copy)) {
        free(copy);
        self->has_lost_warnings = true;
    }
}

static bks_status choose_arch(kernel *self, bks_error *error) {
    static const kernel_arch *const known[] = {&x86_64_kernel, &aarch64_kernel};
    static const char *const others[][2] = {{"NUMBER(va_kernel_pa_offset)", "RISC-V"},
                                            {"SYMBOL(lowcore_ptr)", "s390"},
                                            {"SYMBOL(cur_cpu_spec)", "PowerPC"},
                                            {"CONFIG_X86_PAE", "i386"},
                                            {"CONFIG_ARM_LPAE", "32-bit Arm"}};
    for (size_t i = 0; i < COUNT(known); i++)
        if (vmcoreinfo_has(self->vmcoreinfo, known[i]->telltale)) {
            self->arch = known[i];
            return BKS_OK;
        }
    const char *name = "another CPU, or is older than 4.14";
    for (size_t i = 0; i < COUNT(others); i++)
        if (vmcoreinfo_has(self->vmcoreinfo, others[i][0]))
            name = others[i][1];
    return FAIL(error, BKS_ERROR_UNSUPPORTED,
                "Linux %s is for %s; only x86-64 and AArch64 are supported", self->release, name);
}

/* Whether the kernel that the note describes is really there: its release must be where the note
 * says, and its own page tables must agree. */
static bool is_in_memory(kernel *self, uint64_t uts) {
    enum { RELEASE_OFFSET = 2 * RELEASE_SIZE, REFERENCE_COUNT_SIZE = 4 };
    memory *space = &self->memory;
    memory_forget(space);
    /* Before Linux 5.11 a reference count came first, and VMCOREINFO did not say so. */
    const char *key = "OFFSET(uts_namespace.name)";
    uint64_t name = vmcoreinfo_has(self->vmcoreinfo, key) ? vmcoreinfo_number(self->vmcoreinfo, key)
                                                          : REFERENCE_COUNT_SIZE;
    char release[RELEASE_SIZE];
    memory_text(space, uts + name + RELEASE_OFFSET, release, sizeof release);
    if (!*release || strcmp(release, self->release) != 0)
        return false;
    uint64_t physical;
    bks_status status = memory_walk_tables(space, uts, &physical);
    return status == BKS_OK ? physical == uts - space->image.offset
                            : status == BKS_ERROR_NOT_IN_DUMP;
}

static bool locate(kernel *self) {
    const uint64_t image_size_at_most = 256 << 20;
    memory *space = &self->memory;
    uint64_t uts = vmcoreinfo_hex(self->vmcoreinfo, "SYMBOL(init_uts_ns)");
    if (!self->arch->read_paging(self->vmcoreinfo, space))
        return false;
    space->image.start = vmcoreinfo_hex(self->vmcoreinfo, "SYMBOL(_stext)");
    space->image.end = space->image.start + image_size_at_most;
    if (self->dump->is_raw)
        space->ram.low_size = self->options.low_ram_size;
    if (!self->dump->is_raw || space->ram.low_size)
        return is_in_memory(self, uts);
    for (uint64_t attempt = 0; self->arch->guess_ram(attempt, uts - space->image.offset,
                                                     self->dump->file.size, &space->ram);
         attempt++)
        if (is_in_memory(self, uts))
            return true;
    return false;
}

static bks_status explain_lack(const kernel *self, bks_status status, const char *what,
                               const char *absence, bks_error *error) {
    if (status == BKS_ERROR_NO_MEMORY)
        return FAIL_NO_MEMORY(error);
    if (self->image.module.path)
        return FAIL(error, BKS_ERROR_MALFORMED, "neither the dump nor %s has Linux %s's %s",
                    self->image.module.path, self->release, what);
    return FAIL(error, BKS_ERROR_MISSING_FILE, "Linux %s needs --vmlinux for its %s: %s",
                self->release, what, absence);
}

static const char *why_unusable(bks_status status, const char *if_absent) {
    return status == BKS_ERROR_NOT_FOUND   ? if_absent
           : status == BKS_ERROR_MALFORMED ? "the dump's are damaged, or of an unknown form"
                                           : "they are not in the dump";
}

static void measure_image(kernel *self) {
    const landmarks *at = &self->at;
    self->image.module.start = at->_stext;
    self->image.module.end = at->_einittext > at->_etext ? at->_einittext : at->_etext;
    /* On arm64, modules and stacks lie right after the image. */
    self->memory.image.end = at->_end ? at->_end : at->_etext;
    memory_forget(&self->memory);
    uint64_t end = at->__end_init_stack ? at->__end_init_stack : at->__end_init_task;
    uint64_t size = end - at->init_stack;
    uint64_t page_size = BIT(self->memory.paging.page_bits);
    uint64_t usual = page_size > USUAL_STACK_SIZE ? page_size : USUAL_STACK_SIZE;
    self->stack_size = within(size, PAGE, BIT(20)) ? size : usual;
}

static bool has_landmarks(const landmarks *at) { return at->init_task && at->_stext < at->_etext; }

static bks_status read_symbols(kernel *self, bks_error *error) {
    bks_status status =
        kallsyms_read(&self->memory, self->vmcoreinfo, &self->at, &self->image.functions);
    if (status == BKS_OK && !self->at.init_task && !self->image.module.path &&
        !self->arch->may_have_tables) {
        measure_image(self);
        self->is_surveyed = true;
        status = survey_constants(self);
    }
    if (status == BKS_OK && has_landmarks(&self->at))
        return BKS_OK;
    const char *reason =
        status == BKS_OK ? "it was built without CONFIG_KALLSYMS_ALL"
                         : why_unusable(status, "its VMCOREINFO does not locate kallsyms, which "
                                                "came with Linux 6.0");
    self->at = (landmarks){0};
    functions_deinit(&self->image.functions);
    if (status != BKS_ERROR_NO_MEMORY)
        status = vmlinux_read_symbols(self);
    return status == BKS_OK && has_landmarks(&self->at)
               ? BKS_OK
               : explain_lack(self, status, "symbols", reason, error);
}

static bks_status read_btf(kernel *self) {
    uint64_t size = self->at.__stop_BTF - self->at.__start_BTF;
    if (!self->at.__start_BTF || !size)
        return BKS_ERROR_NOT_FOUND;
    if (size > MAX_BTF_SIZE)
        return BKS_ERROR_MALFORMED;
    void *btf;
    TRY(memory_copy(&self->memory, self->at.__start_BTF, size, &btf));
    bks_status status = fields_from_btf(btf, size, &self->fields);
    free(btf);
    return status;
}

static bool has_task_fields(const fields *has) {
    return has->task_tasks.size && has->task_pid.size && has->task_comm.size &&
           has->task_stack.size && has->task_state.size && has->task_context.size;
}

static bks_status read_fields(kernel *self, bks_error *error) {
    bks_status status = read_btf(self);
    if (status == BKS_OK && has_task_fields(&self->fields))
        return BKS_OK;
    const char *reason =
        why_unusable(status == BKS_OK ? BKS_ERROR_MALFORMED : status, "it was built without BTF");
    if (status != BKS_ERROR_NO_MEMORY)
        status = vmlinux_read_fields(self);
    return status == BKS_OK && has_task_fields(&self->fields)
               ? BKS_OK
               : explain_lack(self, status, "types", reason, error);
}

static void read_build_id(kernel *self) {
    char text[2 * BUILD_ID_SIZE + 1];
    vmcoreinfo_text(self->vmcoreinfo, "BUILD-ID", text, sizeof text);
    if (strspn(text, "0123456789abcdef") != 2 * BUILD_ID_SIZE || !text[strspn(text, "0")])
        return;
    for (size_t i = 0; i < BUILD_ID_SIZE; i++)
        self->build_id[i] = (uint8_t)strtoul((char[]){text[2 * i], text[2 * i + 1], 0}, NULL, 16);
    self->image.module.build_id = self->build_id;
    self->image.module.build_id_size = BUILD_ID_SIZE;
}

static bks_status load_lasting(kernel *self, bks_error *error) {
    vmcoreinfo_text(self->vmcoreinfo, "OSRELEASE", self->release, sizeof self->release);
    TRY(choose_arch(self, error));
    if (memory_init(&self->memory, self->dump) != BKS_OK)
        return FAIL_NO_MEMORY(error);
    if (!locate(self))
        return BKS_END;
    if (self->dump->file.is_cut)
        kernel_warn(self, "the file ends early; was it cut short? Some memory is missing");
    self->image.module.name = "vmlinux";
    self->image.module.base = vmcoreinfo_hex(self->vmcoreinfo, "KERNELOFFSET");
    read_build_id(self);
    TRY(debug_files_open(self, error));
    TRY(read_symbols(self, error));
    measure_image(self);
    TRY(read_fields(self, error));
    TRY(self->arch->prepare(self, error));
    self->lasting_warnings = self->warnings.count;
    return registers_load(self, self->options.registers, error);
}

bks_status kernel_create(dump *from, char *vmcoreinfo, const bks_kernel_options *options,
                         kernel **created, bks_error *error) {
    kernel *self = calloc(1, sizeof *self);
    if (!self) {
        free(vmcoreinfo);
        return FAIL_NO_MEMORY(error);
    }
    self->dump = from;
    self->vmcoreinfo = vmcoreinfo;
    self->options = *options;
    bks_status status = load_lasting(self, error);
    if (status == BKS_OK)
        status = kernel_reload(self, error);
    if (status != BKS_OK) {
        kernel_destroy(self);
        return status;
    }
    *created = self;
    return BKS_OK;
}

static void forget(kernel *self) {
    code_forget(self);
    self->tasks.count = self->listed.count = self->broken_lists = 0;
    self->lacks_contexts = false;
    while (self->warnings.count > self->lasting_warnings)
        free(self->warnings.items[--self->warnings.count]);
}

bks_status kernel_reload(kernel *self, bks_error *error) {
    forget(self);
    memory_forget(&self->memory);
    if (self->is_surveyed)
        survey_variables(self);
    bks_status status = code_load(self);
    if (status == BKS_OK)
        status = tasks_load(self);
    if (status == BKS_OK)
        return BKS_OK;
    forget(self);
    return status == BKS_ERROR_LIMIT ? FAIL(error, status, "the lists hold too many tasks")
                                     : FAIL_NO_MEMORY(error);
}

void kernel_destroy(kernel *self) {
    if (!self)
        return;
    self->lasting_warnings = 0;
    forget(self);
    free(self->warnings.items);
    free(self->listed.items);
    free(self->tasks.items);
    free(self->cpus.items);
    free(self->ranges.items);
    free(self->loaded.items);
    free(self->orc_addresses);
    functions_deinit(&self->image.functions);
    debug_files_close(self->files);
    memory_deinit(&self->memory);
    free(self->vmcoreinfo);
    free(self);
}
