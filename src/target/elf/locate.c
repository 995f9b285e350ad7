/* Finds the file behind an image, and makes sure that it is the one that the target ran. */
#include <stdarg.h>

#include "arch/cpu.h"
#include "os/file.h"
#include "os/search.h"
#include "target/elf/image.h"
#include "target/file_uses.h"

typedef enum verdict { DIFFERENT, LIKELY, SAME } verdict;

typedef struct search {
    bks_userspace *space;
    bks_image *image;
    bks_status status;   /* BKS_OK once a file is taken */
    bks_error rejection; /* of the first file that was there but would not do */
} search;

/* strip moves segments within the file. A debug file keeps their addresses but not their bytes. */
static bool same_layout(const bks_image *image, const bks_elf *elf) {
    size_t index = 0;
    for (size_t i = 0; i < BKS_ITEM_COUNT(image->segments, bks_elf_segment); i++) {
        const bks_elf_segment *ours = &BKS_ITEMS(image->segments, bks_elf_segment)[i];
        if (ours->type != BKS_PT_LOAD)
            continue;
        bks_elf_segment theirs;
        do {
            if (!bks_elf_segment_at(elf, index++, &theirs))
                return false;
        } while (theirs.type != BKS_PT_LOAD);
        if (theirs.address != ours->address || theirs.file_size != ours->file_size)
            return false;
    }
    return true;
}

static bool is_whole(const bks_elf *elf) {
    bks_elf_segment segment;
    for (size_t i = 0; bks_elf_segment_at(elf, i, &segment); i++)
        if (segment.type == BKS_PT_LOAD && segment.file_size &&
            !bks_fits(segment.offset, segment.file_size, elf->file.size))
            return false;
    return true;
}

/* Compares as much of a read-only segment as the target holds. strip rewrites the ELF header. */
static verdict compare_segment(bks_userspace *space, const bks_elf *elf,
                               const bks_elf_segment *segment, uint64_t bias) {
    uint64_t headers = sizeof elf->header + elf->segment_count * sizeof *segment;
    for (uint64_t at = segment->offset ? 0 : headers; at < segment->file_size;) {
        uint8_t page[BKS_SMALL_PAGE];
        uint64_t address = bias + segment->address + at;
        size_t size = bks_min(segment->file_size - at, sizeof page - address % sizeof page);
        if (space->read(space, address, page, size) != BKS_OK)
            return LIKELY;
        if (memcmp(page, elf->file.data + segment->offset + at, size) != 0)
            return DIFFERENT;
        at += size;
    }
    return SAME;
}

/* The loader changes the addresses in a dynamic section, but neither its tags nor its sizes. */
static bool same_dynamic(bks_userspace *space, const bks_elf *elf, const bks_elf_segment *segment,
                         uint64_t bias) {
    bks_elf_dynamic ours;
    bks_elf_dynamic theirs;
    for (uint64_t at = 0;
         at < segment->file_size &&
         bks_span_copy(elf->file, segment->offset + at, &ours, sizeof ours) &&
         space->read(space, bias + segment->address + at, &theirs, sizeof theirs) == BKS_OK;
         at += sizeof ours)
        if (ours.tag != theirs.tag || (ours.tag != BKS_DT_DEBUG && ours.value != theirs.value &&
                                       ours.value + bias != theirs.value))
            return false;
    return true;
}

static bool agrees_with_mapping(const bks_userspace *space, const bks_elf_segment *segment,
                                uint64_t bias) {
    uint64_t last = bias + segment->address + segment->file_size - 1;
    const bks_mapping *mapping = bks_userspace_mapping_at(space, last);
    return mapping &&
           mapping->offset + (last - mapping->start) == segment->offset + segment->file_size - 1;
}

static uint64_t bias_with(const bks_userspace *space, const bks_image *image, const bks_elf *elf) {
    if (image->has_own_header || image->dynamic)
        return image->module.base;
    return image->first.end ? image->first.start - bks_link_address(elf)
                            : space->entry - elf->header.entry;
}

static verdict compare_contents(bks_userspace *space, const bks_image *image, const bks_elf *elf) {
    uint64_t bias = bias_with(space, image, elf);
    if (bias % BKS_SMALL_PAGE || (elf->header.type == BKS_ET_EXEC && bias) ||
        (image->is_program && space->entry != bias + elf->header.entry))
        return DIFFERENT;
    verdict result = SAME;
    bks_elf_segment segment;
    for (size_t i = 0; bks_elf_segment_at(elf, i, &segment); i++) {
        if (segment.type == BKS_PT_DYNAMIC &&
            ((image->dynamic && image->dynamic != bias + segment.address) ||
             !same_dynamic(space, elf, &segment, bias)))
            return DIFFERENT;
        if (segment.type != BKS_PT_LOAD || !segment.file_size)
            continue;
        if (!image->has_own_header && image->first.end &&
            !agrees_with_mapping(space, &segment, bias))
            return DIFFERENT;
        if (!(segment.flags & BKS_PF_W))
            result = (verdict)bks_min(result, compare_segment(space, elf, &segment, bias));
    }
    return result;
}

static verdict judge(const search *s, const char *path, const bks_elf *elf, const char **why) {
    const bks_image *image = s->image;
    *why = "it is no program or library for this CPU";
    if (elf->header.machine != bks_cpu_for(s->space->arch, false)->elf_machine ||
        (elf->header.type != BKS_ET_EXEC && elf->header.type != BKS_ET_DYN) ||
        elf->segment_count > BKS_MAX_IMAGE_SEGMENTS)
        return DIFFERENT;
    *why = "its build ID differs";
    if (image->module.build_id_size && !bks_image_has_build_id(image, bks_elf_build_id(elf)))
        return DIFFERENT;
    *why = "it is cut short";
    if (!is_whole(elf))
        return DIFFERENT;
    *why = "its segments differ";
    if (!same_layout(image, elf))
        return DIFFERENT;
    if (image->module.build_id_size ||
        (s->space->has_inode && s->space->has_inode(path, image->first.inode)))
        return SAME;
    *why = "its contents differ";
    return compare_contents(s->space, image, elf);
}

static void take(search *s, const char *path, const bks_elf *elf, verdict found) {
    bks_image *image = s->image;
    if (bks_count_file_use(&s->space->file_uses, path, &s->rejection) != BKS_OK) {
        if (s->rejection.status == BKS_ERROR_NO_MEMORY)
            s->status = BKS_ERROR_NO_MEMORY;
        return;
    }
    image->module.path = image->path = bks_copy_text(path, strlen(path));
    s->status = image->path ? BKS_OK : BKS_ERROR_NO_MEMORY;
    if (image->path)
        image->elf = *elf;
    if (found == LIKELY)
        bks_userspace_warn(
            s->space, "%s is used without proof that it is the file that ran: %s", path,
            image->has_own_header ? "it has no build ID" : "the core lacks its build ID");
}

BKS_PRINTF(2, 3) static void try_path(search *s, const char *format, ...) {
    if (s->status == BKS_OK || s->status == BKS_ERROR_NO_MEMORY)
        return;
    char path[BKS_LONGEST_PATH];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    if (length <= 0 || (size_t)length >= sizeof path)
        return;
    bks_span file;
    bks_error error;
    bks_status status = bks_os_map_file(path, &file, &error);
    if (status != BKS_OK) {
        if (bks_is_host_failure(&error) || (status != BKS_ERROR_NOT_FOUND && !s->rejection.status))
            s->rejection = error;
        return;
    }
    bks_elf elf;
    const char *why = "it is no 64-bit ELF file, or is cut short";
    verdict found =
        bks_elf_parse(file, &elf, NULL) == BKS_OK ? judge(s, path, &elf, &why) : DIFFERENT;
    if (found != DIFFERENT)
        take(s, path, &elf, found);
    else if (s->status != BKS_ERROR_MISMATCH)
        s->status = bks_fail(&s->rejection, BKS_ERROR_MISMATCH, "%s is not the file that ran: %s",
                             path, why);
    if (s->status != BKS_OK)
        bks_os_unmap_file(file);
}

static void try_own_path(search *s) {
    if (!bks_is_network_path(s->image->name))
        try_path(s, "%s", s->image->name);
}

static void try_named_program(search *s) {
    try_path(s, "%s", s->space->executable);
    if (s->status != BKS_OK && s->rejection.status)
        bks_userspace_warn(s->space, "%s", s->rejection.message);
    else if (s->status != BKS_OK)
        bks_userspace_warn(s->space, "%s does not exist", s->space->executable);
}

/* /proc reaches into other mount namespaces, and to files that were deleted or replaced. */
static void try_proc(search *s) {
    const char *proc = s->space->proc;
    const bks_image *image = s->image;
    try_path(s, "%s/root%s", proc, image->name);
    const bks_status status = s->status;
    const bks_error rejection = s->rejection;
    try_path(s, "%s/map_files/%" PRIx64 "-%" PRIx64, proc, image->first.start, image->first.end);
    try_path(s, "%s/exe", proc);
    if (s->status == BKS_OK || s->status == BKS_ERROR_NO_MEMORY)
        return;
    s->status = status;
    s->rejection = rejection;
}

static void try_folder(search *s, const char *folder) {
    const char *name = s->image->name;
    const char *slash = strrchr(name, '/');
    try_path(s, "%s/%s", folder, slash ? slash + 1 : name);
    if (slash)
        try_path(s, "%s/%s", folder, name + (name[0] == '/'));
    char id[2 * BKS_MAX_BUILD_ID + 2];
    bks_image_build_id_path(s->image, id);
    if (id[0])
        try_path(s, "%s/.build-id/%s", folder, id);
}

static void report(const search *s) {
    char id[2 * BKS_MAX_BUILD_ID + 2];
    bks_image_build_id_path(s->image, id);
    if (strlen(id) > 2)
        memmove(id + 2, id + 3, strlen(id + 2));
    bks_userspace_warn(s->space,
                       "no file for %s%s%s%s: %s; name %sits folder with --search or --sysroot",
                       s->image->name, id[0] ? " (build ID " : "", id, id[0] ? ")" : "",
                       s->rejection.status ? s->rejection.message : "it was not found",
                       s->image->is_program ? "it with --exe, or " : "");
}

bks_status bks_image_locate(bks_userspace *space, bks_image *image) {
    if (image->is_located || !strcmp(image->name, BKS_VDSO_NAME))
        return BKS_OK;
    search s = {space, image, BKS_ERROR_MISSING_FILE, {0}};
    bool is_provable = image->module.build_id_size || space->proc[0];
    if (image->is_program && space->executable)
        try_named_program(&s);
    if (space->sysroot)
        try_path(&s, "%s/%s", space->sysroot, image->name + (image->name[0] == '/'));
    if (is_provable)
        try_own_path(&s);
    if (space->proc[0])
        try_proc(&s);
    for (size_t i = 0; i < BKS_ITEM_COUNT(space->search, char *); i++)
        try_folder(&s, BKS_ITEMS(space->search, char *)[i]);
    /* Without proof, what the user points to goes before this machine's own files. */
    if (!is_provable && (!space->sysroot || image->is_program))
        try_own_path(&s);
    if (s.status == BKS_ERROR_NO_MEMORY)
        return s.status;
    if (s.status != BKS_OK)
        report(&s);
    image->is_located = true;
    image->module.file_status = s.status;
    return BKS_OK;
}
