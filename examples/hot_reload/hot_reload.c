/* Replaces a function twice while its caller keeps the same pointer.
 *
 * On Windows each version is a DLL with its own PDB, so a debugger shows `answer` at line 1, 2 and
 * 3 of answer.toy in turn. The files go in the folder that the argument names, or the temporary
 * one. Elsewhere the same code runs with the default backing. */
#include <backstair/frame.h>
#include <backstair/reload.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bks_error error;

static void check(bks_status status) {
    if (status == BKS_OK)
        return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

static void print_diagnostic(void *context, const char *message) {
    (void)context;
    fprintf(stderr, "warning: %s\n", message);
}

static bks_region compile(bks_jit *jit, const bks_frame *leaf, uint32_t line, int32_t value) {
    uint8_t code[] = {0xb8, 0, 0, 0, 0, 0xc3}; /* mov $value, %eax; ret */
    memcpy(code + 1, &value, sizeof value);
    bks_region region;
    check(bks_jit_reserve(jit, &(bks_layout){.code_size = sizeof code}, &region, &error));
    memcpy(region.code.write, code, sizeof code);
    const bks_description description = {.size = sizeof description,
                                         .name = "answer",
                                         .frame = leaf,
                                         .lines = &(bks_line){0, "answer.toy", line, 0},
                                         .line_count = 1};
    check(bks_jit_commit(jit, &region, &description, 1, &error));
    return region;
}

int main(int argc, char **argv) {
    bks_jit_options options = {.size = sizeof options,
                               .backing = BKS_BACKING_DLL,
                               .directory = argc > 1 ? argv[1] : NULL,
                               .diagnostic = print_diagnostic};
    bks_jit *jit;
    bks_status status = bks_jit_create(&options, &jit, &error);
    if (status == BKS_ERROR_UNSUPPORTED) {
        options.backing = BKS_BACKING_DUAL;
        status = bks_jit_create(&options, &jit, &error);
    }
    check(status);
    bks_frame *leaf;
    check(bks_frame_create(&(bks_frame_options){.size = sizeof(bks_frame_options)}, &leaf, &error));
    bks_trampolines *trampolines;
    check(bks_trampolines_create(jit, 1, &trampolines, &error));
    int (*const answer)(void) = (int (*)(void))bks_trampolines_address(trampolines, 0);

    bks_region live = {0};
    for (uint32_t version = 1; version <= 3; version++) {
        bks_region fresh = compile(jit, leaf, version, 14 * (int32_t)version);
        /* A runtime with more threads waits here until none is inside the old code. */
        if (bks_trampolines_redirect(trampolines, 0, fresh.code.address))
            check(bks_jit_retire(jit, &live, 1, &error));
        live = fresh;
        printf("version %u answers %d\n", (unsigned)version, answer());
    }

    bks_trampolines_destroy(trampolines);
    bks_frame_destroy(leaf);
    bks_jit_destroy(jit);
    return 0;
}
