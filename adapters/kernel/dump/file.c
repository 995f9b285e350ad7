#include "dump/file.h"

#include <endian.h>
#include <errno.h>
#include <unistd.h>

enum { FLATTENED_HEADER_SIZE = 4096, MAX_WRITES = 1 << 25, MAX_OVERLAPPING_WRITES = 4096 };

static bks_status read_at(int descriptor, uint64_t position, uint8_t *buffer, size_t length) {
    while (length) {
        ssize_t done = pread(descriptor, buffer, length, (off_t)position);
        if (done < 0 && errno == EINTR)
            continue;
        if (done <= 0)
            return BKS_ERROR_NOT_IN_DUMP;
        buffer += done;
        position += (size_t)done;
        length -= (size_t)done;
    }
    return BKS_OK;
}

static bks_status index_writes(dump_file *file, bks_error *error) {
    const uint64_t end_marker = UINT64_MAX;
    uint64_t position = FLATTENED_HEADER_SIZE;
    for (;;) {
        uint64_t header[2];
        if (read_at(file->descriptor, position, (uint8_t *)header, sizeof header) != BKS_OK) {
            file->is_cut = true;
            break;
        }
        position += sizeof header;
        flattened_write next = {be64toh(header[0]), be64toh(header[1]), position, 0};
        if (next.offset == end_marker)
            break;
        if (next.offset > INT64_MAX || next.size > INT64_MAX || position > file->size) {
            file->is_cut = true;
            break;
        }
        if (file->writes.count == MAX_WRITES)
            return FAIL(error, BKS_ERROR_LIMIT,
                        "over %d flattened records; rearrange it with makedumpfile -R", MAX_WRITES);
        next.size = smaller(next.size, file->size - position);
        if (!APPEND(file->writes, next))
            return FAIL_NO_MEMORY(error);
        position += next.size;
    }
    SORT(file->writes, compare_keys);
    file->size = 0;
    for (size_t i = 0; i < file->writes.count; i++) {
        flattened_write *each = &file->writes.items[i];
        if (each->offset + each->size > file->size)
            file->size = each->offset + each->size;
        each->reach = file->size;
        /* A read looks back over all the writes that may hold its offset. */
        if (i >= MAX_OVERLAPPING_WRITES && each[-MAX_OVERLAPPING_WRITES].reach > each->offset)
            return FAIL(error, BKS_ERROR_LIMIT,
                        "over %d flattened records overlap; rearrange it with makedumpfile -R",
                        MAX_OVERLAPPING_WRITES);
    }
    return BKS_OK;
}

bks_status file_open(dump_file *file, const char *path, bks_error *error) {
    static const char signature[] = "makedumpfile";
    *file = (dump_file){0};
    TRY(open_regular(path, true, &file->descriptor, &file->size, error));
    file->stored_size = file->size;
    uint8_t head[sizeof signature];
    file->is_flattened = read_at(file->descriptor, 0, head, sizeof head) == BKS_OK &&
                         !memcmp(head, signature, sizeof head);
    return file->is_flattened ? index_writes(file, error) : BKS_OK;
}

void file_close(dump_file *file) {
    if (file->descriptor >= 0)
        close(file->descriptor);
    free(file->writes.items);
}

/* The last write to `offset`, or NULL. Shortens `length` to where another might take over. */
static const flattened_write *latest_write(const dump_file *file, uint64_t offset, size_t *length) {
    const flattened_write *writes = file->writes.items;
    const flattened_write *latest = NULL;
    size_t after = COUNT_UP_TO(file->writes, offset);
    if (after < file->writes.count)
        *length = smaller(*length, writes[after].offset - offset);
    for (size_t back = 1; back <= after; back++) {
        const flattened_write *each = &writes[after - back];
        if (each->reach <= offset)
            break;
        if (offset - each->offset < each->size && (!latest || each->position > latest->position))
            latest = each;
    }
    if (latest)
        *length = smaller(*length, latest->offset + latest->size - offset);
    return latest;
}

bks_status file_read(const dump_file *file, uint64_t offset, void *buffer, size_t length) {
    if (offset > file->size || length > file->size - offset)
        return BKS_ERROR_NOT_IN_DUMP;
    if (!file->is_flattened)
        return read_at(file->descriptor, offset, buffer, length);
    for (uint8_t *to = buffer; length;) {
        size_t part = length;
        const flattened_write *found = latest_write(file, offset, &part);
        if (found)
            TRY(read_at(file->descriptor, found->position + offset - found->offset, to, part));
        else if (file->is_cut)
            return BKS_ERROR_NOT_IN_DUMP;
        else
            memset(to, 0, part);
        to += part;
        offset += part;
        length -= part;
    }
    return BKS_OK;
}
