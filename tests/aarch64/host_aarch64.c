/* host FILE ACTION: runs the example compiler's code, whose act() does as ACTION says. */
#include <backstair/backtrace.h>
#include <backstair/frame.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../examples/expression/expression.h"
#include "../support/gdb_list.h"
#include "../support/thrower.h"

enum { CAPACITY = 32, FP = 29, LINK = 30, D8 = BKS_AARCH64_V0 + 8 };

static program source;
static const char *action;
static bks_jit *jit;
static bks_region relay;

static bool is(const char *name) { return !strcmp(action, name); }

static bool holds(const bks_region *region, const void *return_address) {
    return (uintptr_t)return_address - 1 - (uintptr_t)region->code.address < region->code.size;
}

static void print_trace(void *const *frames, int count) {
    for (int i = 0; i < count; i++) {
        const char *name = holds(&relay, frames[i]) ? "relay" : "native";
        for (size_t f = 0; f < source.function_count; f++)
            if (holds(&source.functions[f].region, frames[i]))
                name = source.functions[f].name;
        printf("%s%c", name, i + 1 < count ? ' ' : '\n');
    }
}

static unary_code leaf;

static void on_signal(int number) {
    action = "return";
    leaf(number);
}

__attribute__((noinline)) static int64_t act(int64_t value) {
    void *frames[CAPACITY];
    if (is("throw"))
        throw_now(NULL);
    if (is("signal"))
        (void)raise(SIGUSR1);
    if (is("trace")) {
        print_trace(frames, backtrace(frames, CAPACITY));
        print_trace(frames, bks_backtrace(frames, CAPACITY));
    }
    if (is("wait")) {
        puts("ready");
        (void)fflush(stdout);
        pause();
    }
    return value;
}

/* What the example lacks: a frame pointer, an undescribed move of SP, a saved d8, and ADRP to the
 * region's data. With "late", the table tells of the first instruction only after the second. */
static void commit_relay(unary_code callee) {
    uint32_t code[] = {
        0xa9be7bfd, /* stp x29, x30, [sp, -32]! */
        0xfd000be8, /* str d8, [sp, 16] */
        0x910003fd, /* mov x29, sp */
        0xd10103ff, /* sub sp, sp, 64 */
        0x9e6703e8, /* fmov d8, xzr */
        0x90000010, /* adrp x16, data */
        0xf9400210, /* ldr x16, [x16, :lo12:data] */
        0xd63f0200, /* blr x16 */
        0x910003bf, /* mov sp, x29 */
        0xfd400be8, /* ldr d8, [sp, 16] */
        0xa8c27bfd, /* ldp x29, x30, [sp], 32 */
        0xd65f03c0, /* ret */
    };
    const int32_t first = is("late") ? 8 : 4;
    const bks_frame_step steps[] = {
        {first, BKS_FRAME_ALLOCATE, 0, 32}, {first, BKS_FRAME_SAVE, FP, 0},
        {first, BKS_FRAME_SAVE, LINK, 8},   {8, BKS_FRAME_SAVE, D8, 16},
        {12, BKS_FRAME_SET_POINTER, FP, 0}, {32, BKS_FRAME_EPILOGUE, 0, 0},
        {36, BKS_FRAME_RESET_STACK, 0, 0},  {40, BKS_FRAME_RESTORE, D8, 0},
        {44, BKS_FRAME_RESTORE, FP, 0},     {44, BKS_FRAME_RESTORE, LINK, 0},
        {44, BKS_FRAME_FREE, 0, 32}};
    const bks_frame_options options = {
        .size = sizeof options, .steps = steps, .step_count = sizeof steps / sizeof *steps};
    const bks_layout layout = {.code_size = sizeof code, .data_size = sizeof callee};
    bks_frame *frame;
    bks_error error;
    if (bks_frame_create(&options, &frame, &error) != BKS_OK ||
        bks_jit_reserve(jit, &layout, &relay, &error) != BKS_OK)
        fail(&source, 0, error.message);
    uintptr_t data = (uintptr_t)relay.data.address;
    uint32_t pages = (uint32_t)((data >> 12) - (((uintptr_t)relay.code.address + 20) >> 12));
    code[5] |= (pages & 3) << 29 | (pages >> 2 & 0x7ffff) << 5;
    code[6] |= (uint32_t)(data & 0xfff) / 8 << 10;
    memcpy(relay.code.write, code, sizeof code);
    memcpy(relay.data.write, (const void *)&callee, sizeof callee);
    const bks_description about = {.size = sizeof about, .name = "relay", .frame = frame};
    if (bks_jit_commit(jit, &relay, &about, 1, &error) != BKS_OK)
        fail(&source, 0, error.message);
    bks_frame_destroy(frame);
}

/* A loop whose caller only its table can tell. */
static unary_code commit_spin(void) {
    static const uint32_t code[] = {
        0xa9be7bfd, /* stp x29, x30, [sp, -32]! */
        0xaa1f03fd, /* mov x29, xzr */
        0xaa1f03fe, /* mov x30, xzr */
        0xd2a08000, /* mov x0, 1 << 26 */
        0xf1000400, /* subs x0, x0, 1 */
        0x54ffffe1, /* b.ne .-4 */
        0xa8c27bfd, /* ldp x29, x30, [sp], 32 */
        0xd65f03c0, /* ret */
    };
    const bks_frame_step steps[] = {
        {4, BKS_FRAME_ALLOCATE, 0, 32}, {4, BKS_FRAME_SAVE, FP, 0},
        {4, BKS_FRAME_SAVE, LINK, 8},   {24, BKS_FRAME_EPILOGUE, 0, 0},
        {28, BKS_FRAME_RESTORE, FP, 0}, {28, BKS_FRAME_RESTORE, LINK, 0},
        {28, BKS_FRAME_FREE, 0, 32}};
    const bks_frame_options options = {
        .size = sizeof options, .steps = steps, .step_count = sizeof steps / sizeof *steps};
    bks_frame *frame;
    bks_region region;
    bks_error error;
    if (bks_frame_create(&options, &frame, &error) != BKS_OK ||
        bks_jit_reserve(jit, &(bks_layout){.code_size = sizeof code}, &region, &error) != BKS_OK)
        fail(&source, 0, error.message);
    memcpy(region.code.write, code, sizeof code);
    const bks_description about = {.size = sizeof about, .name = "spin", .frame = frame};
    if (bks_jit_commit(jit, &region, &about, 1, &error) != BKS_OK)
        fail(&source, 0, error.message);
    bks_frame_destroy(frame);
    return (unary_code)region.code.address;
}

/* Copies out what a debugger would read through GDB's JIT interface. */
static void save_objects(void) {
    void *helper = dlopen("libbackstair-gdb.so.1", RTLD_NOW);
    const gdb_descriptor *list = dlsym(helper, "__jit_debug_descriptor");
    for (const gdb_entry *e = list ? list->first : NULL; e; e = e->next) {
        char name[32];
        (void)snprintf(name, sizeof name, "%p.elf", (const void *)e);
        FILE *file = fopen(name, "wb");
        if (!file || fwrite(e->object, 1, e->size, file) != e->size || fclose(file))
            fail(&source, 0, "cannot save an object");
    }
}

static void run(void *const *unused) {
    (void)unused;
    printf("%lld\n", (long long)((unary_code)relay.code.address)(20));
}

int main(int argc, char **argv) {
    if (argc != 3 || bks_jit_create(NULL, &jit, NULL) != BKS_OK)
        return 2;
    action = argv[2];
    (void)signal(SIGUSR1, on_signal);
    add_host_function(&source, "act", act);
    parse_file(&source, argv[1]);
    compile_program(&source, jit);
    leaf = find_function(&source, "leaf")->code;
    commit_relay(is("spin") ? commit_spin() : find_function(&source, "main")->code);
    if (is("locate") || is("objects"))
        printf("%d %p\n", (int)getpid(), relay.code.address);
    if (is("objects"))
        save_objects();
    if (catches(run, NULL))
        puts("caught");
    bks_jit_destroy(jit);
    return 0;
}
