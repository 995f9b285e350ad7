/* A target without memory, in which every address lies in the bks_module that is its context. */
#ifndef BKS_TESTS_SUPPORT_ONE_MODULE_H
#define BKS_TESTS_SUPPORT_ONE_MODULE_H

#include <backstair/target.h>

static bks_status read_nothing(void *context, uint64_t address, void *buffer, size_t length) {
    (void)context, (void)address, (void)buffer, (void)length;
    return BKS_ERROR_UNMAPPED;
}

static bks_status find_module(void *context, uint64_t pc, bks_module *module) {
    (void)pc;
    *module = *(const bks_module *)context;
    return BKS_OK;
}

static const bks_accessors one_module = {.size = sizeof one_module,
                                         .arch = BKS_ARCH_X86_64,
                                         .read = read_nothing,
                                         .find_module = find_module};

#endif
