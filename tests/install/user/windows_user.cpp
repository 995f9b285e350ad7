// A user's program for Microsoft's ABI: windows_user.exe FOLDER [DUMP]. It JITs two versions of a
// function as DLLs in that folder, and throws through each. Given a dump's name, it then crashes.
#include <backstair/backtrace.h>
#include <backstair/frame.h>
#include <backstair/reload.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern "C" {
#include "../../../examples/crash_reporter/reporter.h"
}

namespace {

bks_error error;

void check(bks_status status) {
    if (status != BKS_OK) {
        fprintf(stderr, "%s\n", error.message);
        exit(1);
    }
}

void print_diagnostic(void *, const char *message) { printf("warning: %s\n", message); }

// The code calls its second argument with its version. Its frame holds zeros, so that nothing
// crosses it by luck.
bks_region compile(bks_jit *jit, uint8_t version) {
    const uint8_t code[] = {0x6a, 0,       0x6a, 0,    0x6a,
                            0,    0x6a,    0,    0x6a, 0,     // push $0, five times
                            0xb9, version, 0,    0,    0,     // mov $version, %ecx
                            0xff, 0xd2,    0x90,              // call *%rdx; nop
                            0x48, 0x83,    0xc4, 40,   0xc3}; // add $40, %rsp; ret
    const bks_frame_step steps[] = {{2, BKS_FRAME_ALLOCATE, 0, 8},  {4, BKS_FRAME_ALLOCATE, 0, 8},
                                    {6, BKS_FRAME_ALLOCATE, 0, 8},  {8, BKS_FRAME_ALLOCATE, 0, 8},
                                    {10, BKS_FRAME_ALLOCATE, 0, 8}, {-5, BKS_FRAME_EPILOGUE, 0, 0},
                                    {-1, BKS_FRAME_FREE, 0, 40}};
    bks_frame_options shape{};
    shape.size = sizeof shape;
    shape.steps = steps;
    shape.step_count = sizeof steps / sizeof *steps;
    bks_frame *frame;
    check(bks_frame_create(&shape, &frame, &error));

    bks_layout layout{};
    layout.code_size = sizeof code;
    bks_region region;
    check(bks_jit_reserve(jit, &layout, &region, &error));
    memcpy(region.code.write, code, sizeof code);

    const bks_line line = {0, "script.toy", version, 0};
    bks_description description{};
    description.size = sizeof description;
    description.name = "script";
    description.frame = frame;
    description.lines = &line;
    description.line_count = 1;
    check(bks_jit_commit(jit, &region, &description, 1, &error));
    bks_frame_destroy(frame);
    return region;
}

struct failure {
    int version;
};

struct guard {
    ~guard() { puts("unwound"); }
};

const char *running; // the code of the latest version

void throw_version(int version) {
    enum { AFTER_CALL = 17 };
    const guard held;
    void *frames[16];
    bks_stop stop;
    if (bks_backtrace_from(nullptr, frames, 16, &stop) < 3 || frames[1] != running + AFTER_CALL ||
        stop != BKS_STOP_END_OF_STACK)
        puts("wrong trace");
    throw failure{version};
}

int *volatile nowhere;

} // namespace

extern "C" void crash(int version) { *nowhere = version; }

int main(int argc, char **argv) {
    bks_jit_options options{};
    options.size = sizeof options;
    options.backing = BKS_BACKING_DLL;
    options.directory = argv[1];
    options.diagnostic = print_diagnostic;
    bks_jit *jit;
    check(bks_jit_create(&options, &jit, &error));
    bks_trampolines *trampolines;
    check(bks_trampolines_create(jit, 1, &trampolines, &error));
    const auto script =
        reinterpret_cast<void (*)(int, void (*)(int))>(bks_trampolines_address(trampolines, 0));

    bks_region live{};
    for (uint8_t version = 1; version <= 2; version++) {
        const bks_region fresh = compile(jit, version);
        if (bks_trampolines_redirect(trampolines, 0, fresh.code.address))
            check(bks_jit_retire(jit, &live, 1, &error));
        live = fresh;
        running = static_cast<const char *>(live.code.address);
        try {
            script(0, throw_version);
        } catch (const failure &caught) {
            printf("caught version %d\n", caught.version);
        }
    }
    fflush(stdout);
    if (argc > 2 && reporter_install(argv[2], 0, true))
        script(0, crash);
    bks_trampolines_destroy(trampolines);
    bks_jit_destroy(jit);
    return 0;
}
