/* registry_scene LIBRARY OBJECT
 *
 * Fills two registries with every kind of item, runs a chain of calls through their regions on a
 * stack that holds nothing else, and prints the registers and memory that a dump of it needs.
 * LIBRARY is the second copy of the library, and OBJECT names the code at IN_OBJECT. */
#include <backstair/crash.h>
#include <backstair/frame.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { AREA = 0x10000000, AREA_SIZE = 0x3000 };
enum { ENTRY = AREA + 0x10 }; /* UBSan reads the bytes before a function that C calls */
enum { IN_OBJECT = AREA + 0x100, IN_PDATA = AREA + 0x120 };
enum { CHAINED = AREA + 0x200, THUNK = AREA + 0x220, CHAINED_SIZE = 18 };
enum { IDLE = AREA + 0x1000, RETIRED = AREA + 0x1010, XDATA = AREA + 0x2000 };
enum { SLOT = 32, FRAMED_SIZE = 23, FRAMED_RETURN = 17, FRAMED_IN_UNIT = 5, ENTRY_SIZE = 38 };

#ifdef _WIN32
#include <windows.h>
#define IMAGE GetModuleHandleW(NULL)
#define LOAD(path) LoadLibraryA(path)
#define FIND(library, name) ((__typeof__(name) *)(void (*)(void))GetProcAddress(library, #name))
#define MAP_AREA()                                                                                 \
    VirtualAlloc((void *)AREA, AREA_SIZE, MEM_RESERVE | MEM_COMMIT, PAGE_EXECUTE_READWRITE)
#else
#include <dlfcn.h>
#include <sys/mman.h>
extern const char __ehdr_start[];
#define IMAGE __ehdr_start
#define LOAD(path) dlopen(path, RTLD_NOW)
#define FIND(library, name) ((__typeof__(name) *)dlsym(library, #name))
#define MAP_AREA()                                                                                 \
    mmap((void *)AREA, AREA_SIZE, PROT_READ | PROT_WRITE | PROT_EXEC,                              \
         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0)
#endif

#define PUT(at, text) put(at, text, sizeof(text) - 1)
#define AT(address) ((uint8_t *)(uintptr_t)(address))

static bks_error error;
static const bks_jit_options options = {.size = sizeof options, .suppress = BKS_PUBLISH_UNWINDER};
static bks_jit *jit;
static bks_frame *framed, *leaf;
static uint64_t stack[64];
static struct {
    uint64_t home, sp, fp;
} saved;

static void check(bks_status status) {
    if (status != BKS_OK) {
        fprintf(stderr, "%s\n", error.message);
        exit(1);
    }
}

static uint8_t *put(uint8_t *at, const void *bytes, size_t size) {
    return (uint8_t *)memcpy(at, bytes, size) + size;
}

static uint8_t *load_rax(uint8_t *at, const void *value) {
    return put(PUT(at, "\x48\xb8"), (const void *)&value, sizeof value);
}

static uint8_t *call(uint8_t *at, const void *callee) {
    return PUT(load_rax(at, callee), "\xff\xd0");
}

/* push %rbx; sub $32, %rsp; call; add $32, %rsp; pop %rbx; ret */
static void write_framed(uint8_t *at, const void *callee) {
    PUT(call(PUT(at, "\x53\x48\x83\xec\x20"), callee), "\x48\x83\xc4\x20\x5b\xc3");
}

/* push %rbp; mov %rsp, %rbp; call; pop %rbp; ret */
static void write_chained(uint8_t *at, const void *callee) {
    PUT(call(PUT(at, "\x55\x48\x89\xe5"), callee), "\x5d\xc3");
}

static bks_region adopt(uintptr_t address, size_t size, bks_description description) {
    bks_region region;
    description.size = sizeof description;
    check(bks_jit_adopt(jit, AT(address), size, &region, &error));
    check(bks_jit_commit(jit, &region, &description, 1, &error));
    return region;
}

static void create_frames(void) {
    static const bks_frame_step steps[] = {{1, BKS_FRAME_PUSH, BKS_RBX, 0},
                                           {5, BKS_FRAME_ALLOCATE, 0, 32},
                                           {-6, BKS_FRAME_EPILOGUE, 0, 0},
                                           {-2, BKS_FRAME_FREE, 0, 32},
                                           {-1, BKS_FRAME_POP, BKS_RBX, 0}};
    bks_frame_options frame = {.size = sizeof frame};
    check(bks_frame_create(&frame, &leaf, &error));
    frame.steps = steps;
    frame.step_count = sizeof steps / sizeof *steps;
    check(bks_frame_create(&frame, &framed, &error));
}

/* One version 3 table, with one record that has each kind of location. */
static bks_bytes stack_map_of(const uint8_t *function) {
    static struct {
        uint32_t version, functions, constants, records;
        uint64_t address, stack_size, record_count, constant, id;
        uint32_t offset;
        uint16_t flags, location_count;
        struct {
            uint16_t kind, size, number, reserved;
            int32_t offset;
        } locations[6];
        uint16_t padding, live_out_count, live_out, live_out_size;
    } map = {3,
             1,
             1,
             1,
             0,
             40,
             1,
             0x0123456789abcdef,
             (1ULL << 53) + 1,
             FRAMED_RETURN,
             0,
             6,
             {{1, 8, BKS_RBX, 0, 0},
              {1, 1, BKS_RAX, 0, 8},
              {2, 8, 7, 0, 16},
              {3, 8, 7, 0, 8},
              {4, 8, 0, 0, -5},
              {5, 8, 0, 0, 0}},
             0,
             1,
             BKS_RBX,
             8 << 8};
    map.address = (uintptr_t)function;
    return (bks_bytes){&map, sizeof map, 0};
}

/* Five functions that each call the next, and one that saves the registers and goes home. */
static uint8_t *commit_unit(void) {
    static const char *const names[] = {"first", "second", "third", "fourth", "fifth", "last"};
    static const bks_inline inlines[] = {{"outer_inline", "unit.toy", 21, 0},
                                         {"inner_inline", "größe.toy", 5, 1}};
    static const bks_line lines[] = {{0, "unit.toy", 10, 0},       {SLOT, "unit.toy", 20, 0},
                                     {SLOT + 5, "deep.toy", 7, 2}, {SLOT + 17, "unit.toy", 22, 0},
                                     {2 * SLOT, NULL, 0, 0},       {4 * SLOT, "unit.toy", 50, 0},
                                     {5 * SLOT, "unit.toy", 60, 0}};
    const bks_layout layout = {
        .code_size = (size_t)(FRAMED_IN_UNIT + 1) * SLOT, .rodata_size = 16, .data_size = 8};
    bks_region region;
    check(bks_jit_reserve(jit, &layout, &region, &error));
    uint8_t *code = region.code.address, *write = memset(region.code.write, 0, layout.code_size);
    bks_function functions[FRAMED_IN_UNIT + 1];
    for (uint32_t i = 0, at = 0; i < FRAMED_IN_UNIT; i++, at += SLOT) {
        write_framed(write + at, code + at + SLOT);
        functions[i] = (bks_function){names[i], at, FRAMED_SIZE, framed};
    }
    const uint32_t last = FRAMED_IN_UNIT * SLOT;
    functions[FRAMED_IN_UNIT] = (bks_function){names[FRAMED_IN_UNIT], last, SLOT, leaf};
    /* mov %rsp, 8(%rax); mov %rbp, 16(%rax); mov (%rax), %rsp; pop %rbp; ret */
    PUT(load_rax(write + last, &saved), "\x48\x89\x60\x08\x48\x89\x68\x10\x48\x8b\x20\x5d\xc3");
    const bks_description description = {.size = sizeof description,
                                         .name = "unit",
                                         .functions = functions,
                                         .function_count = FRAMED_IN_UNIT + 1,
                                         .lines = lines,
                                         .line_count = sizeof lines / sizeof *lines,
                                         .inlines = inlines,
                                         .inline_count = sizeof inlines / sizeof *inlines,
                                         .stack_map = stack_map_of(code)};
    check(bks_jit_commit(jit, &region, &description, 1, &error));
    return code;
}

static void commit_chained(const char *path, const void *callee) {
    write_chained(AT(CHAINED), callee);
    const bks_description description = {
        .size = sizeof description, .name = "chained", .flags = BKS_REGION_FRAME_POINTERS};
    void *copy = LOAD(path);
    bks_jit *other;
    bks_region region;
    if (!copy)
        exit(1);
    check(FIND(copy, bks_jit_create)(&options, &other, &error));
    check(FIND(copy, bks_jit_adopt)(other, AT(CHAINED), CHAINED_SIZE, &region, &error));
    check(FIND(copy, bks_jit_commit)(other, &region, &description, 1, &error));
}

static void commit_thunk(void) {
    static const bks_function function = {"thunk", 0, CHAINED_SIZE, NULL};
    write_chained(AT(THUNK), AT(CHAINED));
    adopt(THUNK, CHAINED_SIZE,
          (bks_description){.name = "thunks",
                            .functions = &function,
                            .function_count = 1,
                            .flags = BKS_REGION_FRAME_POINTERS | BKS_REGION_THUNKS});
}

static void commit_win64(void) {
    static const uint32_t pdata[] = {IN_PDATA - AREA, IN_PDATA - AREA + FRAMED_SIZE, XDATA - AREA};
    static const uint8_t xdata[] = {1, 5, 2, 0, 5, 0x32, 1, 0x30}; /* allocate 32; push rbx */
    write_framed(AT(IN_PDATA), AT(THUNK));
    adopt(IN_PDATA, FRAMED_SIZE,
          (bks_description){.name = "win64",
                            .pdata = {pdata, sizeof pdata, AREA},
                            .xdata = {xdata, sizeof xdata, XDATA}});
}

static void commit_object(const char *path) {
    static uint8_t object[4096];
    FILE *file = fopen(path, "rb");
    if (!file)
        exit(1);
    size_t size = fread(object, 1, sizeof object, file);
    fclose(file);
    write_framed(AT(IN_OBJECT), AT(IN_PDATA));
    adopt(IN_OBJECT, FRAMED_SIZE,
          (bks_description){.name = "object", .frame = framed, .object = {object, size, 0}});
}

/* Its table says that it has no caller. */
static void commit_entry(void) {
    static const struct {
        uint32_t cie_length, id;
        uint8_t cie[16];
        uint32_t fde_length, cie_distance;
        uint64_t start, size;
    } table = {20, 0, {1, 0, 1, 0x78, 16, 0x0c, 7, 8, 0x07, 16}, 20, 28, ENTRY, ENTRY_SIZE};
    const void *top = stack + sizeof stack / sizeof *stack;
    /* push %rbp; mov %rsp, saved.home; movabs $top, %rsp; call; ud2 */
    uint8_t *at = PUT(load_rax(PUT(AT(ENTRY), "\x55"), &saved), "\x48\x89\x20\x48\xbc");
    PUT(call(put(at, (const void *)&top, sizeof top), AT(IN_OBJECT)), "\x0f\x0b");
    adopt(ENTRY, ENTRY_SIZE,
          (bks_description){.name = "entry", .eh_frame = {&table, sizeof table, 0}});
}

static bks_status print_range(void *context, uint64_t address, uint64_t size) {
    (void)context;
    printf("%" PRIx64 " ", address);
    for (uint64_t i = 0; i < size; i++)
        printf("%02x", *AT(address + i));
    printf("\n");
    return BKS_OK;
}

int main(int argc, char **argv) {
    if (argc != 3 || MAP_AREA() != AT(AREA))
        return 2;
    check(bks_jit_create(&options, &jit, &error));
    create_frames();
    const uint8_t *unit = commit_unit();
    commit_chained(argv[1], unit);
    commit_thunk();
    commit_win64();
    commit_object(argv[2]);
    commit_entry();
    adopt(IDLE, 1, (bks_description){.name = "idle"});
    adopt((uintptr_t)print_range, 1, (bks_description){.name = "overlay"});
    const bks_region retired = adopt(RETIRED, 1, (bks_description){.name = "retired"});
    check(bks_jit_retire(jit, &retired, 1, &error));

    ((void (*)(void))AT(ENTRY))();
    printf("%" PRIxPTR " %" PRIxPTR " %" PRIx64 " %" PRIx64 "\n", (uintptr_t)IMAGE,
           (uintptr_t)unit + (uintptr_t)FRAMED_IN_UNIT * SLOT, saved.sp, saved.fp);
    print_range(NULL, saved.sp, (uintptr_t)stack + sizeof stack - saved.sp);
    check(bks_crash_each_range(bks_target_self(), print_range, NULL));
    return 0;
}
