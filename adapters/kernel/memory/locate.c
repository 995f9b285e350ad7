/* Where in the dump a kernel lies. */
#include "dump/vmcoreinfo.h"
#include "memory/memory.h"

bool memory_has_release(virtual_memory *space, const char *info) {
    enum { RELEASE_OFFSET = 2 * UTS_NAME_SIZE, REFERENCE_COUNT_SIZE = 4 };
    memory_forget(space);
    /* Before Linux 5.11 a reference count came first, and VMCOREINFO did not say so. */
    const char *key = "OFFSET(uts_namespace.name)";
    uint64_t name = vmcoreinfo_has(info, key) ? vmcoreinfo_number(info, key) : REFERENCE_COUNT_SIZE;
    char expected[UTS_NAME_SIZE];
    char release[UTS_NAME_SIZE];
    vmcoreinfo_text(info, "OSRELEASE", expected, sizeof expected);
    uint64_t uts = vmcoreinfo_hex(info, "SYMBOL(init_uts_ns)");
    memory_text(space, uts + name + RELEASE_OFFSET, release, sizeof release);
    return *release && !strcmp(release, expected);
}

/* Whether the kernel that the note describes is really there: its release must be where the note
 * says, and its own page tables must agree. */
static bool is_in_memory(virtual_memory *space, const char *info, uint64_t uts) {
    if (!memory_has_release(space, info))
        return false;
    uint64_t physical;
    bks_status status = memory_walk_tables(space, uts, &physical);
    return status == BKS_OK ? physical == uts - space->image.offset
                            : status == BKS_ERROR_NOT_IN_DUMP;
}

bool memory_locate(virtual_memory *space, const memory_rules *rules, const char *info,
                   uint64_t low_ram_size) {
    const uint64_t image_size_at_most = 256 << 20;
    uint64_t uts = vmcoreinfo_hex(info, "SYMBOL(init_uts_ns)");
    if (!rules->read_paging(info, space))
        return false;
    space->image.start = vmcoreinfo_hex(info, "SYMBOL(_stext)");
    space->image.end = space->image.start + image_size_at_most;
    if (space->dump->is_raw)
        space->ram.low_size = low_ram_size;
    if (!space->dump->is_raw || space->ram.low_size)
        return is_in_memory(space, info, uts);
    for (uint64_t attempt = 0;
         rules->guess_ram(attempt, uts - space->image.offset, space->dump->raw_size, &space->ram);
         attempt++)
        if (is_in_memory(space, info, uts))
            return true;
    return false;
}
