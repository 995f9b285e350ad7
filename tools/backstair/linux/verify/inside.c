#include "inside.h"

#include <backstair/registry_format.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "image/elf/symtab.h"
#include "os/file.h"
#include "tracee.h"

/* Room for a sanitized build's frames too. */
enum { STACK_SIZE = 1 << 18 };

/* It lies above the stack. */
typedef struct parameters {
    inside_trace trace;
    ucontext_t context;
} parameters;

static void find_functions(inside *self, bks_target *process) {
    bks_module module;
    bks_span bytes;
    bks_elf file;
    if (bks_target_find_module(process, self->anchor, &module) != BKS_OK || !module.path ||
        bks_os_map_file(module.path, &bytes, NULL) != BKS_OK)
        return;
    if (bks_elf_parse(bytes, &file, NULL) == BKS_OK) {
        if (bks_symtab_find(&file, "bks_backtrace", &self->backtrace))
            self->backtrace += module.base;
        if (bks_symtab_find(&file, "bks_backtrace_from", &self->backtrace_from))
            self->backtrace_from += module.base;
    }
    bks_os_unmap_file(bytes);
}

bool inside_is_ready(inside *self, bks_target *process, uint64_t pc) {
    uint64_t address = bks_target_registry(process, 0);
    if (address != self->anchor) {
        *self = (inside){.anchor = address, .scratch = self->scratch};
        find_functions(self, process);
    }
    bks_registry_anchor anchor;
    if (!self->backtrace_from ||
        bks_target_read(process, address, &anchor, sizeof anchor) != BKS_OK)
        return false;
    self->has_started |= anchor.first || pc == self->backtrace || pc == self->backtrace_from;
    return self->has_started;
}

static bool map_scratch(inside *self, pid_t thread, uint64_t syscall) {
    enum { LAST_ERROR = 4095 };
    const uint64_t arguments[CALL_ARGUMENTS] = {0, STACK_SIZE + sizeof(parameters),
                                                PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                                                UINT64_MAX};
    uint64_t result;
    if (!self->scratch && detour_syscall(thread, syscall, SYS_mmap, arguments, &result) &&
        -result > LAST_ERROR)
        self->scratch = result;
    return self->scratch != 0;
}

detour_end inside_take_trace(inside *self, pid_t thread, uint64_t syscall,
                             const bks_registers *registers, inside_trace *trace) {
    if (!map_scratch(self, thread, syscall))
        return DETOUR_NOT_TAKEN;
    parameters given = {0};
    machine_fill_context(registers, &given.context);
    uint64_t top = self->scratch + STACK_SIZE;
    const uint64_t arguments[CALL_ARGUMENTS] = {
        top + offsetof(parameters, context), top + offsetof(parameters, trace.frames),
        INSIDE_FRAMES, top + offsetof(parameters, trace.stop)};
    if (!tracee_write(thread, top, &given, sizeof given))
        return DETOUR_NOT_TAKEN;
    uint64_t result = 0;
    detour_end end = detour_call(thread, self->backtrace_from, top, arguments, &result);
    if (tracee_read(thread, top, trace, sizeof *trace) != sizeof *trace)
        return DETOUR_NOT_TAKEN;
    trace->count = (int)result;
    trace->fault = result;
    return end;
}
