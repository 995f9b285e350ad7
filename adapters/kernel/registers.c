/* The registers of each CPU when the dump was made. */
#include <ctype.h>
#include <elf.h>
#include <strings.h>

#include "arch.h"

enum { MAX_CPU_NOTES = 1 << 16 };

static bks_status from_notes(kernel *self) {
    enum { PID_OFFSET = 32, REGISTERS_OFFSET = 112 }; /* in struct elf_prstatus */
    const kernel_arch *arch = self->arch;
    bool is_numbered = true;
    dump_note note;
    for (size_t position = 0;
         self->cpus.count < MAX_CPU_NOTES && dump_next_note(self->dump, &position, &note);) {
        if (note.type != NT_PRSTATUS || strcmp(note.owner, "CORE") != 0 ||
            note.size < REGISTERS_OFFSET + arch->pt_regs_count * WORD)
            continue;
        cpu_registers each = {.cpu = (uint32_t)self->cpus.count,
                              .pid = (uint32_t)load(note.data + PID_OFFSET, sizeof(uint32_t))};
        for (size_t word = 0; word < arch->pt_regs_count; word++) {
            unsigned number = arch->pt_regs[word];
            if (number == NO_REGISTER)
                continue;
            each.registers.value[number] = load(note.data + REGISTERS_OFFSET + word * WORD, WORD);
            each.registers.known |= BIT(number);
        }
        is_numbered &= each.pid == each.cpu + 1;
        if (!APPEND(self->cpus, each))
            return BKS_ERROR_NO_MEMORY;
    }
    /* QEMU numbers every CPU from 1. A kernel gives the pid of the current task, and leaves out
     * the CPUs that were offline or did not answer. */
    for (size_t i = 0; !is_numbered && i < self->cpus.count; i++)
        self->cpus.items[i].cpu = UNKNOWN_CPU;
    return BKS_OK;
}

static void store(const kernel_arch *arch, const char *name, size_t length, uint64_t value,
                  bks_registers *registers) {
    char unpadded[] = {'x', name[length - 1]};
    if (length == 3 && name[0] == 'X' && name[1] == '0') {
        name = unpadded;
        length = sizeof unpadded;
    }
    for (int number = 0; number <= arch->pc; number++) {
        const char *known = bks_register_name(arch->id, number);
        if (known && strlen(known) == length && !strncasecmp(known, name, length)) {
            registers->value[number] = value;
            registers->known |= BIT(number);
        }
    }
}

/* "CPU#1", and then such as "RAX=0000000000000001 R8 =..." or "PC=... X00=...". */
static bks_status from_text(kernel *self, const char *text) {
    while (*text && self->cpus.count < MAX_CPU_NOTES) {
        size_t length = 0;
        while (isalnum((unsigned char)text[length]))
            length++;
        const char *after = text + length + (text[length] == ' ');
        bool is_heading = length == 3 && !strncmp(text, "CPU#", 4);
        bool is_value = length && *after == '=' && isxdigit((unsigned char)after[1]);
        if (is_heading || (is_value && !self->cpus.count)) {
            cpu_registers next = {.cpu = is_heading ? (uint32_t)strtoul(after + 1, NULL, 10) : 0};
            if (!APPEND(self->cpus, next))
                return BKS_ERROR_NO_MEMORY;
        }
        if (is_value)
            store(self->arch, text, length, strtoull(after + 1, NULL, 16),
                  &self->cpus.items[self->cpus.count - 1].registers);
        text += length ? length : 1;
    }
    return BKS_OK;
}

bks_status registers_load(kernel *self, const char *text, bks_error *error) {
    if ((text ? from_text(self, text) : from_notes(self)) != BKS_OK)
        return FAIL_NO_MEMORY(error);
    uint64_t needed = BIT(self->arch->pc) | BIT(self->arch->sp);
    size_t kept = 0;
    for (size_t i = 0; i < self->cpus.count; i++)
        if ((self->cpus.items[i].registers.known & needed) == needed)
            self->cpus.items[kept++] = self->cpus.items[i];
    self->cpus.count = kept;
    if (text && !kept)
        return FAIL(error, BKS_ERROR_ARGUMENT,
                    "the registers given hold no %s PC and SP; use the output of QEMU's "
                    "`info registers -a`",
                    bks_arch_name(self->arch->id));
    return BKS_OK;
}
