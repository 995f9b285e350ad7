/* _U_dyn_register() and _U_dyn_cancel(), as regions in the registry. */
#include <backstair/jit.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "standin.h"

enum { LARGEST_TABLE = 1 << 24, LARGEST_SPAN = 1 << 28 };

/* How a CIE or FDE begins. The length does not count itself. */
typedef struct entry_head {
    uint32_t length;
    uint32_t cie_distance; /* back from this field; 0 in a CIE */
} entry_head;

typedef struct extent {
    uint64_t start, end;
} extent;

static _Atomic(bks_jit *) jit;

/* No thread waits for another here: that one may need the loader's lock, which a constructor holds.
 */
static bool has_jit(void) {
    bks_jit *made;
    bks_jit *none = NULL;
    if (!jit && bks_jit_create(NULL, &made, NULL) == BKS_OK &&
        !atomic_compare_exchange_strong(&jit, &none, made))
        bks_jit_destroy(made);
    return jit != NULL;
}

static bool read_own(uint64_t address, void *buffer, size_t length) {
    return bks_target_read(bks_target_self(), address, buffer, length) == BKS_OK;
}

static bool measure(uint64_t address, entry_head *head, extent *entry) {
    if (!read_own(address, head, sizeof *head))
        return false;
    *entry = (extent){address, address + sizeof head->length + head->length};
    uint8_t last; /* a damaged length should fail before it costs memory */
    return head->length >= sizeof head->cie_distance && head->length < LARGEST_SPAN &&
           read_own(entry->end - 1, &last, 1);
}

/* Lists each FDE in the range with its CIE. Returns how many entries that makes, or 0 if broken. */
static size_t list_entries(const unw_dyn_info *info, extent *entries) {
    size_t count = 0;
    for (uint64_t i = 0; i < info->table_words; i++) {
        unw_table_entry listed;
        if (!read_own(info->table + i * sizeof listed, &listed, sizeof listed))
            return 0;
        uint64_t start = standin_entry_start(info, listed);
        if (start < info->start_ip || start >= info->end_ip)
            continue;
        uint64_t fde = info->segbase + (uint64_t)listed.fde;
        entry_head head;
        if (!measure(fde, &head, &entries[count]) ||
            !measure(fde + sizeof head.length - head.cie_distance, &head, &entries[count + 1]))
            return 0;
        count += 2;
    }
    return count;
}

/* Other code's FDEs may lie between ours. A gap becomes a CIE that nothing refers to or, if it is
 * too short for that, padding in the entry before it. */
static void close_gap(uint8_t *entry, uint64_t size, uint64_t gap) {
    bool is_padding = gap < sizeof(entry_head);
    uint32_t length = (uint32_t)((is_padding ? size + gap : gap) - sizeof length);
    memcpy(is_padding ? entry : entry + size, &length, sizeof length);
}

/* Entries keep their distances, so that their relative pointers hold. */
static bks_bytes copy_entries(const extent *entries, size_t count) {
    uint64_t base = entries[0].start;
    uint64_t size = entries[count - 1].end - base;
    uint8_t *copy = size <= LARGEST_SPAN ? calloc(1, size) : NULL;
    for (size_t i = 0; copy && i < count; i++) {
        extent here = entries[i];
        uint64_t next = i + 1 < count ? entries[i + 1].start : here.end;
        if (next == here.start)
            continue;
        uint8_t *place = copy + (here.start - base);
        if (next < here.end || next - base > size ||
            !read_own(here.start, place, here.end - here.start)) {
            free(copy);
            return (bks_bytes){0};
        }
        close_gap(place, here.end - here.start, next - here.end);
    }
    return (bks_bytes){copy, copy ? size : 0, base};
}

/* An .eh_frame of the table's entries, for free(). It is empty if there is no usable table. */
static bks_bytes gather_frames(const unw_dyn_info *info) {
    if (!standin_is_table(info) || !info->table_words || info->table_words > LARGEST_TABLE)
        return (bks_bytes){0};
    extent *entries = calloc(2 * info->table_words, sizeof *entries);
    size_t count = entries ? list_entries(info, entries) : 0;
    bks_bytes frames = {0};
    if (count) {
        bks_sort_by_start(
            &(bks_writer){.data = (uint8_t *)entries, .size = count * sizeof *entries},
            sizeof *entries);
        frames = copy_entries(entries, count);
    }
    free(entries);
    return frames;
}

static bool publish(const unw_dyn_info *info, bks_region *region) {
    if (bks_jit_adopt(jit, bks_pointer(info->start_ip), info->end_ip - info->start_ip, region,
                      NULL) != BKS_OK)
        return false;
    const bks_description description = {.size = sizeof description,
                                         .name = bks_pointer(info->name),
                                         .eh_frame = gather_frames(info)};
    bool is_committed = bks_jit_commit(jit, region, &description, 1, NULL) == BKS_OK;
    free((void *)description.eh_frame.data);
    if (!is_committed)
        (void)bks_jit_retire(jit, region, 1, NULL);
    return is_committed;
}

UNW_PUBLIC void _U_dyn_register(unw_dyn_info *info) {
    bks_region *region = has_jit() && info->start_ip < info->end_ip ? malloc(sizeof *region) : NULL;
    if (region && !publish(info, region)) {
        free(region);
        region = NULL;
    }
    info->library_words[0] = region;
    info->library_words[1] = NULL;
}

UNW_PUBLIC void _U_dyn_cancel(unw_dyn_info *info) {
    bks_region *region = info->library_words[0];
    info->library_words[0] = NULL;
    if (region)
        (void)bks_jit_retire(jit, region, 1, NULL);
    free(region);
}

/* The registry takes the place of libunwind's list, which stays empty. */
UNW_PUBLIC uint64_t _U_dyn_info_list_addr(void) {
    static const uint64_t empty_list[2];
    return (uintptr_t)empty_list;
}
