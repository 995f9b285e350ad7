/* The process's memory: the copies first, then a cache of pages. */
#include <errno.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#include "target/process/linux/process.h"

enum { BATCH = 256, MAX_LATE_PAGES = 16384, PAGES_AHEAD = 8 };

typedef struct page {
    bool is_from_stop;
    uint8_t bytes[BKS_SMALL_PAGE];
} page;

static size_t read_some(const bks_process *process, uint64_t address, void *buffer, size_t length) {
    struct iovec ours = {buffer, length};
    struct iovec theirs = {bks_pointer(address), length};
    ssize_t size = process_vm_readv(process->reader, &ours, 1, &theirs, 1, 0);
    /* The open file outlives the thread, and works where a sandbox forbids the other call. */
    if (size < 0 && errno != EFAULT && address <= INT64_MAX)
        size = pread(process->memory, buffer, length, (off_t)address);
    return size < 0 ? 0 : (size_t)size;
}

bks_status bks_process_read_now(const bks_process *process, uint64_t address, void *buffer,
                                size_t length) {
    return read_some(process, address, buffer, length) == length ? BKS_OK : BKS_ERROR_UNMAPPED;
}

static bks_extent *extent_at(void *items, size_t index, size_t item_size) {
    return (bks_extent *)(void *)((uint8_t *)items + index * item_size);
}

void bks_process_gather(bks_process *process, void *items, size_t count, size_t item_size) {
    for (size_t next = 0; next < count;) {
        struct iovec ours[BATCH];
        struct iovec theirs[BATCH];
        size_t batch = bks_min(count - next, BATCH);
        for (size_t i = 0; i < batch; i++) {
            const bks_extent *extent = extent_at(items, next + i, item_size);
            ours[i] = (struct iovec){extent->data, extent->size};
            theirs[i] = (struct iovec){bks_pointer(extent->start), extent->size};
        }
        ssize_t size = process_vm_readv(process->reader, ours, batch, theirs, batch, 0);
        size_t whole = 0;
        for (size_t left = size < 0 ? 0 : (size_t)size;
             whole < batch && ours[whole].iov_len <= left;)
            left -= ours[whole++].iov_len;
        next += whole;
        if (whole < batch) {
            bks_extent *extent = extent_at(items, next++, item_size);
            extent->size = read_some(process, extent->start, extent->data, extent->size);
        }
    }
}

bks_status bks_extents_fill(bks_process *process, bks_extents *extents) {
    bks_extent *list = BKS_ITEMS(extents->list, bks_extent);
    size_t count = BKS_ITEM_COUNT(extents->list, bks_extent);
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += list[i].size;
    if (total > extents->bytes.size)
        (void)bks_write_zeros(&extents->bytes, total - extents->bytes.size);
    if (extents->list.failed || extents->bytes.failed) {
        bks_extents_deinit(extents);
        return BKS_ERROR_NO_MEMORY;
    }
    for (size_t i = 0, at = 0; i < count; at += list[i++].size)
        list[i].data = extents->bytes.data + at;
    bks_process_gather(process, list, count, sizeof *list);
    return BKS_OK;
}

void bks_extents_deinit(bks_extents *extents) {
    bks_writer_deinit(&extents->list);
    bks_writer_deinit(&extents->bytes);
}

static bool find_in(const bks_writer *list, size_t item_size, uint64_t address, bks_span *bytes) {
    const bks_extent *extent = bks_last_at_or_below(list, item_size, address);
    if (!extent || address - extent->start >= extent->size)
        return false;
    uint64_t into = address - extent->start;
    *bytes = (bks_span){extent->data + into, extent->size - into};
    return true;
}

static bool find_copy(const bks_process *process, uint64_t address, bks_span *bytes) {
    const bks_registry_copy *registry = &process->registry;
    return find_in(&process->stacks.list, sizeof(bks_extent), address, bytes) ||
           find_in(&process->unstopped_stacks, sizeof(bks_extent), address, bytes) ||
           find_in(&process->outer_stacks.list, sizeof(bks_extent), address, bytes) ||
           (!registry->is_abandoned &&
            (find_in(&registry->heads.list, sizeof(bks_extent), address, bytes) ||
             find_in(&registry->nodes, sizeof(bks_node_copy), address, bytes) ||
             find_in(&registry->records, sizeof(bks_record_extent), address, bytes)));
}

bool bks_process_was_copied(const bks_process *process, uint64_t address) {
    bks_span ignored;
    const page *found = bks_map_get(&process->pages, address / BKS_SMALL_PAGE);
    return (found && found->is_from_stop) || find_copy(process, address, &ignored);
}

static page *fetch(bks_process *process, uint64_t number) {
    page *found = bks_map_get(&process->pages, number);
    if (found || (!process->is_stopped && process->pages.count >= MAX_LATE_PAGES))
        return found;
    found = malloc(sizeof *found);
    if (found &&
        read_some(process, number * BKS_SMALL_PAGE, found->bytes, BKS_SMALL_PAGE) ==
            BKS_SMALL_PAGE &&
        bks_map_put(&process->pages, number, found)) {
        found->is_from_stop = process->is_stopped;
        return found;
    }
    free(found);
    return NULL;
}

void bks_process_keep_pages(bks_process *process, uint64_t address, uint64_t limit) {
    uint64_t first = address / BKS_SMALL_PAGE;
    for (uint64_t i = first; i < bks_min(first + PAGES_AHEAD, limit / BKS_SMALL_PAGE); i++)
        (void)fetch(process, i);
}

/* Gives up to `length` bytes, which it may put in `spare`. */
static bks_status bytes_at(bks_process *process, uint64_t address, uint8_t *spare, size_t length,
                           bks_span *bytes) {
    if (find_copy(process, address, bytes))
        return BKS_OK;
    const bks_mapping *mapping = bks_mapping_at(&process->space.mappings, address);
    if (!mapping || (mapping->flags & BKS_MAPPING_NO_ACCESS))
        return BKS_ERROR_UNMAPPED;
    const page *found = fetch(process, address / BKS_SMALL_PAGE);
    size_t into = address % BKS_SMALL_PAGE;
    *bytes = found ? (bks_span){found->bytes + into, BKS_SMALL_PAGE - into}
                   : (bks_span){spare, read_some(process, address, spare, length)};
    if (bytes->size)
        return BKS_OK;
    /* It was there at the stop, and has gone since. */
    bytes->size = bks_min(length, BKS_SMALL_PAGE - into);
    return bks_target_read_file(process->space.target, address, spare, bytes->size);
}

bks_status bks_process_read(void *context, uint64_t address, void *buffer, size_t length) {
    bks_process *process = context;
    if (!process->takes_snapshots || process->reads_now)
        return bks_process_read_now(process, address, buffer, length);
    for (size_t done = 0; done < length;) {
        uint8_t *place = (uint8_t *)buffer + done;
        bks_span bytes;
        BKS_TRY(bytes_at(process, address + done, place, length - done, &bytes));
        size_t size = bks_min(bytes.size, length - done);
        memmove(place, bytes.data, size);
        done += size;
    }
    return BKS_OK;
}
