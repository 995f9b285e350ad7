/* The life of DLL-backed regions: dll_backing CASE FOLDER JIT_OBJECT GUARDED_OBJECT */
#include <backstair/frame.h>
#include <backstair/reload.h>

#include "dll/host.h"
#include "jit/jit.h"
#include "support/random.h"

static const char *folder, *jit_object, *guarded_object;

static size_t count_files(void) {
    char pattern[MAX_PATH];
    WIN32_FIND_DATAA entry;
    (void)snprintf(pattern, sizeof pattern, "%s\\jit_*", folder);
    HANDLE listing = FindFirstFileA(pattern, &entry);
    if (listing == INVALID_HANDLE_VALUE)
        return 0;
    size_t count = 1;
    while (FindNextFileA(listing, &entry))
        count++;
    FindClose(listing);
    return count;
}

static MEMORY_BASIC_INFORMATION query(const void *address) {
    MEMORY_BASIC_INFORMATION info;
    CHECK(VirtualQuery(address, &info, sizeof info));
    return info;
}

static int call(const bks_region *region) { return ((int (*)(void))region->code.address)(); }

static bks_region constant(bks_jit *jit, bks_layout layout, uint8_t value) {
    const uint8_t code[] = {0xb8, value, 0, 0, 0, 0xc3};
    bks_region region;
    layout.code_size += sizeof code;
    CHECK_OK(bks_jit_reserve(jit, &layout, &region, &error));
    memcpy(region.code.write, code, sizeof code);
    if (layout.rodata_size)
        ((uint8_t *)region.rodata.write)[layout.rodata_size - 1] = value;
    if (layout.data_size)
        *(uint8_t *)region.data.write = value;
    CHECK_OK(bks_jit_commit(jit, &region, NULL, 1, &error));
    return region;
}

static void check_constant(const bks_region *region, uint8_t value) {
    CHECK_EQUAL(query(region->code.address).Type, MEM_IMAGE);
    CHECK_EQUAL(query(region->code.address).Protect, PAGE_EXECUTE_READ);
    CHECK_EQUAL(call(region), value);
    if (region->rodata.size) {
        CHECK_EQUAL(query(region->rodata.address).Protect, PAGE_READONLY);
        CHECK_EQUAL(((uint8_t *)region->rodata.address)[region->rodata.size - 1], value);
    }
    if (region->data.size > 1) {
        CHECK_EQUAL(*(uint8_t *)region->data.address, value);
        ((uint8_t *)region->data.address)[region->data.size - 1]++;
    }
}

static void many_regions_of_any_size(void) {
    enum { COUNT = 60, LARGE = 20 << 20 };
    bks_jit *jit = create_jit(BKS_BACKING_DLL, folder);
    bks_region regions[COUNT];
    uint64_t seed = 5;
    for (size_t i = 0; i < COUNT; i++) {
        const bks_layout layout = {i == 1 ? LARGE : random_below(&seed, 9000),
                                   (size_t)1 << random_below(&seed, 17),
                                   i % 3 ? random_below(&seed, 9000) : 0,
                                   (size_t)1 << random_below(&seed, 17),
                                   i == 2 ? LARGE : i % 5 * random_below(&seed, 9000),
                                   0};
        regions[i] = constant(jit, layout, (uint8_t)i);
        CHECK_EQUAL(bks_address(regions[i].code.address) % layout.code_alignment, 0);
        CHECK_EQUAL(bks_address(regions[i].rodata.address) % layout.rodata_alignment, 0);
    }
    CHECK_EQUAL(count_files(), 2 * COUNT);
    for (size_t i = 0; i < COUNT; i += 2) {
        check_constant(&regions[i], (uint8_t)i);
        CHECK_OK(bks_jit_retire(jit, &regions[i], 1, &error));
        CHECK_EQUAL(query(regions[i].code.address).State, MEM_FREE);
    }
    CHECK_EQUAL(count_files(), COUNT);
    for (size_t i = 1; i < COUNT; i += 2)
        check_constant(&regions[i], (uint8_t)i);
    bks_jit_destroy(jit);
    CHECK_EQUAL(count_files(), 0);
}

static const bks_region *walked;

/* The system's own walk must cross both JIT frames and come out in this program. */
static int check_stack(int value) {
    void *frames[4];
    CHECK_EQUAL(RtlCaptureStackBackTrace(0, 4, frames, NULL), 4);
    for (size_t i = 0; i < 4; i++)
        CHECK_EQUAL(bks_address(frames[i]) - bks_address(walked->code.address) < walked->code.size,
                    i == 1 || i == 2);
    CHECK(query(frames[3]).AllocationBase == GetModuleHandleW(NULL));
    return value;
}

static int thrower(void) {
    RaiseException(42, 0, 0, NULL);
    return 0;
}

static void run_guarded(void *address) {
    void *handler = (void *)GetProcAddress(GetModuleHandleA("ntdll"), "__C_specific_handler");
    CHECK_EQUAL(((int (*)(void *, int (*)(void), int))address)(handler, thrower, 42), -42);
}

static void run_both_objects(const char *where, DWORD type) {
    bks_jit *jit = create_jit(BKS_BACKING_DLL, where);
    bks_region region;
    outer_function *outer = commit_object(jit, jit_object, "outer", &region);
    CHECK_EQUAL(query(outer).Type, type);
    CHECK_EQUAL(query(outer).Protect, PAGE_EXECUTE_READ);
    walked = &region;
    CHECK_EQUAL(outer(7, check_stack), 163);
    run_guarded(commit_object(jit, guarded_object, "guarded", &region));
    CHECK_EQUAL(count_files(), type == MEM_IMAGE ? 4 : 0);
    bks_jit_destroy(jit);
}

static void walks_and_exceptions(void) { run_both_objects(folder, MEM_IMAGE); }

static void missing_folder(void) { run_both_objects("C:\\no\\such\\folder", MEM_PRIVATE); }

typedef HMODULE WINAPI loader(const wchar_t *path);
extern loader *__imp_LoadLibraryW;

/* Changes this program's own import, which the library is linked into. */
static void replace_loader(loader *replacement) {
    DWORD old;
    CHECK(VirtualProtect((void *)&__imp_LoadLibraryW, sizeof(void *), PAGE_READWRITE, &old));
    __imp_LoadLibraryW = replacement;
}

static void *address_to_take;

static HMODULE WINAPI refuse_image(const wchar_t *path) {
    (void)path;
    if (address_to_take)
        CHECK(VirtualAlloc(address_to_take, 1, MEM_RESERVE, PAGE_NOACCESS));
    SetLastError(ERROR_ACCESS_DENIED);
    return NULL;
}

static void refused_by_the_loader(void) {
    replace_loader(refuse_image);
    run_both_objects(folder, MEM_PRIVATE);
}

static void address_taken_meanwhile(void) {
    bks_jit *jit = create_jit(BKS_BACKING_DLL, folder);
    bks_region region;
    bks_error failure;
    CHECK_OK(bks_jit_reserve(jit, &(bks_layout){.code_size = 16}, &region, &error));
    address_to_take = region.code.address;
    replace_loader(refuse_image);
    for (int attempt = 0; attempt < 2; attempt++) {
        CHECK_EQUAL(bks_jit_commit(jit, &region, NULL, 1, &failure), BKS_ERROR_OVERLAP);
        CHECK(strstr(failure.message, "retire it"));
    }
    bks_jit_destroy(jit);
    CHECK_EQUAL(query(address_to_take).State, MEM_RESERVE); /* it is still its taker's */
    CHECK_EQUAL(count_files(), 0);
}

static void occupied_addresses_are_skipped(void) {
    enum { GRANULE = 1 << 16, OBSTACLE = 1 << 26 };
    bks_jit *jit = create_jit(BKS_BACKING_DLL, folder);
    bks_region first = constant(jit, (bks_layout){0}, 1);
    uint64_t next = bks_align_up(bks_address(first.code.address), GRANULE);
    CHECK(VirtualAlloc(bks_pointer(next), OBSTACLE, MEM_RESERVE, PAGE_NOACCESS));
    bks_region second = constant(jit, (bks_layout){0}, 2);
    CHECK(bks_address(second.code.address) > next + OBSTACLE);
    check_constant(&second, 2);
    bks_jit_destroy(jit);
}

static void patched_code(void) {
    bks_jit *jit = create_jit(BKS_BACKING_DLL, folder);
    bks_region region = constant(jit, (bks_layout){0}, 1);
    uint8_t *operand = (uint8_t *)region.code.address + 1;
    void *write;
    CHECK_OK(jit->arena->open_code(jit->arena, operand, 1, &write, &error));
    *(uint8_t *)write = 2;
    CHECK_OK(jit->arena->close_code(jit->arena, operand, 1, &error));
    check_constant(&region, 2);
    bks_jit_destroy(jit);
}

static void commit_after_a_failed_batch(void) {
    bks_jit *jit = create_jit(BKS_BACKING_DLL, folder);
    bks_link input = {0};
    bks_region regions[2];
    prepare_object(jit, guarded_object, &input, &regions[0]);
    bks_writer written = {0};
    bks_write_bytes(&written, regions[0].rodata.write, regions[0].rodata.size);
    regions[1] = regions[0]; /* fails once the first has been loaded */
    const bks_description descriptions[] = {input.part.description, input.part.description};
    CHECK_EQUAL(bks_jit_commit(jit, regions, descriptions, 2, NULL), BKS_ERROR_NOT_FOUND);
    CHECK(!memcmp(written.data, regions[0].rodata.write, written.size));
    CHECK_OK(bks_jit_commit(jit, regions, &input.part.description, 1, &error));
    CHECK_EQUAL(query(regions[0].code.address).Type, MEM_IMAGE);
    CHECK_EQUAL(count_files(), 2);
    run_guarded(object_symbol(&input, "guarded"));
    bks_jit_destroy(jit);
    CHECK_EQUAL(count_files(), 0);
}

static void pdb_held_by_a_debugger(void) {
    bks_jit *jit = create_jit(BKS_BACKING_DLL, folder);
    bks_region region = constant(jit, (bks_layout){0}, 1);
    char path[MAX_PATH];
    find_pdb(&region, path);
    HANDLE held = CreateFileA(path, GENERIC_READ, FILE_SHARE_READ, NULL, OPEN_EXISTING, 0, NULL);
    CHECK(held != INVALID_HANDLE_VALUE);
    CHECK_OK(bks_jit_retire(jit, &region, 1, &error));
    CHECK_EQUAL(count_files(), 1);
    CloseHandle(held);
    region = constant(jit, (bks_layout){0}, 2);
    CHECK_OK(bks_jit_retire(jit, &region, 1, &error));
    CHECK_EQUAL(count_files(), 0);
    bks_jit_destroy(jit);
}

static EXCEPTION_DISPOSITION NTAPI resume(EXCEPTION_RECORD *record, void *frame, CONTEXT *context,
                                          DISPATCHER_CONTEXT *dispatch) {
    (void)frame, (void)context;
    **(DWORD **)dispatch->HandlerData = record->ExceptionCode;
    return ExceptionContinueExecution;
}

static void personality_outside_the_image(void) {
    /* sub $40, %rsp; call *%rcx; nop; add $40, %rsp; ret */
    static const uint8_t code[] = {0x48, 0x83, 0xec, 40,   0xff, 0xd1,
                                   0x90, 0x48, 0x83, 0xc4, 40,   0xc3};
    static const bks_frame_step steps[] = {{4, BKS_FRAME_ALLOCATE, 0, 40},
                                           {-5, BKS_FRAME_EPILOGUE, 0, 0},
                                           {-1, BKS_FRAME_FREE, 0, 40}};
    static DWORD seen;
    const bks_frame_options shape = {sizeof shape, steps, 3, NULL, (void (*)(void))resume, &seen};
    bks_jit *jit = create_jit(BKS_BACKING_DLL, folder);
    bks_frame *frame;
    bks_region region;
    CHECK_OK(bks_frame_create(&shape, &frame, &error));
    CHECK_OK(bks_jit_reserve(jit, &(bks_layout){.code_size = sizeof code}, &region, &error));
    memcpy(region.code.write, code, sizeof code);
    const bks_description description = {.size = sizeof description, .frame = frame};
    CHECK_OK(bks_jit_commit(jit, &region, &description, 1, &error));
    CHECK_EQUAL(query(region.code.address).Type, MEM_IMAGE);
    ((int (*)(int (*)(void)))region.code.address)(thrower);
    CHECK_EQUAL(seen, 42);
    bks_frame_destroy(frame);
    bks_jit_destroy(jit);
}

/* As Stop Debugging does. */
static void killed(void) {
    bks_jit *jit = create_jit(BKS_BACKING_DLL, folder);
    bks_trampolines *trampolines;
    CHECK_OK(bks_trampolines_create(jit, 5000, &trampolines, &error));
    (void)puts("ready");
    (void)fflush(stdout);
    (void)getchar();
    TerminateProcess(GetCurrentProcess(), 0);
}

static void retire_one(void) {
    bks_jit *jit = create_jit(BKS_BACKING_DLL, folder);
    bks_region region = constant(jit, (bks_layout){0}, 1);
    CHECK_OK(bks_jit_retire(jit, &region, 1, &error));
    CHECK_EQUAL(query(region.code.address).State, MEM_FREE);
    bks_jit_destroy(jit);
}

/* Wine has no shadow stacks, so these stand in for the two functions of Windows. */
static DWORD shadow_policy;
static ULONG_PTR continuation;
static bool refuses_continuations;

static BOOL WINAPI get_policy(HANDLE process, int policy, DWORD *value, SIZE_T size) {
    CHECK(process == GetCurrentProcess() && policy == 15 && size == sizeof *value);
    *value = shadow_policy;
    return TRUE;
}

static BOOL WINAPI set_continuations(HANDLE process, USHORT count, const ULONG_PTR *list) {
    CHECK(process == GetCurrentProcess() && count == 1);
    SetLastError(ERROR_ACCESS_DENIED);
    if (refuses_continuations)
        return FALSE;
    CHECK_EQUAL(continuation, list[1] ? 0 : list[0]);
    continuation = list[1] ? list[0] : 0;
    return TRUE;
}

typedef void *WINAPI function_finder(HMODULE module, const char *name);
extern function_finder *__imp_GetProcAddress;
static function_finder *real_finder;

static void *WINAPI find_function(HMODULE module, const char *name) {
    if (!strcmp(name, "GetProcessMitigationPolicy"))
        return (void *)get_policy;
    if (!strcmp(name, "SetProcessDynamicEHContinuationTargets"))
        return (void *)set_continuations;
    return real_finder(module, name);
}

/* Prints where in its code the region's one continuation lies. */
static void catch_with(bks_backing backing, DWORD policy) {
    shadow_policy = policy;
    bks_jit *jit = create_jit(backing, folder);
    bks_region region;
    run_guarded(commit_object(jit, guarded_object, "guarded", &region));
    if (continuation)
        printf("continues at %d\n", (int)(continuation - bks_address(region.code.address)));
    else
        (void)puts("none");
    bks_jit_destroy(jit);
    CHECK_EQUAL(continuation, 0);
}

static void continuation_targets(void) {
    enum { SHADOW_STACK = 1, VALIDATION = 4 };
    DWORD old;
    CHECK(VirtualProtect((void *)&__imp_GetProcAddress, sizeof(void *), PAGE_READWRITE, &old));
    real_finder = __imp_GetProcAddress;
    __imp_GetProcAddress = find_function;
    catch_with(BKS_BACKING_DUAL, SHADOW_STACK);
    catch_with(BKS_BACKING_DLL, SHADOW_STACK | VALIDATION);
    catch_with(BKS_BACKING_DUAL, SHADOW_STACK | VALIDATION);
    catch_with(BKS_BACKING_PAGES, SHADOW_STACK | VALIDATION);
    replace_loader(refuse_image);
    catch_with(BKS_BACKING_DLL, SHADOW_STACK | VALIDATION);
    refuses_continuations = true;
    catch_with(BKS_BACKING_DUAL, SHADOW_STACK | VALIDATION);
}

int main(int argc, char **argv) {
    static const test_case cases[] = {CASE(many_regions_of_any_size),
                                      CASE(walks_and_exceptions),
                                      CASE(patched_code),
                                      CASE(missing_folder),
                                      CASE(refused_by_the_loader),
                                      CASE(address_taken_meanwhile),
                                      CASE(occupied_addresses_are_skipped),
                                      CASE(commit_after_a_failed_batch),
                                      CASE(pdb_held_by_a_debugger),
                                      CASE(personality_outside_the_image),
                                      CASE(killed),
                                      CASE(retire_one),
                                      CASE(continuation_targets)};
    if (argc != 5)
        return 2;
    folder = argv[2];
    jit_object = argv[3];
    guarded_object = argv[4];
    return run_case(cases, BKS_COUNT(cases), argc, argv);
}
