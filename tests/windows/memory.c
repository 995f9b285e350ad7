/* The arena and the guarded accesses of a Windows process. */
#include <backstair/jit.h>
#include <backstair/target.h>

#include "windows/check.h"

static DWORD protection_of(const void *address) {
    MEMORY_BASIC_INFORMATION area;
    CHECK(VirtualQuery(address, &area, sizeof area));
    return area.Protect;
}

static void run_code_in(bks_backing backing) {
    static const uint8_t answer[] = {0xb8, 42, 0, 0, 0, 0xc3}; /* mov $42, %eax; ret */
    bks_jit *jit;
    CHECK_OK(bks_jit_create(&(bks_jit_options){.size = sizeof(bks_jit_options), .backing = backing},
                            &jit, &error));
    for (size_t size = 16; size <= 1 << 24; size *= 16) {
        bks_region region;
        bks_layout layout = {.code_size = size, .rodata_size = 8, .data_size = 8};
        CHECK_OK(bks_jit_reserve(jit, &layout, &region, &error));
        CHECK_EQUAL(protection_of(region.code.write), PAGE_READWRITE);
        memcpy((char *)region.code.write + size - sizeof answer, answer, sizeof answer);
        CHECK_OK(bks_jit_commit(jit, &region, NULL, 1, &error));
        CHECK_EQUAL(protection_of(region.code.address), PAGE_EXECUTE_READ);
        CHECK_EQUAL(protection_of(region.rodata.address), PAGE_READONLY);
        CHECK_EQUAL(protection_of(region.data.address), PAGE_READWRITE);
        CHECK_EQUAL(((int (*)(void))((char *)region.code.address + size - sizeof answer))(), 42);
        CHECK_OK(bks_jit_retire(jit, &region, 1, &error));
    }
    bks_jit_destroy(jit);
}

static void dual_backing(void) { run_code_in(BKS_BACKING_DUAL); }
static void page_backing(void) { run_code_in(BKS_BACKING_PAGES); }

static void guarded_reads(void) {
    enum { PAGE = 4096 };
    char *pages = VirtualAlloc(NULL, 2 * PAGE, MEM_RESERVE, PAGE_NOACCESS);
    CHECK(VirtualAlloc(pages, PAGE, MEM_COMMIT, PAGE_READWRITE));
    pages[PAGE - 8] = 7;
    uint64_t word = 0;
    SetLastError(1234);
    CHECK_OK(bks_target_read(bks_target_self(), (uintptr_t)pages + PAGE - 8, &word, 8));
    CHECK_EQUAL(word, 7);
    CHECK_EQUAL(bks_target_read(bks_target_self(), (uintptr_t)pages + PAGE - 4, &word, 8),
                BKS_ERROR_UNMAPPED);
    CHECK_EQUAL(bks_target_read(bks_target_self(), 0, &word, 8), BKS_ERROR_UNMAPPED);
    CHECK_EQUAL(GetLastError(), 1234);
}

static void images_come_and_go(void) {
    bks_module module;
    HMODULE library = LoadLibraryW(L"version.dll");
    CHECK(library);
    uint64_t address = (uintptr_t)library + 0x1000;
    CHECK_OK(bks_target_find_module(bks_target_self(), address, &module));
    CHECK_EQUAL(module.base, library);
    CHECK(module.name && strstr(module.name, "version.dll"));
    FreeLibrary(library);
    CHECK_EQUAL(bks_target_find_module(bks_target_self(), address, &module), BKS_ERROR_NOT_FOUND);
}

int main(int argc, char **argv) {
    static const test_case cases[] = {CASE(dual_backing), CASE(page_backing), CASE(guarded_reads),
                                      CASE(images_come_and_go)};
    return run_case(cases, ARRAYSIZE(cases), argc, argv);
}
