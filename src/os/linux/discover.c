/* Only a file's section headers say where .eh_frame is, and the file may be gone, replaced or out
 * of a sandbox's reach. But the section can be recognised: an FDE points back to a valid CIE and on
 * to the image's own code, and each entry ends where the next begins.
 *
 * Linkers put it late in a segment, so the search goes backwards to the last FDE. From there it
 * jumps to that FDE's CIE, looks for an entry that ends just there, and so on to the first. An ELF
 * file that the image merely holds as data comes earlier, or points to no code. */
#include "format/dwarf/cfi.h"
#include "os/linux/headerless.h"
#include "os/self.h"

enum { LONGEST_SEARCH = 1 << 28, LONGEST_ENTRY = 1 << 18 };

typedef struct entry_head {
    uint32_t length;       /* of what follows this field */
    uint32_t cie_distance; /* back from this field; 0 in a CIE */
} entry_head;

typedef struct search {
    const bks_loaded_elf *image;
    bks_cfi cfi;   /* over a whole segment */
    uint64_t page; /* the last that was found readable */
} search;

/* A program may have protected a page of its data. */
static bool is_readable(search *s, uint64_t offset) {
    uint64_t page = bks_align_down(s->cfi.section.address + offset, BKS_SMALLEST_PAGE);
    if (page != s->page && !bks_os_page_is_readable(page))
        return false;
    s->page = page;
    return true;
}

/* It reads between variables too. */
BKS_UNSANITIZED static entry_head head_at(const search *s, uint64_t offset) {
    const volatile uint32_t *words = bks_pointer(s->cfi.section.address + offset);
    return (entry_head){words[0], words[1]};
}

/* Whether an entry's first bytes, all that parsing touches, can be read. */
static bool has_head(search *s, uint64_t offset, entry_head *head) {
    enum { FIELDS = 64 };
    uint64_t size = s->cfi.section.size;
    if (!bks_fits(offset, sizeof *head, size) || !is_readable(s, offset))
        return false;
    uint64_t last = bks_min(offset + FIELDS, size - 1);
    uint64_t address = s->cfi.section.address;
    if ((address + last) / BKS_SMALLEST_PAGE != (address + offset) / BKS_SMALLEST_PAGE &&
        !bks_os_page_is_readable(address + last))
        return false;
    *head = head_at(s, offset);
    return head->length >= sizeof *head &&
           bks_fits(offset + sizeof head->length, head->length, size);
}

BKS_UNSANITIZED static bool is_cie(search *s, uint64_t offset) {
    entry_head head;
    if (!has_head(s, offset, &head) || head.cie_distance || head.length > BKS_CFI_MAX_CIE_SIZE)
        return false;
    const volatile uint8_t *fields = bks_pointer(s->cfi.section.address + offset + sizeof head);
    return (fields[0] == 1 || fields[0] == 3 || fields[0] == 4) && (fields[1] == 'z' || !fields[1]);
}

static bool is_fde(search *s, uint64_t offset, entry_head head, bks_fde *fde) {
    uint64_t field = offset + sizeof head.length;
    bks_fault ignored;
    return head.cie_distance > sizeof head && head.cie_distance <= field &&
           head.cie_distance % sizeof head.length == 0 && is_cie(s, field - head.cie_distance) &&
           bks_cfi_fde_at(&s->cfi, offset, fde, &ignored) == BKS_OK;
}

static bool covers_code(const search *s, const bks_fde *fde) {
    const bks_elf_segment *segment = bks_loaded_segment_of(s->image, fde->start);
    return segment && (segment->flags & BKS_PF_X) && fde->start < fde->end &&
           bks_loaded_segment_of(s->image, fde->end - 1) == segment;
}

/* Moves *start to an earlier CIE, by the entry that ends there or before a terminator there. */
static bool extend_backwards(search *s, uint64_t *start) {
    entry_head head;
    bks_fde fde;
    uint64_t end = *start;
    if (end >= sizeof head && is_readable(s, end - sizeof head) &&
        is_readable(s, end - sizeof head.length) && !head_at(s, end - sizeof head).cie_distance)
        end -= sizeof head.length;
    for (uint64_t size = sizeof head; size <= bks_min(*start, LONGEST_ENTRY);
         size += sizeof head.length) {
        uint64_t at = *start - size;
        if (!has_head(s, at, &head))
            continue;
        uint64_t next = at + sizeof head.length + head.length;
        if (next != *start && next != end)
            continue;
        bool is_whole_fde = is_fde(s, at, head, &fde);
        if (is_whole_fde || is_cie(s, at)) {
            *start = is_whole_fde ? fde.cie.offset : at;
            return true;
        }
    }
    return false;
}

static bks_section search_segment(const bks_loaded_elf *image, const bks_elf_segment *segment) {
    enum { ALIGNMENT = sizeof(uint32_t) };
    uint64_t first = image->bias + segment->address;
    uint64_t address = bks_align_up(first, ALIGNMENT);
    if (segment->file_size < address - first + sizeof(entry_head))
        return (bks_section){0};
    uint64_t size = bks_align_down(first + segment->file_size - address, ALIGNMENT);
    search s = {image, {.cpu = &BKS_HOST_CPU, .section = {address, size, bks_pointer(address)}}, 0};
    for (uint64_t back = sizeof(entry_head); back <= bks_min(size, LONGEST_SEARCH);
         back += ALIGNMENT) {
        entry_head head;
        bks_fde fde;
        if (!has_head(&s, size - back, &head) || !is_fde(&s, size - back, head, &fde) ||
            !covers_code(&s, &fde))
            continue;
        uint64_t start = fde.cie.offset, end = size - back + sizeof head.length + head.length;
        while (extend_backwards(&s, &start))
            continue;
        return (bks_section){address + start, end - start, bks_pointer(address + start)};
    }
    return (bks_section){0};
}

bks_section bks_discover_eh_frame(const bks_loaded_elf *image) {
    static const uint32_t kinds[] = {BKS_PF_R, BKS_PF_R | BKS_PF_X, BKS_PF_R | BKS_PF_W,
                                     BKS_PF_R | BKS_PF_W | BKS_PF_X};
    bks_section found = {0};
    for (size_t kind = 0; kind < BKS_COUNT(kinds); kind++)
        for (size_t i = image->segment_count; i-- && !found.size;)
            if (image->segments[i].type == BKS_PT_LOAD && image->segments[i].flags == kinds[kind])
                found = search_segment(image, &image->segments[i]);
    return found;
}
