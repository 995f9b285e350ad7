#include "dump/dump.h"

#include <elf.h>

enum { MAX_NOTES_SIZE = 64 << 20 };

bks_status dump_open(dump *from, const char *path, bks_error *error) {
    *from = (dump){0};
    TRY(file_open(&from->file, path, error));
    char magic[8] = {0};
    (void)file_read(&from->file, 0, magic, sizeof magic);
    if (!memcmp(magic, ELFMAG, SELFMAG))
        return vmcore_open(from, error);
    if (!memcmp(magic, "KDUMP   ", sizeof magic))
        return kdump_open(from, error);
    if (from->file.is_flattened)
        return FAIL(error, BKS_ERROR_TRUNCATED,
                    "the flattened dump has no header; was the file cut short?");
    from->is_raw = true;
    dump_segment whole = {0, from->file.size, 0};
    return APPEND(from->segments, whole) ? BKS_OK : FAIL_NO_MEMORY(error);
}

void dump_close(dump *from) {
    file_close(&from->file);
    kdump_close(from->compressed);
    free(from->segments.items);
    free(from->notes);
}

static const dump_segment *segment_at(const dump *from, uint64_t address) {
    size_t count = COUNT_UP_TO(from->segments, address);
    const dump_segment *last = count ? &from->segments.items[count - 1] : NULL;
    return last && address - last->address < last->size ? last : NULL;
}

static bks_status read_segment(dump *from, uint64_t address, uint8_t *buffer, size_t *length) {
    const dump_segment *segment = segment_at(from, address);
    if (!segment)
        return BKS_ERROR_NOT_IN_DUMP;
    uint64_t skipped = address - segment->address;
    *length = smaller(*length, segment->size - skipped);
    return file_read(&from->file, segment->offset + skipped, buffer, *length);
}

bks_status dump_read(dump *from, uint64_t address, void *buffer, size_t length) {
    for (size_t done = 0, part; done < length; done += part) {
        part = length - done;
        TRY((from->compressed ? kdump_read : read_segment)(from, address + done,
                                                           (uint8_t *)buffer + done, &part));
    }
    return BKS_OK;
}

bool dump_seek(const dump *from, uint64_t *address) {
    if (from->compressed)
        return kdump_seek(from, address);
    if (segment_at(from, *address))
        return true;
    size_t next = COUNT_UP_TO(from->segments, *address);
    if (next == from->segments.count)
        return false;
    *address = from->segments.items[next].address;
    return true;
}

bks_status dump_add_notes(dump *to, uint64_t offset, uint64_t size, bks_error *error) {
    if (size > MAX_NOTES_SIZE - to->notes_size)
        return FAIL(error, BKS_ERROR_LIMIT, "the dump has over %d MiB of notes",
                    MAX_NOTES_SIZE >> 20);
    if (size > to->file.stored_size - smaller(to->notes_size, to->file.stored_size)) {
        to->file.is_cut = true;
        return BKS_OK;
    }
    uint8_t *notes = realloc(to->notes, to->notes_size + size + 1);
    if (!notes)
        return FAIL_NO_MEMORY(error);
    to->notes = notes;
    if (file_read(&to->file, offset, notes + to->notes_size, size) == BKS_OK)
        to->notes_size += size;
    else
        to->file.is_cut = true;
    return BKS_OK;
}

static uint64_t padded(uint64_t size) { return (size + 3) & ~UINT64_C(3); }

bool dump_next_note(const dump *from, size_t *position, dump_note *note) {
    Elf64_Nhdr header;
    if (*position + sizeof header > from->notes_size)
        return false;
    memcpy(&header, from->notes + *position, sizeof header);
    uint64_t owner = *position + sizeof header;
    uint64_t data = owner + padded(header.n_namesz);
    if (data + header.n_descsz > from->notes_size)
        return false;
    bool has_owner = memchr(from->notes + owner, 0, header.n_namesz);
    *note = (dump_note){has_owner ? (const char *)from->notes + owner : "", header.n_type,
                        from->notes + data, header.n_descsz};
    *position = data + padded(header.n_descsz);
    return true;
}
