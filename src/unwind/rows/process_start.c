/* The code at an ELF image's entry point, which is outermost even where it has no table. A module
 * does not say where that is, so its header is read from the target. */
#include "image/elf/elf.h"
#include "unwind/rows/evidence.h"
#include "unwind/rows/known_code.h"

bks_status bks_process_start_row(const bks_query *query, bks_row *row) {
    const bks_module *module = query->module;
    bks_elf_header header;
    if (!module || (module->flags & BKS_MODULE_JIT) ||
        bks_target_read(query->target, module->start, &header, sizeof header) != BKS_OK ||
        !bks_elf_is_loadable(&header, query->target->cpu->elf_machine))
        return BKS_ERROR_NOT_FOUND;
    const bks_code_place place = bks_place_of(query);
    if (!bks_derive_is_start(&place, module->base + header.entry))
        return BKS_ERROR_NOT_FOUND;
    bks_frameless_row(query, 0, row);
    row->flags = BKS_ROW_OUTERMOST;
    return BKS_OK;
}
