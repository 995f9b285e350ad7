/* The user's accessors as a target. Its modules are single FDEs, which find_proc_info chooses. */
#include <stdlib.h>
#include <string.h>

#include "base/bisect.h"
#include "base/hash.h"
#include "format/dwarf/header.h"
#include "standin.h"

enum { WORD = sizeof(uint64_t) };

/* Accessors take aligned words. Some, such as perf's, fail with a positive number. */
static bool access_word(unw_space *space, uint64_t address, uint64_t *word, bool write) {
    return space->accessors.access_mem(space, address, word, write, space->call->arg) == 0;
}

static size_t bytes_in_word(uint64_t address, size_t length) {
    return length < WORD - address % WORD ? length : WORD - address % WORD;
}

static bks_status read_memory(void *context, uint64_t address, void *buffer, size_t length) {
    for (size_t done = 0, size; done < length; done += size, address += size) {
        uint64_t word;
        size = bytes_in_word(address, length - done);
        if (!access_word(context, address - address % WORD, &word, false))
            return BKS_ERROR_UNMAPPED;
        memcpy((char *)buffer + done, (char *)&word + address % WORD, size);
    }
    return BKS_OK;
}

static bks_status write_memory(void *context, uint64_t address, const void *buffer, size_t length) {
    for (size_t done = 0, size; done < length; done += size, address += size) {
        uint64_t word = 0;
        size = bytes_in_word(address, length - done);
        if (size < WORD && !access_word(context, address - address % WORD, &word, false))
            return BKS_ERROR_UNMAPPED;
        memcpy((char *)&word + address % WORD, (const char *)buffer + done, size);
        if (!access_word(context, address - address % WORD, &word, true))
            return BKS_ERROR_UNMAPPED;
    }
    return BKS_OK;
}

typedef struct table_reader {
    bks_target *holder;
    const unw_dyn_info *table;
    bool *has_failed;
} table_reader;

static unw_table_entry entry_at(const table_reader *reader, size_t index) {
    unw_table_entry entry = {0};
    if (!*reader->has_failed)
        *reader->has_failed =
            bks_target_read(reader->holder, reader->table->table + index * sizeof entry, &entry,
                            sizeof entry) != BKS_OK;
    return entry;
}

static uint64_t start_at(const void *items, size_t index) {
    const table_reader *reader = items;
    return standin_entry_start(reader->table, entry_at(reader, index));
}

static int search_table(unw_space *space, const unw_dyn_info *table, uint64_t ip, uint64_t *fde) {
    if (!standin_is_table(table))
        return -UNW_EINVAL;
    bool is_local = table->format == UNW_INFO_FORMAT_TABLE, has_failed = false;
    const table_reader reader = {is_local ? bks_target_self() : space->target, table, &has_failed};
    size_t count = bks_bisect(&reader, table->table_words, ip, start_at);
    *fde = count ? table->segbase + (uint64_t)entry_at(&reader, count - 1).fde : 0;
    if (has_failed)
        return -UNW_EINVAL;
    return *fde ? 0 : -UNW_ENOINFO;
}

static standin_cached *cache_slot(unw_space *space, uint64_t ip) {
    if (space->caches && !space->cache)
        space->cache = calloc(space->cache_size, sizeof *space->cache);
    if (!space->caches || !space->cache)
        return NULL;
    return &space->cache[(ip * BKS_HASH_FACTOR >> 32) & (space->cache_size - 1)];
}

/* What find_proc_info gave is either the FDE that one of our calls found, or a whole table. */
static int entry_of(unw_space *space, unw_proc_info *info, uint64_t ip, uint64_t *entry) {
    if (!info->unwind_info)
        return -UNW_ENOINFO;
    if (info->format == UNW_INFO_FORMAT_TABLE && !info->unwind_info_size) {
        *entry = (uintptr_t)info->unwind_info;
        return 0;
    }
    bool is_table = info->unwind_info_size == sizeof(unw_dyn_info);
    int result = is_table ? search_table(space, info->unwind_info, ip, entry) : -UNW_EINVAL;
    if (space->accessors.put_unwind_info)
        space->accessors.put_unwind_info(space, info, space->call->arg);
    return result;
}

static int find_entry(unw_space *space, uint64_t ip, uint64_t *entry) {
    standin_cached *slot = cache_slot(space, ip);
    if (slot && slot->entry && slot->ip == ip) {
        *entry = slot->entry;
        return 0;
    }
    unw_proc_info info = {0};
    int result = space->accessors.find_proc_info(space, ip, &info, 1, space->call->arg);
    if (result < 0)
        return result;
    bool lasts = !(info.flags & STANDIN_TRANSIENT);
    result = entry_of(space, &info, ip, entry);
    /* The accessor may have resized the cache. */
    slot = !result && lasts ? cache_slot(space, ip) : NULL;
    if (slot)
        *slot = (standin_cached){ip, *entry};
    return result;
}

static bks_status find_module(void *context, uint64_t pc, bks_module *module) {
    unw_space *space = context;
    uint64_t entry = space->call->entry;
    int result = entry ? 0 : find_entry(space, pc, &entry);
    if (result == -UNW_ENOINFO)
        return BKS_ERROR_NOT_FOUND;
    if (result) {
        space->call->refusal = result;
        return BKS_ERROR_SYSTEM;
    }
    /* The CIE may lie anywhere, so the section is all of memory. */
    space->header =
        (standin_header){.version = 1,
                         .encodings = {DW_EH_PE_udata8, DW_EH_PE_udata8, DW_EH_PE_udata8},
                         .count = 1,
                         .entry = entry};
    module->start = pc;
    module->end = pc + 1;
    module->sections[BKS_SECTION_EH_FRAME_HDR] =
        (bks_section){0, sizeof space->header, &space->header};
    module->sections[BKS_SECTION_EH_FRAME] = (bks_section){0, UINT64_MAX, NULL};
    return BKS_OK;
}

int standin_make_target(unw_space *space) {
    static const bks_accessors accessors = {.size = sizeof accessors,
                                            .arch = BKS_ARCH_X86_64,
                                            .read = read_memory,
                                            .write = write_memory,
                                            .find_module = find_module};
    if (!space->accessors.access_mem)
        return -UNW_EINVAL;
    return space->target
               ? 0
               : standin_error(bks_target_create(&accessors, space, &space->target, NULL));
}

static int unw_dwarf_search_unwind_table(unw_space *space, uint64_t ip, const unw_dyn_info *table,
                                         unw_proc_info *info, int need_table, void *arg) {
    standin_call call = {.arg = arg};
    standin_call *outer = standin_enter(space, &call);
    int result = standin_make_target(space);
    if (!result)
        result = search_table(space, table, ip, &call.entry);
    if (!result)
        result = standin_describe(space->target, ip, info, need_table);
    if (!result)
        info->gp = table->gp;
    standin_leave(space, outer);
    return result;
}
UNW_EXPORT(dwarf_search_unwind_table);

/* Describes the table of an .eh_frame_hdr in the form that linkers write. */
static int read_header(unw_space *space, uint64_t address, unw_dyn_info *table, void *arg) {
    enum { SIZE_BITS = 0x07 };
    bks_eh_header header;
    standin_call call = {.arg = arg};
    standin_call *outer = standin_enter(space, &call);
    bool is_read = read_memory(space, address, &header, sizeof header) == BKS_OK;
    standin_leave(space, outer);
    if (is_read && header.version != BKS_EH_HEADER_VERSION)
        return -UNW_EBADVERSION;
    if (!is_read || (header.target_encoding & SIZE_BITS) != DW_EH_PE_udata4 ||
        (header.count_encoding & SIZE_BITS) != DW_EH_PE_udata4 ||
        header.table_encoding != BKS_EH_TABLE_ENCODING)
        return -UNW_EINVAL;
    table->format = UNW_INFO_FORMAT_REMOTE_TABLE;
    table->segbase = address;
    table->table = address + sizeof header;
    table->table_words = header.count;
    return 0;
}

static int unw_get_proc_info_in_range(uint64_t start, uint64_t end, uint64_t header,
                                      uint64_t header_size, uint64_t arm_table, uint64_t arm_size,
                                      unw_space *space, uint64_t ip, unw_proc_info *info,
                                      int need_table, void *arg) {
    (void)header_size, (void)arm_table, (void)arm_size;
    unw_dyn_info table = {.start_ip = start, .end_ip = end, .gp = info->gp};
    int result = header ? read_header(space, header, &table, arg) : -UNW_ENOINFO;
    return result ? result
                  : unw_dwarf_search_unwind_table(space, ip, &table, info, need_table, arg);
}
UNW_EXPORT(get_proc_info_in_range);

int standin_find_proc_info(unw_space *space, uint64_t ip, unw_proc_info *info, void *arg) {
    *info = (unw_proc_info){0};
    return space->accessors.find_proc_info(space, ip, info, 0, arg);
}
UNW_ALIAS(standin_find_proc_info, _Ux86_64_get_proc_info_by_ip);
UNW_ALIAS(standin_find_proc_info, _ULx86_64_get_proc_info_by_ip);
