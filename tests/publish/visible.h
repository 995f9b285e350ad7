/* Whether each reader of regions knows a relay. */
#ifndef BKS_TESTS_PUBLISH_VISIBLE_H
#define BKS_TESTS_PUBLISH_VISIBLE_H

#include <backstair/target.h>

#include "image/elf/elf.h"
#include "publish/linux/gdb_list.h"
#include "publish/linux/runtimes.h"
#include "support/relay.h"
#include "support/unit.h"

extern bks_gdb_descriptor __jit_debug_descriptor;

static inline int entries_for_debuggers(const void *code) {
    int count = 0;
    for (const bks_gdb_entry *entry = __jit_debug_descriptor.first; entry; entry = entry->next) {
        bks_elf elf;
        bks_elf_section section;
        assert_ok(bks_elf_parse((bks_span){entry->file, entry->size}, &elf, NULL));
        for (size_t i = 0; bks_elf_section_at(&elf, i, &section); i++)
            count += bks_address(code) - section.address < section.size;
    }
    return count;
}

static inline void assert_visible(const bks_region *region, bool visible, bool to_debuggers) {
    const char *code = (const char *)region->code.address + 2;
    bks_module module;
    void *bases[3];
    assert_int_equal(
        bks_target_find_module(bks_target_self(), bks_address(code), &module) == BKS_OK, visible);
    assert_int_equal(bks_find_runtimes()->all[0].find(code, (void *)bases) != NULL, visible);
    assert_int_equal(entries_for_debuggers(code), to_debuggers);
}

#endif
