/* The search of a guest's RAM for VMCOREINFO. The kernel allocates the note early, and so near the
 * edge of some free memory: the start of a zone, the end of its own image, which KASLR puts
 * anywhere, or the top of RAM. So the search spreads from all such places in turn, and little of a
 * large guest is touched.
 *
 *   start ──►      ◄── │ image ──►      ◄── end */
#include <elf.h>

#include "guest/protocol.h"

enum { STRIDE = MAX_PIECES * PAGE, ROUNDS_THAT_GO_UP = 16 };

static bks_status search_stride(guest *self, uint64_t start, uint64_t end) {
    static const struct {
        Elf64_Nhdr header;
        char owner[12];
    } model = {{.n_namesz = sizeof "VMCOREINFO"}, "VMCOREINFO"};
    uint8_t heads[MAX_PIECES][sizeof model];
    piece pieces[MAX_PIECES] = {0};
    size_t count = 0;
    for (uint64_t at = start; at < end; at += PAGE, count++)
        pieces[count] = (piece){at, sizeof model, heads[count]};
    BKS_TRY(guest_fetch(self, pieces, count));
    while (count--)
        if (!memcmp(heads[count] + sizeof model.header, model.owner, sizeof model.owner) &&
            !BKS_APPEND(self->search.found, pieces[count].address))
            return bks_fail_no_memory(&self->failure);
    return BKS_OK;
}

/* The number that follows `label`, or 0. */
static uint64_t number_after(const bks_writer *text, const char *label) {
    const char *found = text->size ? strstr((const char *)text->data, label) : NULL;
    return found ? strtoull(found + strlen(label), NULL, 16) : 0;
}

/* A physical page that is likely to be of the kernel's image, or 0. The table of interrupts of
 * x86-64 lies near the image's end, and is mapped in user mode too. */
static bks_status find_image(guest *self, uint64_t *page) {
    static const char *const labels[] = {"IDT=", "RIP=", "PC="};
    uint64_t address = 0;
    for (size_t i = 0; i < BKS_COUNT(labels) && !address; i++)
        address = number_after(&self->registers, labels[i]);
    char command[32];
    (void)snprintf(command, sizeof command, "gva2gpa 0x%" PRIx64, address);
    bks_writer text = {0};
    bks_status status = address ? self->protocol->monitor(self, command, &text) : BKS_OK;
    *page = status == BKS_OK ? bks_align_down(number_after(&text, "gpa: "), PAGE) : 0;
    bks_writer_deinit(&text);
    return status;
}

static bks_status begin_search(guest *self) {
    bks_writer *left = &self->search.left;
    uint64_t image;
    BKS_TRY(find_image(self, &image));
    BKS_FOR_EACH (ram_range, range, self->ram) {
        ram_range part = *range;
        if (within(image, range->start + 1, range->end)) {
            part.end = image;
            (void)BKS_APPEND(*left, part);
            part = (ram_range){.start = image, .end = range->end};
        }
        (void)BKS_APPEND(*left, part);
    }
    return left->failed ? bks_fail_no_memory(&self->failure) : BKS_OK;
}

/* Takes a stride off each range that is left. */
static bks_status search_round(guest *self) {
    note_search *search = &self->search;
    bool goes_down = search->round >= ROUNDS_THAT_GO_UP && search->round % 2;
    size_t kept = 0;
    BKS_FOR_EACH (ram_range, range, search->left) {
        uint64_t size = bks_min(range->end - range->start, STRIDE);
        uint64_t start = goes_down ? range->end - size : range->start;
        BKS_TRY(search_stride(self, start, start + size));
        if (goes_down)
            range->end -= size;
        else
            range->start += size;
        if (range->start < range->end)
            BKS_ITEMS(search->left, ram_range)[kept++] = *range;
    }
    search->left.size = kept * sizeof(ram_range);
    search->round++;
    return BKS_OK;
}

bool search_next_note(guest *self, uint64_t *address) {
    note_search *search = &self->search;
    if (self->failure.status != BKS_OK || (!search->round && begin_search(self) != BKS_OK))
        return false;
    while (!search->found.size)
        if (!search->left.size || search_round(self) != BKS_OK)
            return false;
    search->found.size -= sizeof *address;
    *address = load(search->found.data + search->found.size, sizeof *address);
    return true;
}
