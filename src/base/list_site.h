/* A place in a process where somebody else keeps a list of generated code. */
#ifndef BKS_BASE_LIST_SITE_H
#define BKS_BASE_LIST_SITE_H

#include <stdbool.h>
#include <stdint.h>

typedef enum bks_list_kind {
    BKS_LIST_LIBGCC,  /* variables, among which are its lists' heads or its trees' roots */
    BKS_LIST_LLVM,    /* variables, among which are the three pointers to libunwind's array */
    BKS_LIST_GDB,     /* __jit_debug_descriptor */
    BKS_LIST_WINDOWS, /* the head of ntdll's list of function tables */
    BKS_LIST_WINE     /* the same, with Wine's own layout */
} bks_list_kind;

typedef struct bks_list_site {
    uint64_t address;
    uint32_t size;
    uint16_t kind;
    bool is_lasting; /* in this process: its image is never unloaded */
} bks_list_site;

#endif
