#include "dump/vmcoreinfo.h"

#include <elf.h>

#include "image/elf/note.h"

enum { MAX_SIZE = 65536 };

bks_status vmcoreinfo_from_header(const dump *from, char **text) {
    *text = NULL;
    bks_span note;
    if (!bks_elf_find_note(bks_writer_span(&from->notes), sizeof(uint32_t), "VMCOREINFO", 0, &note))
        return BKS_OK;
    *text = strndup((const char *)note.data, note.size);
    return *text ? BKS_OK : BKS_ERROR_NO_MEMORY;
}

/* Since Linux 4.13 the note has pages of its own, so only the start of each page is looked at. */
bks_status vmcoreinfo_scan(dump *from, uint64_t *address, char **text) {
    static const char owner[12] = "VMCOREINFO";
    struct {
        Elf64_Nhdr header;
        char owner[sizeof owner];
    } note;
    *text = NULL;
    while (from->format->seek(from, address)) {
        uint64_t page = bks_align_up(*address, PAGE);
        *address = page + PAGE;
        if (dump_read(from, page, &note, sizeof note) != BKS_OK ||
            note.header.n_namesz != sizeof "VMCOREINFO" || note.header.n_descsz > MAX_SIZE ||
            memcmp(note.owner, owner, sizeof owner) != 0)
            continue;
        char *found = calloc(1, note.header.n_descsz + 1);
        if (!found)
            return BKS_ERROR_NO_MEMORY;
        if (dump_read(from, page + sizeof note, found, note.header.n_descsz) == BKS_OK &&
            vmcoreinfo_has(found, "OSRELEASE")) {
            *text = found;
            break;
        }
        free(found);
    }
    return BKS_OK;
}

static const char *value_of(const char *info, const char *key) {
    size_t length = strlen(key);
    for (const char *line = info; line; line = strchr(line, '\n')) {
        line += *line == '\n';
        if (!strncmp(line, key, length) && line[length] == '=')
            return line + length + 1;
    }
    return NULL;
}

bool vmcoreinfo_has(const char *info, const char *key) { return value_of(info, key) != NULL; }

void vmcoreinfo_text(const char *info, const char *key, char *value, size_t capacity) {
    const char *found = value_of(info, key);
    const char *text = found ? found : "";
    (void)snprintf(value, capacity, "%.*s", (int)strcspn(text, "\n"), text);
}

static uint64_t parse(const char *info, const char *key, int base) {
    const char *found = value_of(info, key);
    return found ? strtoull(found, NULL, base) : 0;
}

uint64_t vmcoreinfo_hex(const char *info, const char *key) { return parse(info, key, 16); }
uint64_t vmcoreinfo_number(const char *info, const char *key) { return parse(info, key, 0); }
