/* The trampoline must hand a hook every register, give every one back, and unwind rightly at each
 * of its instructions. The code under test loads all registers, runs a site, and stores them. */
#include <backstair/frame.h>

#include "builder.h"
#include "os/self.h"
#include "program.h"

#ifndef _WIN32
#include <signal.h>
#endif

typedef struct registers {
    uint64_t general[16]; /* by their numbers in instructions */
    uint64_t vector[16][4];
} registers;

enum { RSP = 4, CODE_SIZE = 2048 };
static const uint16_t dwarf[16] = {0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15};

static registers *in, *out, *own;
static uint64_t return_address, *site_sp;
static size_t lanes;
static bks_writer code;
static bks_region region;
static int steps_checked;

static void rip_operand(unsigned reg, const void *place) {
    bks_write_u8(&code, (uint8_t)((reg & 7) << 3 | 5));
    uint64_t end = bks_address(region.code.address) + code.size + 4;
    bks_write_u32(&code, (uint32_t)(bks_address(place) - end));
}

static void move_general(unsigned reg, const void *place, bool store) {
    bks_write_bytes(&code, (uint8_t[]){reg < 8 ? 0x48 : 0x4c, store ? 0x89 : 0x8b}, 2);
    rip_operand(reg, place);
}

/* mov, and vmovups or movups */
static void move_all(const registers *set, bool store) {
    for (unsigned reg = 0; reg < 16; reg++) {
        if (reg != RSP)
            move_general(reg, &set->general[reg], store);
        if (lanes == 4)
            bks_write_bytes(&code, (uint8_t[]){0xc5, reg < 8 ? 0xfc : 0x7c}, 2);
        else
            bks_write_bytes(&code, (uint8_t[]){reg < 8 ? 0x40 : 0x44, 0x0f}, 2);
        bks_write_u8(&code, store ? 0x11 : 0x10);
        rip_operand(reg, set->vector[reg]);
    }
}

static void flip_trap_flag(bool stepping) {
    if (stepping) /* pushfq; xorl $0x100, (%rsp); popfq */
        bks_write_bytes(&code, "\x9c\x81\x34\x24\0\x01\0\0\x9d", 9);
}

static bks_patch *compile(bks_jit *jit, bool stepping) {
    const bks_layout layout = {.code_size = CODE_SIZE, .data_size = 4 * sizeof(registers)};
    EXPECT_OK(bks_jit_reserve(jit, &layout, &region, &error));
    in = region.data.address;
    out = in + 1;
    own = in + 2;
    site_sp = in[3].general;
    bks_write_bytes(&code, "\x48\x83\xec\x28", 4);
    move_all(own, true);
    move_all(in, false);
    move_general(RSP, site_sp, true);
    flip_trap_flag(stepping);
    const built_record record = {.id = 1, .offset = (uint32_t)code.size};
    bks_write_bytes(&code, "\x0f\x1f\x44\0\x08", 5);
    return_address = bks_address(region.code.address) + code.size;
    flip_trap_flag(stepping);
    move_all(out, true);
    move_all(own, false);
    bks_write_bytes(&code, "\x48\x83\xc4\x28\xc3", 5);
    memcpy(region.code.write, code.data, code.size);
    bks_writer_deinit(&code);

    build_table(&code, bks_address(region.code.address), &record, 1);
    const bks_description description = {.size = sizeof description,
                                         .stack_map = {code.data, code.size, 0}};
    EXPECT_OK(bks_jit_commit(jit, &region, &description, 1, &error));
    bks_writer_deinit(&code);
    uint64_t *words = (uint64_t *)in;
    for (size_t i = 0; i < sizeof *in / sizeof *words; i++)
        words[i] = (i + 1) * UINT64_C(0x9e3779b97f4a7c15);
    bks_patch *patch;
    EXPECT_OK(
        bks_patch_open(bks_jit_find_site(jit, 1, NULL), BKS_AREA_PATCHPOINT, 5, &patch, &error));
    return patch;
}

static void invert(bks_cursor *cursor, uint16_t number, const uint64_t *expected, size_t words) {
    const bks_location at = {BKS_LOCATION_REGISTER, (uint16_t)(8 * words), number, 0, 0, 0};
    uint64_t value[4];
    EXPECT_OK(bks_location_read(&at, cursor, value, sizeof value));
    for (size_t i = 0; i < words; i++) {
        EXPECT(value[i] == expected[i]);
        value[i] = ~value[i];
    }
    EXPECT_OK(bks_location_write(&at, cursor, value, sizeof value));
}

static void invert_all(void *context, const bks_site *site, bks_cursor *cursor) {
    (void)context, (void)site;
    EXPECT(bks_cursor_sp(cursor) == *site_sp && bks_cursor_pc(cursor) == return_address);
    for (unsigned reg = 0; reg < 16; reg++) {
        if (reg != RSP)
            invert(cursor, dwarf[reg], &in->general[reg], 1);
        invert(cursor, (uint16_t)(BKS_XMM0 + reg), in->vector[reg], lanes);
    }
}

static void trample(void *context, const bks_site *site, bks_cursor *cursor) {
    (void)context, (void)site, (void)cursor;
    __asm__ volatile(".irp r, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11\nmov $-1, %%\\r\n.endr\n"
                     ".irp n, 0, 1, 2, 3, 4, 5\npcmpeqd %%xmm\\n, %%xmm\\n\n.endr"
                     :
                     :
                     : "rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "xmm0", "xmm1",
                       "xmm2", "xmm3", "xmm4", "xmm5");
    if (lanes == 4)
        __asm__ volatile("vzeroupper");
}

static void run(bks_hook hook, bool stepping, uint64_t flipped) {
    bks_jit *jit;
    EXPECT_OK(bks_jit_create(NULL, &jit, &error));
    EXPECT_OK(bks_patch_hook(compile(jit, stepping), hook, NULL, &error));
    ((void (*)(void))(uintptr_t)region.code.address)();
    for (unsigned reg = 0; reg < 16; reg++) {
        EXPECT(reg == RSP || out->general[reg] == (in->general[reg] ^ flipped));
        for (size_t lane = 0; lane < lanes; lane++)
            EXPECT(out->vector[reg][lane] == (in->vector[reg][lane] ^ flipped));
    }
    bks_jit_destroy(jit);
}

static void preserves(void) { run(trample, false, 0); }
static void exposes(void) { run(invert_all, false, UINT64_MAX); }

static void check_step(const void *context) {
    bks_cursor cursor;
    bks_cursor_init_context(&cursor, context, 0);
    if (bks_cursor_pc(&cursor) - bks_address(region.code.address) < CODE_SIZE)
        return;
    while (bks_cursor_sp(&cursor) < *site_sp)
        EXPECT_OK(bks_cursor_step(&cursor));
    EXPECT(bks_cursor_sp(&cursor) == *site_sp && bks_cursor_pc(&cursor) == return_address);
    for (unsigned reg = 0; reg < 16; reg++) {
        uint64_t value;
        if (BKS_HOST_CPU.preserved & BKS_BIT(dwarf[reg]))
            EXPECT(bks_cursor_get(&cursor, dwarf[reg], &value) == BKS_OK &&
                   value == in->general[reg]);
        if (BKS_HOST_CPU.preserved & BKS_BIT(BKS_XMM0 + reg))
            EXPECT(bks_cursor_get(&cursor, (int)(BKS_XMM0 + reg), &value) == BKS_OK &&
                   value == in->vector[reg][0]);
    }
    steps_checked++;
}

#ifdef _WIN32
static LONG WINAPI on_trap(EXCEPTION_POINTERS *trap) {
    enum { TRAP_FLAG = 0x100, UNTIL_POPF = 9 };
    if (trap->ExceptionRecord->ExceptionCode != EXCEPTION_SINGLE_STEP)
        return EXCEPTION_CONTINUE_SEARCH;
    check_step(trap->ContextRecord);
    if (trap->ContextRecord->Rip != return_address + UNTIL_POPF)
        trap->ContextRecord->EFlags |= TRAP_FLAG;
    return EXCEPTION_CONTINUE_EXECUTION;
}

static void catch_traps(void) { AddVectoredExceptionHandler(1, on_trap); }
#else
static void on_trap(int number, siginfo_t *info, void *context) {
    (void)number, (void)info;
    check_step(context);
}

static void catch_traps(void) {
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, NULL);
}
#endif

static void unwinds(void) {
    catch_traps();
    run(trample, true, 0);
    EXPECT(steps_checked > 100);
}

int main(int count, char **arguments) {
    static const named_case cases[] = {
        {"preserves", preserves}, {"exposes", exposes}, {"unwinds", unwinds}};
    (void)count;
    lanes = has_avx() ? 4 : 2;
    return run_cases(cases, BKS_COUNT(cases), arguments);
}
