/* .debug_frame, for code that was built without .eh_frame. It may have been split off. */
#include <stdarg.h>

#include "os/file.h"
#include "os/search.h"
#include "target/elf/image.h"

typedef struct search {
    bks_userspace *space;
    bks_image *image;
    const char *link; /* the name in .gnu_debuglink, or NULL */
    uint32_t checksum;
    bool is_over, is_compressed;
    bks_span frames;
} search;

static uint32_t crc32(bks_span bytes) {
    uint32_t table[256];
    for (uint32_t i = 0; i < BKS_COUNT(table); i++) {
        table[i] = i;
        for (int bit = 0; bit < 8; bit++)
            table[i] = table[i] >> 1 ^ (table[i] & 1 ? 0xedb88320U : 0);
    }
    uint32_t sum = UINT32_MAX;
    for (size_t i = 0; i < bytes.size; i++)
        sum = table[(sum ^ bytes.data[i]) & 0xff] ^ sum >> 8;
    return ~sum;
}

static bool take_frames(search *s, const bks_elf *elf) {
    bks_elf_section section;
    if (!bks_elf_find_section(elf, ".debug_frame", &section))
        return false;
    s->is_compressed = section.flags & BKS_SHF_COMPRESSED;
    return !s->is_compressed && bks_elf_section_bytes(elf, &section, &s->frames);
}

BKS_PRINTF(2, 3) static void try_path(search *s, const char *format, ...) {
    char path[BKS_LONGEST_PATH];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    bks_span file;
    bks_error error;
    if (s->is_over || length <= 0 || (size_t)length >= sizeof path)
        return;
    if (bks_os_map_file(path, &file, &error) != BKS_OK) {
        if (bks_is_host_failure(&error))
            bks_userspace_warn(s->space, "%s", error.message);
        return;
    }
    bks_elf elf;
    bks_elf_section section;
    /* A link may name a file just like the stripped one, which has the same build ID. */
    s->is_over =
        bks_elf_parse(file, &elf, NULL) == BKS_OK &&
        bks_elf_find_section(&elf, ".debug_frame", &section) &&
        (s->image->module.build_id_size ? bks_image_has_build_id(s->image, bks_elf_build_id(&elf))
                                        : crc32(file) == s->checksum);
    if (s->is_over && take_frames(s, &elf))
        s->image->debug_file = file;
    else
        bks_os_unmap_file(file);
}

static void read_link(search *s) {
    bks_elf_section section;
    bks_span bytes;
    if (!bks_elf_find_section(&s->image->elf, ".gnu_debuglink", &section) ||
        !bks_elf_section_bytes(&s->image->elf, &section, &bytes))
        return;
    bks_reader reader = bks_reader_over(bytes);
    const char *name = bks_read_string(&reader);
    bks_reader_align(&reader, sizeof s->checksum);
    s->checksum = bks_read_u32(&reader);
    /* It is joined to a folder that may be empty, and must not become a path of its own. */
    name += reader.failed ? 0 : strspn(name, "/\\");
    s->link = reader.failed || !*name ? NULL : name;
}

static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

static void try_beside(search *s, const char *root, const char *path) {
    try_path(s, "%s%.*s%s", root, folder_length(path), path, s->link);
    try_path(s, "%s%.*s.debug/%s", root, folder_length(path), path, s->link);
}

static void try_root(search *s, const char *root, const char *id) {
    const char *name = s->image->name;
    if (*id)
        try_path(s, "%s/usr/lib/debug/.build-id/%s.debug", root, id);
    if (!s->link)
        return;
    if (*root || !bks_is_network_path(name))
        try_beside(s, root, name);
    try_path(s, "%s/usr/lib/debug%.*s%s", root, folder_length(name), name, s->link);
}

static void try_everywhere(search *s) {
    const bks_userspace *space = s->space;
    char id[2 * BKS_MAX_BUILD_ID + 2];
    bks_image_build_id_path(s->image, id);
    read_link(s);
    const char *path = s->image->path;
    if (s->link && path && strcmp(path, s->image->name) != 0)
        try_beside(s, "", path);
    for (size_t i = 0; i < BKS_ITEM_COUNT(space->search, char *); i++) {
        const char *folder = BKS_ITEMS(space->search, char *)[i];
        if (*id)
            try_path(s, "%s/.build-id/%s.debug", folder, id);
        if (s->link)
            try_path(s, "%s/%s", folder, s->link);
    }
    if (space->sysroot)
        try_root(s, space->sysroot, id);
    try_root(s, "", id);
    if (space->proc[0]) {
        char root[sizeof space->proc + sizeof "/root"];
        (void)snprintf(root, sizeof root, "%s/root", space->proc);
        try_root(s, root, id);
    }
}

bks_span bks_image_debug_frame(bks_userspace *space, bks_image *image) {
    search s = {.space = space, .image = image};
    if (!take_frames(&s, &image->elf))
        try_everywhere(&s);
    if (s.is_compressed)
        bks_userspace_warn(space,
                           "the .debug_frame of %s is compressed and is not used; if traces stop "
                           "there, run objcopy --decompress-debug-sections",
                           image->name);
    return s.frames;
}
