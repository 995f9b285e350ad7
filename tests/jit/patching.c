/* Patches in hand-assembled regions of each backing, and retargeting under running threads. */
#include <backstair/frame.h>

#include "os/pages.h"
#include "roots/builder.h"
#include "roots/program.h"

#ifndef _WIN32
#include <sys/resource.h>
#endif

/* mov $1, %eax; ret        at 0, so that its displacement is negative
 * sub $40, %rsp; xor %eax, %eax; padding; the site; add $40, %rsp; ret
 * mov $2, %eax; ret        at LAST_STUB */
enum { ENTRY = 1024, LAST_STUB = 3000, CODE_SIZE = 4096, PROLOGUE = 6, SITE_SIZE = 16, SITE = 1 };

typedef struct unit {
    bks_region region;
    int (*run)(void);
    const bks_site *site;
    uint8_t *code;
} unit;

static bks_jit *jit;
static bks_pages own_pages;

static int far_three(void) { return 3; }
static int far_four(void) { return 4; }

static void open_jit(bks_backing backing, unsigned publish) {
    const bks_jit_options options = {
        .size = sizeof options, .backing = backing, .publish = publish};
    EXPECT_OK(bks_jit_create(&options, &jit, &error));
}

static size_t assemble(uint8_t *code, size_t padding, void *llvm_target) {
    memset(code, 0xcc, CODE_SIZE);
    memcpy(code, (uint8_t[]){0xb8, 1, 0, 0, 0, 0xc3}, 6);
    memcpy(code + LAST_STUB, (uint8_t[]){0xb8, 2, 0, 0, 0, 0xc3}, 6);
    memcpy(code + ENTRY, "\x48\x83\xec\x28\x31\xc0", PROLOGUE);
    memset(code + ENTRY + PROLOGUE, 0x90, padding);
    uint8_t *site = code + ENTRY + PROLOGUE + padding;
    memcpy(site, "\x2e\x66\x0f\x1f\x84\0\0\x02\0\0\x66\x0f\x1f\x44\0\x08", SITE_SIZE);
    if (llvm_target) {
        memcpy(site, "\x49\xbb........\x41\xff\xd3\x0f\x1f\0", SITE_SIZE);
        memcpy(site + 2, (void *)&llvm_target, 8);
    }
    memcpy(site + SITE_SIZE, (uint8_t[]){0x48, 0x83, 0xc4, 0x28, 0xc3}, 5);
    return PROLOGUE + padding + SITE_SIZE + 5;
}

static unit make_unit(size_t padding, void *llvm_target, bool adopted) {
    unit u;
    if (adopted) {
        EXPECT_OK(bks_os_reserve(CODE_SIZE, 0, &own_pages, &error));
        EXPECT_OK(bks_os_provide(&own_pages, 0, CODE_SIZE, &error));
        EXPECT_OK(bks_os_protect(&own_pages, 0, CODE_SIZE, BKS_ACCESS_WRITE, &error));
        EXPECT_OK(bks_jit_adopt(jit, own_pages.base, CODE_SIZE, &u.region, &error));
    } else {
        const bks_layout layout = {.code_size = CODE_SIZE, .code_alignment = 64};
        EXPECT_OK(bks_jit_reserve(jit, &layout, &u.region, &error));
    }
    u.code = u.region.code.address;
    size_t size = assemble(adopted ? u.code : u.region.code.write, padding, llvm_target);
    if (adopted)
        EXPECT_OK(bks_os_protect(&own_pages, 0, CODE_SIZE, BKS_ACCESS_EXECUTE, &error));

    static const bks_frame_step steps[] = {{4, BKS_FRAME_ALLOCATE, 0, 40},
                                           {-5, BKS_FRAME_EPILOGUE, 0, 0},
                                           {-1, BKS_FRAME_FREE, 0, 40}};
    const bks_frame_options options = {.size = sizeof options, .steps = steps, .step_count = 3};
    bks_frame *frame;
    EXPECT_OK(bks_frame_create(&options, &frame, &error));
    const built_record records[] = {{.id = SITE, .offset = (uint32_t)(PROLOGUE + padding)},
                                    {.id = SITE + 1, .offset = (uint32_t)size - 1}};
    bks_writer map = {0};
    build_table(&map, bks_address(u.code + ENTRY), records, 2);
    const bks_description description = {.size = sizeof description,
                                         .functions =
                                             &(bks_function){"unit", ENTRY, (uint32_t)size, frame},
                                         .function_count = 1,
                                         .stack_map = {map.data, map.size, 0}};
    EXPECT_OK(bks_jit_commit(jit, &u.region, &description, 1, &error));
    bks_writer_deinit(&map);
    bks_frame_destroy(frame);
    u.run = (int (*)(void))(uintptr_t)(u.code + ENTRY);
    u.site = bks_site_at_address(NULL, bks_address(u.code + ENTRY + PROLOGUE + padding), NULL);
    return u;
}

static bks_patch *open_patch(const unit *u) {
    bks_patch *patch;
    EXPECT_OK(bks_patch_open(u->site, BKS_AREA_PATCHPOINT, SITE_SIZE, &patch, &error));
    return patch;
}

static void expect_no_writable_code(void) {
#ifdef _WIN32
    MEMORY_BASIC_INFORMATION info;
    for (char *at = NULL; VirtualQuery(at, &info, sizeof info); at += info.RegionSize)
        EXPECT(info.Type == MEM_IMAGE || info.Protect != PAGE_EXECUTE_READWRITE);
#else
    char line[4096];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (maps && fgets(line, sizeof line, maps))
        EXPECT(!strstr(line, " rwx"));
    EXPECT(maps && fclose(maps) == 0);
#endif
}

static void answer(void *context, const bks_site *site, bks_cursor *cursor) {
    EXPECT(site->id == SITE);
    EXPECT_OK(bks_cursor_set(cursor, BKS_RAX, (uintptr_t)context));
}

static bks_patch *calling_patch;
static int next_change;

/* Rewrites the site that it was called from, and must then return into it. */
static int change_caller(void) {
    if (next_change == 0)
        EXPECT_OK(bks_patch_restore(calling_patch, &error));
    else if (next_change == 1)
        EXPECT_OK(bks_patch_nops(calling_patch, &error));
    else if (next_change == 2)
        EXPECT_OK(bks_patch_jump(calling_patch, CODE(abort), &error));
    else
        EXPECT_OK(bks_patch_call(calling_patch, CODE(change_caller), &error));
    return 9;
}

static void try_every_form(void *llvm_target, bool adopted) {
    unit u = make_unit(1, llvm_target, adopted);
    uint8_t before[CODE_SIZE];
    memcpy(before, u.code, CODE_SIZE);
    bks_patch *patch = calling_patch = open_patch(&u);
    EXPECT(patch == open_patch(&u) && u.run() == (llvm_target ? 3 : 0));
    EXPECT(bks_patch_call(patch, u.code, &error) == BKS_OK && u.run() == 1);
    EXPECT(bks_patch_retarget(patch, CODE(far_four), &error) == BKS_OK && u.run() == 4);
    EXPECT(bks_patch_retarget(patch, CODE(far_three), &error) == BKS_OK && u.run() == 3);
    EXPECT(bks_patch_retarget(patch, u.code + LAST_STUB, &error) == BKS_OK && u.run() == 2);
    EXPECT_ERROR(bks_patch_retarget(patch, NULL, &error), BKS_ERROR_ARGUMENT, "no hook");
    EXPECT(bks_patch_hook(patch, answer, (void *)5, &error) == BKS_OK && u.run() == 5);
    EXPECT(bks_patch_retarget(patch, u.code, &error) == BKS_OK && u.run() == 1);
    EXPECT(bks_patch_retarget(patch, NULL, &error) == BKS_OK && u.run() == 5);
    EXPECT(bks_patch_bytes(patch, "\xb0\x07", 2, &error) == BKS_OK && u.run() == 7);
    EXPECT_ERROR(bks_patch_retarget(patch, u.code, &error), BKS_ERROR_ARGUMENT, "no call");
    void *epilogue = bks_pointer(u.site->address + SITE_SIZE);
    EXPECT(bks_patch_jump(patch, epilogue, &error) == BKS_OK && u.run() == 0);
    EXPECT(bks_patch_nops(patch, &error) == BKS_OK && u.run() == 0);
    for (next_change = 0; next_change < 4; next_change++)
        EXPECT(bks_patch_call(patch, CODE(change_caller), &error) == BKS_OK && u.run() == 9);
    expect_no_writable_code();
    EXPECT(bks_patch_restore(patch, &error) == BKS_OK && memcmp(before, u.code, CODE_SIZE) == 0);
    EXPECT_OK(bks_jit_retire(jit, &u.region, 1, &error));
    if (adopted)
        bks_os_release(&own_pages);
}

static void every_form(void) {
    for (int kind = 0; kind < 4; kind++) {
        open_jit(kind == 1 ? BKS_BACKING_PAGES : BKS_BACKING_DUAL, kind == 2 ? BKS_PUBLISH_GDB : 0);
        try_every_form(NULL, kind == 3);
        try_every_form(CODE(far_three), kind == 3);
        bks_jit_destroy(jit);
    }
}

#ifndef _WIN32
/* With no descriptor to open /proc/self/mem with, the pages' protection has to change. */
static void without_descriptors(void) {
    open_jit(BKS_BACKING_DUAL, 0);
    unit u = make_unit(0, NULL, true);
    bks_patch *patch = open_patch(&u);
    struct rlimit limit;
    EXPECT(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    EXPECT(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}) == 0);
    EXPECT(bks_patch_call(patch, CODE(far_four), &error) == BKS_OK && u.run() == 4);
    EXPECT(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    expect_no_writable_code();
    bks_jit_destroy(jit);
}
#endif

static void refusals(void) {
    open_jit(BKS_BACKING_DUAL, 0);
    unit u = make_unit(0, NULL, false);
    bks_patch *patch;
    const bks_site *last = bks_jit_find_site(jit, SITE + 1, NULL);
    EXPECT_ERROR(bks_patch_open(u.site, BKS_AREA_PATCHPOINT, 17, &patch, &error),
                 BKS_ERROR_MISMATCH, "byte 16");
    EXPECT_ERROR(bks_patch_open(u.site, BKS_AREA_PATCHPOINT, 12, &patch, &error),
                 BKS_ERROR_MISMATCH, "byte 10");
    EXPECT_ERROR(bks_patch_open(u.site, BKS_AREA_SHADOW, 21, &patch, &error), BKS_ERROR_OVERLAP,
                 "into site 2");
    EXPECT_ERROR(bks_patch_open(last, BKS_AREA_SHADOW, 2, &patch, &error), BKS_ERROR_LIMIT,
                 "within");
    EXPECT_ERROR(bks_patch_open(u.site, BKS_AREA_STATEPOINT, 7, &patch, &error), BKS_ERROR_LIMIT,
                 "within");
    EXPECT_ERROR(bks_patch_open(NULL, BKS_AREA_SHADOW, 5, &patch, &error), BKS_ERROR_NOT_FOUND,
                 "no such site; was its code compiled");
    EXPECT_OK(bks_patch_open(last, BKS_AREA_SHADOW, 1, &patch, &error));
    EXPECT_ERROR(bks_patch_call(patch, u.code, &error), BKS_ERROR_LIMIT, "takes 5 bytes");
    EXPECT_ERROR(bks_patch_bytes(open_patch(&u), u.code, 17, &error), BKS_ERROR_LIMIT, "has 16");
    EXPECT_ERROR(bks_patch_open(u.site, BKS_AREA_PATCHPOINT, 10, &patch, &error),
                 BKS_ERROR_ARGUMENT, "of 16 bytes");
    EXPECT(u.run() == 0);
    bks_jit_destroy(jit);
}

/* `turn` is odd during a retarget. Otherwise turn / 2 says which target holds. */
static _Atomic(uint64_t) turn, runs;
static _Atomic(bool) finished;
static int (*running_code)(void);

static int target_at(uint64_t index) { return (int)"\1\2\3\4\1\3\2\4"[index % 8]; }

static void run_through(void) {
    for (uint64_t count = 0; !finished; count++) {
        uint64_t before = turn;
        int result = running_code();
        EXPECT(result >= 1 && result <= 4);
        EXPECT(before % 2 || before != turn || result == target_at(before / 2));
        if (count % 1024 == 0)
            runs++;
    }
}

static void retarget_under_threads(size_t padding, bool llvm_call, uint64_t count) {
    unit u = make_unit(padding, llvm_call ? CODE(far_three) : NULL, false);
    void *targets[] = {NULL, u.code, u.code + LAST_STUB, CODE(far_three), CODE(far_four)};
    bks_patch *patch = open_patch(&u);
    EXPECT_OK((llvm_call ? bks_patch_retarget : bks_patch_call)(patch, u.code, &error));
    running_code = u.run;
    turn = runs = finished = 0;
    thread threads[] = {start_thread(run_through), start_thread(run_through)};
    while (runs < 2)
        pause_briefly();
    for (uint64_t i = 1; i <= count; i++) {
        turn++;
        EXPECT_OK(bks_patch_retarget(patch, targets[target_at(i)], &error));
        turn++;
    }
    finished = true;
    join_thread(threads[0]);
    join_thread(threads[1]);
    EXPECT_OK(bks_jit_retire(jit, &u.region, 1, &error));
}

/* Each kind of call at each alignment, among them those that straddle a cache line. */
static void retarget_everywhere(uint64_t total, unsigned publish) {
    open_jit(BKS_BACKING_DUAL, publish);
    for (size_t alignment = 0; alignment < 8; alignment++) {
        retarget_under_threads(45 + alignment, false, total / 16);
        retarget_under_threads(50 + alignment, true, total / 16);
    }
    bks_jit_destroy(jit);
}

static void retargets(void) {
    retarget_everywhere(16000, 0);
    retarget_everywhere(1600, BKS_PUBLISH_GDB);
    open_jit(BKS_BACKING_PAGES, 0);
    retarget_under_threads(0, false, 10000);
    bks_jit_destroy(jit);
}

static void million_retargets(void) { retarget_everywhere(1000000, 0); }

int main(int count, char **arguments) {
    static const named_case cases[] = {{"every_form", every_form},
#ifndef _WIN32
                                       {"without_descriptors", without_descriptors},
#endif
                                       {"refusals", refusals},
                                       {"retargets", retargets},
                                       {"million_retargets", million_retargets}};
    (void)count;
    return run_cases(cases, BKS_COUNT(cases), arguments);
}
