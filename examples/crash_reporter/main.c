/* Crashes in generated code, and leaves a small minidump that still shows it:
 *
 *     example-crash-reporter.exe crash.dmp
 *     backstair stack crash.dmp --search FOLDER_OF_THE_PROGRAM --search SYSTEM32 */
#include <backstair/frame.h>
#include <stdio.h>
#include <string.h>

#include "reporter.h"

static const uint8_t code[] = {0x53,                   /* push %rbx */
                               0x48, 0x83, 0xec, 0x20, /* sub $32, %rsp */
                               0x8b, 0x01,             /* mov (%rcx), %eax */
                               0x48, 0x83, 0xc4, 0x20, /* add $32, %rsp */
                               0x5b,                   /* pop %rbx */
                               0xc3};                  /* ret */

static const bks_frame_step steps[] = {{1, BKS_FRAME_PUSH, BKS_RBX, 0},
                                       {5, BKS_FRAME_ALLOCATE, 0, 32},
                                       {-6, BKS_FRAME_EPILOGUE, 0, 0},
                                       {-2, BKS_FRAME_FREE, 0, 32},
                                       {-1, BKS_FRAME_POP, BKS_RBX, 0}};

static const bks_line lines[] = {
    {0, "peek.toy", 1, 0}, {5, "peek.toy", 2, 0}, {7, "peek.toy", 3, 0}};

static bks_status compile(bks_region *region, bks_error *error) {
    const bks_frame_options shape = {
        .size = sizeof shape, .steps = steps, .step_count = sizeof steps / sizeof *steps};
    bks_jit *jit;
    bks_frame *frame;
    bks_status status;
    if ((status = bks_jit_create(NULL, &jit, error)) ||
        (status = bks_jit_reserve(jit, &(bks_layout){.code_size = sizeof code}, region, error)) ||
        (status = bks_frame_create(&shape, &frame, error)))
        return status;
    memcpy(region->code.write, code, sizeof code);
    const bks_description description = {.size = sizeof description,
                                         .name = "peek",
                                         .frame = frame,
                                         .lines = lines,
                                         .line_count = sizeof lines / sizeof *lines};
    status = bks_jit_commit(jit, region, &description, 1, error);
    bks_frame_destroy(frame);
    return status;
}

int main(int argc, char **argv) {
    bks_region region;
    bks_error error;
    if (!reporter_install(argc > 1 ? argv[1] : "crash.dmp", 0, true))
        return 1;
    if (compile(&region, &error) != BKS_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    printf("%d\n", ((int (*)(const int *))region.code.address)(NULL));
    return 0;
}
