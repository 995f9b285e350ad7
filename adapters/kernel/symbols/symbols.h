/* What the kernel's image says of itself: its names and struct layouts, from the dump or vmlinux.
 */
#ifndef BKS_KERNEL_SYMBOLS_SYMBOLS_H
#define BKS_KERNEL_SYMBOLS_SYMBOLS_H

#include <backstair/kernel.h>

#include "locate/debug_file.h"
#include "symbols/functions.h"
#include "symbols/types.h"

enum { BUILD_ID_SIZE = 20 };

typedef struct symbols {
    virtual_memory *memory;
    bks_warnings *warnings;
    const char *vmcoreinfo;
    bool may_survey; /* the CPU's kernels have no unwind tables, which only symbols could bound */

    char release[UTS_NAME_SIZE];
    uint8_t build_id[BUILD_ID_SIZE];
    uint32_t build_id_size; /* 0 if VMCOREINFO has none */
    landmarks at;
    fields fields;
    function_table functions;
    uint64_t stack_size;
    uint64_t slide; /* by KASLR */
    bool is_surveyed;
    bool has_broken_list; /* since the last refresh */

    /* char *: the search folders, and then what is named like a debug file in or below them */
    bks_writer paths;
    bks_debug_search search; /* lacks only a name and a build ID */
    char *vmlinux_path;      /* or NULL */
    bks_elf vmlinux;
} symbols;

/* Set the first four fields and zero the rest. Call symbols_deinit() even if this fails. */
bks_status symbols_load(symbols *self, const bks_kernel_options *options, bks_error *error);
void symbols_deinit(symbols *self);

/* Call this before the lists are read, and again when the guest has run. */
void symbols_refresh(symbols *self);

/* Visits each struct on a list_head's list once, as far as the list can be followed from either
 * end. `link` is their list_head, and `what` names the list in a warning. */
typedef bks_status list_visitor(void *context, uint64_t item);
bks_status list_each(symbols *self, uint64_t head, field link, const char *what,
                     list_visitor *visit, void *context);

/* Makes the section headers of a mapped file writable. libelf writes there when it inflates a
 * section, and a module's sections need their addresses. Returns false if memory runs out. */
bool unprotect_section_headers(const bks_elf *file);

/* The rest is for symbols_load() and symbols_refresh(). */

/* Lists the candidates, and finds and checks vmlinux. */
bks_status debug_files_open(symbols *self, const bks_kernel_options *options, bks_error *error);
bks_status vmlinux_read_symbols(symbols *self);

/* For a kallsyms that names no data: finds BTF and the exported variables. */
bks_status survey_constants(symbols *self);
/* Needs the fields. Finds the run queues and the lists of code. */
void survey_variables(symbols *self);

#endif
