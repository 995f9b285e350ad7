/* Everything that puts the kernel's own generated code, or a false return address, on a stack. It
 * makes the bpf() calls itself, so that cross-building needs no library but libc. */
#include <errno.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/btf.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "guest.h"

#define TRACING "/sys/kernel/tracing"
#define SET(register, value)                                                                       \
    {.code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = (register), .imm = (value)}
#define EXIT {.code = BPF_JMP | BPF_EXIT}

static long bpf(int command, union bpf_attr *attributes) {
    return syscall(SYS_bpf, command, attributes, sizeof *attributes);
}

static long load(union bpf_attr *attributes, const struct bpf_insn *code, size_t size) {
    attributes->insns = (uintptr_t)code;
    attributes->insn_cnt = (uint32_t)(size / sizeof *code);
    attributes->license = (uintptr_t)"Dual MIT/GPL";
    strcpy(attributes->prog_name, "guest");
    return must(bpf(BPF_PROG_LOAD, attributes), "load a BPF program");
}

/* The number of 32-bit words that follow a type's header. */
static size_t words_after(const struct btf_type *type) {
    static const uint8_t once[32] = {
        [BTF_KIND_INT] = 1, [BTF_KIND_ARRAY] = 3, [BTF_KIND_VAR] = 1, [BTF_KIND_DECL_TAG] = 1};
    static const uint8_t each[32] = {
        [BTF_KIND_STRUCT] = 3,     [BTF_KIND_UNION] = 3,   [BTF_KIND_ENUM] = 2,
        [BTF_KIND_FUNC_PROTO] = 2, [BTF_KIND_DATASEC] = 3, [BTF_KIND_ENUM64] = 3};
    unsigned kind = BTF_INFO_KIND(type->info);
    return once[kind] + each[kind] * BTF_INFO_VLEN(type->info);
}

static uint32_t function_id(const char *name) {
    struct stat status;
    int file = (int)must(open("/sys/kernel/btf/vmlinux", O_RDONLY), "BTF");
    must(fstat(file, &status), "BTF");
    char *btf = calloc(1, (size_t)status.st_size);
    for (long done = 0; done < status.st_size;)
        done += must(read(file, btf + done, (size_t)(status.st_size - done)), "BTF");
    close(file);
    const struct btf_header *header = (const void *)btf;
    const char *strings = btf + header->hdr_len + header->str_off;
    const char *at = btf + header->hdr_len + header->type_off;
    const char *end = at + header->type_len;
    uint32_t id = 1;
    for (; at < end; id++) {
        const struct btf_type *type = (const void *)at;
        if (BTF_INFO_KIND(type->info) == BTF_KIND_FUNC && !strcmp(strings + type->name_off, name))
            break;
        at += sizeof *type + sizeof(uint32_t) * words_after(type);
    }
    free(btf);
    return id;
}

static void attach_at_exit(const char *function) {
    enum { NOT_ON_THIS_CPU = 524 }; /* the kernel's ENOTSUPP: arm64 before Linux 6.4 */
    static const struct bpf_insn code[] = {SET(BPF_REG_0, 0), EXIT};
    union bpf_attr attributes;
    memset(&attributes, 0, sizeof attributes);
    attributes.prog_type = BPF_PROG_TYPE_TRACING;
    attributes.expected_attach_type = BPF_TRACE_FEXIT;
    attributes.attach_btf_id = function_id(function);
    long program = load(&attributes, code, sizeof code);
    memset(&attributes, 0, sizeof attributes);
    attributes.raw_tracepoint.prog_fd = (uint32_t)program;
    if (bpf(BPF_RAW_TRACEPOINT_OPEN, &attributes) < 0 && errno != NOT_ON_THIS_CPU)
        must(-1, "attach a BPF program");
}

void read_from_bpf(const void *address) {
    uint64_t number = (uintptr_t)address;
    const struct bpf_insn code[] = {
        {.code = BPF_ALU64 | BPF_MOV | BPF_X, .dst_reg = BPF_REG_1, .src_reg = BPF_REG_10},
        {.code = BPF_ALU64 | BPF_ADD, .dst_reg = BPF_REG_1, .imm = -8},
        SET(BPF_REG_2, 8),
        {.code = BPF_DW | BPF_IMM, .dst_reg = BPF_REG_3, .imm = (int32_t)number},
        {.imm = (int32_t)(number >> 32)},
        {.code = BPF_JMP | BPF_CALL, .imm = BPF_FUNC_copy_from_user},
        SET(BPF_REG_0, 0),
        EXIT};
    union bpf_attr attributes;
    memset(&attributes, 0, sizeof attributes);
    attributes.prog_type = BPF_PROG_TYPE_SYSCALL;
    attributes.prog_flags = BPF_F_SLEEPABLE;
    long program = load(&attributes, code, sizeof code);
    memset(&attributes, 0, sizeof attributes);
    attributes.test.prog_fd = (uint32_t)program;
    must(bpf(BPF_PROG_TEST_RUN, &attributes), "run a BPF program");
}

/* futex_wait() gets both kinds of hook, one over the other. */
void start_tracing(void) {
    must(mount("tracefs", TRACING, "tracefs", 0, NULL), "mount tracefs");
    write_text(TRACING "/buffer_size_kb", "16");
    write_text(TRACING "/kprobe_events", "r:inner do_nanosleep\nr:outer hrtimer_nanosleep\n"
                                         "r:both futex_wait\n");
    write_text(TRACING "/events/kprobes/enable", "1");
    write_text(TRACING "/set_ftrace_filter", "futex_wait\n");
    int filter = (int)must(open(TRACING "/set_ftrace_filter", O_WRONLY | O_APPEND), "filter");
    static const char more[] = "xfs_file_read_iter\n";
    must(write(filter, more, strlen(more)), "filter");
    close(filter);
    write_text(TRACING "/current_tracer", "function_graph");
    attach_at_exit("submit_bio_wait");
}
