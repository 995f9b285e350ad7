/* Where a guest's RAM lies, and the quickest way to it. Nothing else is ever read, since a device
 * may act on a read. */
#include <errno.h>
#include <sys/uio.h>

#include "guest/protocol.h"

enum { MAX_RANGES = 4096, ADDRESS_BITS = 52 };

/* Such as "  0000000000100000-000000007fffffff (prio 0, ram): pc.ram @0000000000100000". */
static bool parse_range(const char *line, ram_range *range) {
    char *rest;
    uint64_t first = strtoull(line, &rest, 16);
    if (*rest != '-')
        return false;
    uint64_t last = strtoull(rest + 1, &rest, 16);
    *range = (ram_range){bks_align_up(first, PAGE), (last + 1) / PAGE * PAGE, 0};
    return !((first | last) >> ADDRESS_BITS) && range->start < range->end && strstr(rest, " ram):");
}

/* The text has a view for each address space. */
static bks_status parse_ranges(guest *self, char *text) {
    bool is_memory = false;
    uint64_t end = 0;
    self->ram.size = 0;
    self->ram.failed = false;
    for (char *line; (line = strsep(&text, "\n"));) {
        ram_range range;
        if (strstr(line, "FlatView #"))
            is_memory = false;
        is_memory |= strstr(line, "AS \"memory\"") != NULL;
        if (!is_memory || !parse_range(line, &range) || range.start < end)
            continue;
        if (BKS_ITEM_COUNT(self->ram, ram_range) == MAX_RANGES)
            return bks_fail(&self->failure, BKS_ERROR_LIMIT, "the guest has over %d ranges of RAM",
                            MAX_RANGES);
        end = range.end;
        if (!BKS_APPEND(self->ram, range))
            return bks_fail_no_memory(&self->failure);
    }
    return end ? BKS_OK
               : bks_fail(&self->failure, BKS_ERROR_MALFORMED,
                          "QEMU's `info mtree -f` shows no RAM");
}

static bool can_read(pid_t process, uint64_t address) {
    char byte;
    return process_vm_readv(process, &(struct iovec){&byte, 1}, 1,
                            &(struct iovec){bks_pointer(address), 1}, 1, 0) == 1;
}

/* The peer may be a relay, or a QEMU that we may not read. Its answers then lead nowhere. */
static bks_status find_in_process(guest *self, bks_writer *text) {
    pid_t process = link_peer(&self->link);
    self->process = 0;
    if (process <= 0)
        return BKS_OK;
    BKS_FOR_EACH (ram_range, range, self->ram) {
        char command[32];
        (void)snprintf(command, sizeof command, "gpa2hva 0x%" PRIx64, range->start);
        BKS_TRY(self->protocol->monitor(self, command, text));
        const char *answer = strstr((const char *)text->data, ") is 0x");
        range->host = answer ? strtoull(answer + strlen(") is "), NULL, 16) : 0;
        if (!can_read(process, range->host) ||
            !can_read(process, range->host + (range->end - range->start - 1)))
            return BKS_OK;
    }
    self->process = process;
    return BKS_OK;
}

bks_status ram_survey(guest *self) {
    bks_writer text = {0};
    bks_status status = self->protocol->monitor(self, "info mtree -f", &text);
    if (status == BKS_OK)
        status = parse_ranges(self, (char *)text.data);
    if (status == BKS_OK)
        status = find_in_process(self, &text);
    bks_writer_deinit(&text);
    return status;
}

const ram_range *ram_at(const guest *self, uint64_t address) {
    return bks_item_holding(&self->ram, sizeof(ram_range), address);
}

bks_status ram_read(guest *self, const piece *pieces, size_t count) {
    if (!self->process)
        return self->protocol->read(self, pieces, count);
    struct iovec ours[MAX_PIECES];
    struct iovec theirs[MAX_PIECES];
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        const ram_range *range = ram_at(self, pieces[i].address);
        ours[i] = (struct iovec){pieces[i].bytes, pieces[i].size};
        theirs[i] = (struct iovec){bks_pointer(range->host + (pieces[i].address - range->start)),
                                   pieces[i].size};
        total += pieces[i].size;
    }
    ssize_t done = process_vm_readv(self->process, ours, count, theirs, count, 0);
    if (done == (ssize_t)total)
        return BKS_OK;
    return bks_fail_errno(&self->failure, done < 0 ? errno : EFAULT, "cannot read QEMU's memory");
}
