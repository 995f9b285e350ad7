/* The workload's functions in dlopen()ed libraries, and as JIT code. */
#define UNW_LOCAL_ONLY
#include <backstair/frame.h>
#include <backstair/target.h>
#include <dlfcn.h>
#include <libunwind.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/random.h"
#include "workload.h"

static void require(bool condition, const char *what) {
    if (condition)
        return;
    (void)fprintf(stderr, "cannot %s\n", what);
    exit(1);
}

void load_library_functions(hop_function *functions) {
    enum { EACH = FUNCTIONS / LIBRARIES };
    for (int i = 0; i < LIBRARIES; i++) {
        char name[64];
        (void)snprintf(name, sizeof name, "libbench-unwind-%d.so", i);
        void *library = dlopen(name, RTLD_NOW);
        void *table = library ? dlsym(library, "library_functions") : NULL;
        require(table != NULL, "load the workload's libraries");
        memcpy((void *)(functions + i * EACH), table, EACH * sizeof *functions);
    }
}

static void emit(bks_jit *jit, uint8_t frame_size, bks_region *region) {
    /* clang-format off */
    const uint8_t code[] = {
        0x53,                         /* push %rbx */
        0x48, 0x83, 0xec, frame_size, /* sub $frame_size, %rsp */
        0x48, 0x83, 0xc7, 0x10,       /* add $16, %rdi */
        0x83, 0x7f, 0xf8, 0x00,       /* cmpl $0, -8(%rdi) */
        0x74, 0x05,                   /* je 1f */
        0xff, 0x57, 0xf0,             /* call *-16(%rdi) */
        0xeb, 0x03,                   /* jmp 2f */
        0xff, 0x57, 0xf0,             /* 1: call *-16(%rdi) */
        0x48, 0x83, 0xc4, frame_size, /* 2: add $frame_size, %rsp */
        0x5b, 0xc3};                  /* pop %rbx; ret */
    /* clang-format on */
    const bks_frame_step steps[] = {{1, BKS_FRAME_PUSH, BKS_RBX, 0},
                                    {5, BKS_FRAME_ALLOCATE, 0, frame_size},
                                    {-6, BKS_FRAME_EPILOGUE, 0, 0},
                                    {-2, BKS_FRAME_FREE, 0, frame_size},
                                    {-1, BKS_FRAME_POP, BKS_RBX, 0}};
    const bks_frame_options options = {.size = sizeof options, .steps = steps, .step_count = 5};
    bks_frame *frame = NULL;
    require(bks_frame_create(&options, &frame, NULL) == BKS_OK &&
                bks_jit_reserve(jit, &(bks_layout){.code_size = sizeof code}, region, NULL) ==
                    BKS_OK,
            "reserve a function");
    memcpy(region->code.write, code, sizeof code);
    const bks_description description = {.size = sizeof description, .frame = frame};
    require(bks_jit_commit(jit, region, &description, 1, NULL) == BKS_OK, "commit a function");
    bks_frame_destroy(frame);
}

/* libunwind gets its best case: one sorted table for all the functions. */
static void tell_libunwind(const bks_region *regions) {
    static struct {
        int32_t table[FUNCTIONS][2];
        uint8_t frames[FUNCTIONS][128];
    } copy;
    static unw_dyn_info_t info;
    const char *start = regions[0].code.address;
    for (int i = 0; i < FUNCTIONS; i++) {
        bks_module module;
        require(bks_target_find_module(bks_target_self(), (uintptr_t)regions[i].code.address,
                                       &module) == BKS_OK,
                "find a function");
        const bks_section *frames = &module.sections[BKS_SECTION_EH_FRAME];
        require(frames->size <= sizeof copy.frames[i], "copy a table");
        memcpy(copy.frames[i], frames->data, frames->size);
        uint32_t cie_length;
        memcpy(&cie_length, frames->data, sizeof cie_length);
        copy.table[i][0] = (int32_t)((const char *)regions[i].code.address - start);
        copy.table[i][1] = (int32_t)(copy.frames[i] + 4 + cie_length - (uint8_t *)&copy);
    }
    info.format = UNW_INFO_FORMAT_IP_OFFSET;
    info.start_ip = (uintptr_t)start;
    info.end_ip = (uintptr_t)regions[FUNCTIONS - 1].code.address + regions[FUNCTIONS - 1].code.size;
    info.u.rti.segbase = info.u.rti.table_data = (uintptr_t)&copy;
    info.u.rti.table_len = sizeof copy.table / sizeof(unw_word_t);
    _U_dyn_register(&info);
}

void emit_jit_functions(hop_function *functions) {
    static bks_region regions[FUNCTIONS];
    bks_jit *jit = NULL;
    uint64_t seed = 1;
    require(bks_jit_create(NULL, &jit, NULL) == BKS_OK, "create a JIT");
    for (int i = 0; i < FUNCTIONS; i++) {
        emit(jit, (uint8_t)(16 + 16 * random_below(&seed, 7)), &regions[i]);
        memcpy((void *)&functions[i], (void *)&regions[i].code.address, sizeof *functions);
    }
    tell_libunwind(regions);
}
