/* ntdll exports no variable for its list of function tables. But a function that it does export
 * takes the list's address: RtlGetFunctionTableListHead, which Wine lacks, or RtlAddFunctionTable.
 */
#include "image/pe/layout.h"
#include "space/sources/list_sites.h"

static bool read_at(const bks_memory *memory, uint64_t address, void *buffer, size_t size) {
    return bks_memory_read(memory, address, buffer, size) == BKS_OK;
}

static bool read_directory(const bks_memory *memory, uint64_t base,
                           bks_pe_export_header *directory) {
    const uint64_t exports_field =
        sizeof(uint32_t) + sizeof(bks_coff_header) +
        offsetof(bks_pe_optional_header, directories[BKS_PE_DIRECTORY_EXPORT]);
    uint32_t header, rva;
    return read_at(memory, base + BKS_PE_DOS_LINK_OFFSET, &header, sizeof header) &&
           read_at(memory, base + header + exports_field, &rva, sizeof rva) && rva &&
           read_at(memory, base + rva, directory, sizeof *directory);
}

/* The names are sorted. Gives 0 if there is none such. */
static uint64_t find_export(const bks_memory *memory, uint64_t base, const char *name) {
    bks_pe_export_header directory;
    char text[32];
    size_t size = strlen(name) + 1;
    if (!read_directory(memory, base, &directory))
        return 0;
    for (uint64_t low = 0, high = directory.name_count; low < high;) {
        uint64_t middle = low + (high - low) / 2;
        uint32_t rva;
        uint16_t ordinal;
        if (!read_at(memory, base + directory.names + middle * sizeof rva, &rva, sizeof rva) ||
            !read_at(memory, base + rva, text, size))
            return 0;
        int order = memcmp(text, name, size);
        if (order < 0)
            low = middle + 1;
        else if (order > 0)
            high = middle;
        else if (read_at(memory, base + directory.ordinals + middle * sizeof ordinal, &ordinal,
                         sizeof ordinal) &&
                 read_at(memory, base + directory.addresses + ordinal * sizeof rva, &rva,
                         sizeof rva))
            return base + rva;
        else
            return 0;
    }
    return 0;
}

/* In mid-update, one of its neighbours may not lead back to it. */
static bool is_list_head(const bks_memory *memory, uint64_t address) {
    struct {
        uint64_t next, previous;
    } head, first, last;
    return read_at(memory, address, &head, sizeof head) &&
           read_at(memory, head.next, &first, sizeof first) &&
           read_at(memory, head.previous, &last, sizeof last) &&
           (first.previous == address || last.next == address);
}

/* The first list that a `lea offset(%rip), %register` in this much code names, or 0. */
static uint64_t list_named_by(const bks_memory *memory, uint64_t code, size_t size) {
    enum { REX_W = 0x48, REX_R = 4, LEA = 0x8d, MOD_AND_RM = 0xc7, FROM_RIP = 5, LENGTH = 7 };
    for (uint64_t at = code; code && at + LENGTH <= code + size; at++) {
        uint8_t bytes[LENGTH];
        int32_t distance;
        if (!read_at(memory, at, bytes, sizeof bytes))
            break;
        memcpy(&distance, bytes + LENGTH - sizeof distance, sizeof distance);
        uint64_t named = at + LENGTH + (uint64_t)distance;
        if ((bytes[0] & ~REX_R) == REX_W && bytes[1] == LEA &&
            (bytes[2] & MOD_AND_RM) == FROM_RIP && is_list_head(memory, named))
            return named;
    }
    return 0;
}

bool bks_find_function_table_list(const bks_memory *memory, uint64_t base, bks_list_site *site) {
    enum { GETTER_SIZE = 24, ADDER_SIZE = 320 };
    bool is_wine = find_export(memory, base, "wine_get_version") != 0;
    uint64_t head = list_named_by(
        memory,
        find_export(memory, base, is_wine ? "RtlAddFunctionTable" : "RtlGetFunctionTableListHead"),
        is_wine ? ADDER_SIZE : GETTER_SIZE);
    *site =
        (bks_list_site){head, 2 * sizeof head, is_wine ? BKS_LIST_WINE : BKS_LIST_WINDOWS, true};
    return head != 0;
}
