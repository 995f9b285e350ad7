/* An address space whose memory, registers and unwind tables all come from the file. */
#include <string.h>

#include "snapshot.h"

/* libunwind exports this without declaring it. */
#define dwarf_search_unwind_table UNW_OBJ(dwarf_search_unwind_table)
int dwarf_search_unwind_table(unw_addr_space_t space, unw_word_t ip, unw_dyn_info_t *table,
                              unw_proc_info_t *info, int need_unwind_info, void *arg);

typedef struct snapshot {
    FILE *file;
    snapshot_header header;
} snapshot;

/* Also gives the address's place in the file. */
static const range *find_range(const snapshot *saved, uint64_t address, uint64_t *offset) {
    const snapshot_header *header = &saved->header;
    *offset = sizeof *header;
    for (const range *r = header->ranges; r < header->ranges + header->range_count; r++) {
        if (address - r->start < r->size) {
            *offset += address - r->start;
            return r;
        }
        *offset += r->size;
    }
    return NULL;
}

static bool read_saved(const snapshot *saved, uint64_t address, void *buffer, size_t size) {
    uint64_t offset;
    const range *holder = find_range(saved, address, &offset);
    return holder && size <= holder->size - (address - holder->start) &&
           fseek(saved->file, (long)offset, SEEK_SET) == 0 &&
           fread(buffer, size, 1, saved->file) == 1;
}

static int find_proc_info(unw_addr_space_t space, unw_word_t ip, unw_proc_info_t *info,
                          int need_unwind_info, void *arg) {
    /* Version 1, with the encodings that linkers use: 32-bit fields, counted from the header. */
    static const uint8_t usual_form[] = {1, 0x1b, 0x03, 0x3b};
    struct {
        uint8_t form[4];
        uint32_t eh_frame, count;
    } head;
    uint64_t offset;
    const range *code = find_range(arg, ip, &offset);
    if (!code || !read_saved(arg, code->eh_frame_hdr, &head, sizeof head) ||
        memcmp(head.form, usual_form, sizeof usual_form) != 0)
        return -UNW_ENOINFO;
    unw_dyn_info_t table = {.start_ip = code->start,
                            .end_ip = code->start + code->size,
                            .format = UNW_INFO_FORMAT_REMOTE_TABLE,
                            .u.rti = {.segbase = code->eh_frame_hdr,
                                      .table_len = head.count, /* an entry is one word */
                                      .table_data = code->eh_frame_hdr + sizeof head}};
    return dwarf_search_unwind_table(space, ip, &table, info, need_unwind_info, arg);
}

static int get_dyn_info_list_addr(unw_addr_space_t space, unw_word_t *address, void *arg) {
    (void)space, (void)address, (void)arg;
    return -UNW_ENOINFO;
}

static int access_mem(unw_addr_space_t space, unw_word_t address, unw_word_t *value, int write,
                      void *arg) {
    (void)space;
    return !write && read_saved(arg, address, value, sizeof *value) ? 0 : -UNW_EINVAL;
}

static int access_reg(unw_addr_space_t space, unw_regnum_t number, unw_word_t *value, int write,
                      void *arg) {
    (void)space;
    if (write || number < 0 || number >= REGISTER_COUNT)
        return -UNW_EBADREG;
    *value = ((const snapshot *)arg)->header.registers[number];
    return 0;
}

bool walk_snapshot(FILE *file) {
    snapshot saved = {.file = file};
    if (fread(&saved.header, sizeof saved.header, 1, file) != 1 ||
        saved.header.magic != SNAPSHOT_MAGIC || saved.header.range_count > MAX_RANGES)
        return false;
    unw_accessors_t accessors = {.find_proc_info = find_proc_info,
                                 .get_dyn_info_list_addr = get_dyn_info_list_addr,
                                 .access_mem = access_mem,
                                 .access_reg = access_reg};
    unw_addr_space_t space = unw_create_addr_space(&accessors, 0);
    if (!space)
        return false;
    unw_cursor_t cursor;
    bool is_whole = unw_init_remote(&cursor, space, &saved) == 0 && print_trace(&cursor);
    unw_destroy_addr_space(space);
    return is_whole;
}
