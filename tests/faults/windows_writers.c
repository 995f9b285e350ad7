/* starved_writers.exe BACKING FOLDER
 *
 * The same life as on Linux. Without fork() all runs share a process, so only the first is a first
 * use. After each, the folder must be empty and no handle left. */
#include <backstair/jit.h>

#include "life.h"
#include "windows/check.h"

static long position, complaints;

void trial_complaint(const char *text) {
    CHECK(faults_struck() && *text);
    complaints++;
}

bool trial_ok(bks_status status, const bks_error *error) {
    if (status != BKS_OK)
        trial_complaint(error->message);
    return status == BKS_OK;
}

void trial_abandon(const char *what, int line) {
    FAIL("at call %ld, line %d expected %s\n", position, line, what);
}

/* An image that a failed batch has left loaded keeps its table, but nothing runs in it. */
void expect_published(const void *code, bool is_committed) {
    DWORD64 base;
    void *image;
    bool is_known = RtlLookupFunctionEntry((DWORD64)code, &base, NULL);
    TRIAL_EXPECT(is_known == is_committed || (is_known && RtlPcToFileHeader((void *)code, &image)));
}

static void expect_no_files(const char *folder) {
    char pattern[MAX_PATH];
    WIN32_FIND_DATAA entry;
    (void)snprintf(pattern, sizeof pattern, "%s\\jit_*", folder);
    TRIAL_EXPECT(FindFirstFileA(pattern, &entry) == INVALID_HANDLE_VALUE);
}

static size_t reserved_bytes(void) {
    MEMORY_BASIC_INFORMATION info;
    size_t total = 0;
    for (const char *at = NULL; VirtualQuery(at, &info, sizeof info); at += info.RegionSize)
        total += info.State == MEM_FREE ? 0 : info.RegionSize;
    return total;
}

int main(int count, char **arguments) {
    if (count != 3)
        return 2;
    const bks_jit_options options = {.size = sizeof options,
                                     .backing = (bks_backing)strtol(arguments[1], NULL, 10),
                                     .directory = arguments[2]};
    live_a_life(options);
    const HANDLE handles = probe_handles();
    /* Veneers are pooled for good. Each DLL-backed JIT lies elsewhere, and so adds a block. */
    const size_t pooled = options.backing == BKS_BACKING_DLL ? 1 << 16 : 0;
    long runs = 0;
    for (int keeps_failing = 0; keeps_failing < 2; keeps_failing++) {
        for (position = 0; !position || faults_struck(); position++, runs++) {
            const size_t reserved = reserved_bytes();
            faults_arm(FAULT_MEMORY | FAULT_MAPPING | FAULT_FILE, position, keeps_failing);
            live_a_life(options);
            faults_disarm();
            expect_no_files(options.directory);
            CHECK_EQUAL((uintptr_t)probe_handles(), (uintptr_t)handles);
            TRIAL_EXPECT(reserved_bytes() - reserved <= pooled);
        }
    }
    printf("runs %ld complaints %ld\n", runs, complaints);
    return 0;
}
