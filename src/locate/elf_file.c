/* Finds the file behind an image, and makes sure that it is the one that the target ran.
 *
 * bks_locate_elf() tries places in order, and the first file that judge() does not refuse is taken.
 * A build ID proves a file. Without one, the mapped inode or the mapped contents do. A file that
 * nothing proves or refutes is taken with a warning, and so without an ID the places that the user
 * named come before this machine's own. */
#include <stdarg.h>

#include "arch/cpu.h"
#include "base/advice.h"
#include "locate/debug_file.h"
#include "locate/locator.h"
#include "os/file.h"
#include "os/search.h"

enum { PAGE = 4096 };

typedef struct search {
    bks_locator *locator;
    const bks_elf_evidence *wanted;
    bks_located *file;
    char id[BKS_BUILD_ID_PATH_SIZE];
    bks_status status;   /* BKS_OK once a file is taken */
    bks_error rejection; /* of the first file that was there but would not do */
    bool is_at_own_path; /* the file that is being tried lies where the target found its own */
} search;

bool bks_bias_by_code(const bks_elf_segment *segment, const bks_mapping *mapping, uint64_t *bias) {
    *bias = mapping->start - mapping->offset + segment->offset - segment->address;
    return segment->type == BKS_PT_LOAD && (segment->flags & BKS_PF_X) &&
           (mapping->offset - segment->offset < segment->file_size ||
            segment->offset - mapping->offset < mapping->end - mapping->start);
}

bool bks_elf_bias_by_code(const bks_elf *elf, const bks_mapping *mapping, uint64_t *bias) {
    bks_elf_segment segment;
    for (size_t i = 0; bks_elf_segment_at(elf, i, &segment); i++)
        if (bks_bias_by_code(&segment, mapping, bias))
            return *bias % PAGE == 0;
    return false;
}

/* The target's memory proves nothing, since it may have changed since the mapping was noted. */
static bks_match judge_by_code(const search *s, const char *path, const bks_elf *elf,
                               bks_match by_headers, const char **why) {
    const bks_mapping *mapping = s->wanted->mapping;
    uint64_t bias;
    *why = "its code lies elsewhere";
    if (!bks_elf_bias_by_code(elf, mapping, &bias))
        return BKS_MATCH_NO;
    if (by_headers == BKS_MATCH_YES || !bks_locator_is_live(s->locator) || !mapping->inode)
        return by_headers;
    *why = "another file has taken its place";
    return bks_os_file_inode(path) == mapping->inode ? BKS_MATCH_YES : BKS_MATCH_NO;
}

/* It comes from a list of modules, which says neither where its segments lie nor always its path.
 */
static bool is_listed(const bks_elf_evidence *wanted) {
    return wanted->mapping->flags & BKS_MAPPING_IMAGE;
}

static uint64_t bias_with(const bks_elf_evidence *wanted, const bks_elf *elf) {
    if (wanted->loaded.segment_count || wanted->dynamic)
        return wanted->loaded.bias;
    return wanted->mapping->end ? wanted->mapping->start - bks_elf_link_address(elf)
                                : wanted->entry - elf->header.entry;
}

static bool agrees_with_mapping(const bks_writer *mappings, const bks_elf_segment *segment,
                                uint64_t bias) {
    uint64_t last = bias + segment->address + segment->file_size - 1;
    const bks_mapping *mapping = bks_mapping_at(mappings, last);
    return mapping &&
           mapping->offset + (last - mapping->start) == segment->offset + segment->file_size - 1;
}

/* Whether the file, loaded with this bias, would lie as the target's image does. */
static bool fits_place(const bks_elf_evidence *wanted, const bks_elf *elf, uint64_t bias) {
    if (bias % PAGE || (elf->header.type == BKS_ET_EXEC && bias) ||
        (wanted->entry && wanted->entry != bias + elf->header.entry))
        return false;
    bool has_only_mappings =
        !wanted->loaded.segment_count && wanted->mapping->end && !is_listed(wanted);
    bks_elf_segment segment;
    for (size_t i = 0; bks_elf_segment_at(elf, i, &segment); i++) {
        if (segment.type == BKS_PT_DYNAMIC && wanted->dynamic &&
            wanted->dynamic != bias + segment.address)
            return false;
        if (segment.type == BKS_PT_LOAD && segment.file_size && has_only_mappings &&
            !agrees_with_mapping(wanted->mappings, &segment, bias))
            return false;
    }
    return true;
}

/* Builds can share an ID, so that does not prove a file that has taken the mapped one's place. Any
 * other is spared the comparison, which a breakpoint would fail. */
static bool is_other_successor(const search *s, const bks_elf *elf) {
    const bks_elf_evidence *wanted = s->wanted;
    const bks_mapping *mapping = bks_mapping_at(wanted->mappings, wanted->mapping->start);
    uint8_t buffer[BKS_MATCH_BUFFER_SIZE];
    return s->is_at_own_path && wanted->loaded.segment_count && mapping &&
           bks_is_deleted(mapping->path) &&
           bks_elf_match_contents(&wanted->loaded, elf, buffer) == BKS_MATCH_NO;
}

static bks_match judge(const search *s, const char *path, const bks_elf *elf, const char **why) {
    const bks_elf_evidence *wanted = s->wanted;
    *why = "it is no program or library for this CPU";
    if (!bks_elf_is_loadable(&elf->header, wanted->machine))
        return BKS_MATCH_NO;
    bks_match match = bks_elf_match_headers(&wanted->loaded, wanted->build_id, elf, why);
    if (match == BKS_MATCH_NO)
        return match;
    if (wanted->is_code_only)
        return judge_by_code(s, path, elf, match, why);
    *why = "its contents differ";
    if (match == BKS_MATCH_YES)
        return is_other_successor(s, elf) ? BKS_MATCH_NO : BKS_MATCH_YES;
    if (bks_locator_is_live(s->locator) && wanted->mapping->inode &&
        bks_os_file_inode(path) == wanted->mapping->inode)
        return BKS_MATCH_YES;
    bks_loaded_elf loaded = wanted->loaded;
    loaded.bias = bias_with(wanted, elf);
    uint8_t buffer[BKS_MATCH_BUFFER_SIZE];
    return fits_place(wanted, elf, loaded.bias) ? bks_elf_match_contents(&loaded, elf, buffer)
                                                : BKS_MATCH_NO;
}

static bool has_ended(const search *s) {
    return s->status == BKS_OK || s->status == BKS_ERROR_NO_MEMORY;
}

static void take(search *s, const char *path, bks_span bytes, bks_match match) {
    bks_status status = bks_locator_take(s->locator, path, bytes, s->file, &s->rejection);
    if (status != BKS_ERROR_LIMIT)
        s->status = status;
    if (status == BKS_OK && match == BKS_MATCH_LIKELY)
        bks_warn(
            s->locator->warnings, "%s is used without proof that it is the file that ran: %s", path,
            s->wanted->loaded.segment_count ? "it has no build ID" : "the dump lacks its build ID");
}

BKS_PRINTF(2, 3) static void try_path(search *s, const char *format, ...) {
    if (has_ended(s))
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
    bks_match found =
        bks_elf_parse(file, &elf, NULL) == BKS_OK ? judge(s, path, &elf, &why) : BKS_MATCH_NO;
    if (found != BKS_MATCH_NO)
        take(s, path, file, found);
    else if (s->status != BKS_ERROR_MISMATCH)
        s->status = bks_fail(&s->rejection, BKS_ERROR_MISMATCH, "%s is not the file that ran: %s",
                             path, why);
    if (s->status != BKS_OK)
        bks_os_unmap_file(file);
}

static void try_own_path(search *s) {
    s->is_at_own_path = true;
    if (!bks_is_network_path(s->wanted->name))
        try_path(s, "%s", s->wanted->name);
    s->is_at_own_path = false;
}

static void try_named_program(search *s) {
    try_path(s, "%s", s->locator->executable);
    if (s->status != BKS_OK && s->rejection.status)
        bks_warn(s->locator->warnings, "%s", s->rejection.message);
    else if (s->status != BKS_OK)
        bks_warn(s->locator->warnings, "%s does not exist", s->locator->executable);
}

/* For a place that most likely holds another file, which is then no news. */
static void try_quietly(search *s, void (*try_place)(search *s)) {
    const bks_status status = s->status;
    const bks_error rejection = s->rejection;
    try_place(s);
    if (has_ended(s))
        return;
    s->status = status;
    s->rejection = rejection;
}

/* These reach files that were deleted or replaced. */
static void try_proc_links(search *s) {
    const char *proc = s->locator->proc;
    const bks_mapping *mapping = s->wanted->mapping;
    try_path(s, "%s/map_files/%" PRIx64 "-%" PRIx64, proc, mapping->start, mapping->end);
    try_path(s, "%s/exe", proc);
}

/* The process may be in another mount namespace. */
static void try_proc(search *s) {
    s->is_at_own_path = true;
    try_path(s, "%s/root%s", s->locator->proc, s->wanted->name);
    s->is_at_own_path = false;
    try_quietly(s, try_proc_links);
}

static void try_folder(search *s, const char *folder) {
    const char *name = s->wanted->name;
    const char *slash = strrchr(name, '/');
    try_path(s, "%s/%s", folder, slash ? slash + 1 : name);
    if (slash)
        try_path(s, "%s/%s", folder, name + (name[0] == '/'));
    if (*s->id)
        try_path(s, "%s/.build-id/%s", folder, s->id);
}

/* It comes last, since the target may have to make the copy. */
static void try_copy(search *s) {
    if (has_ended(s))
        return;
    const char *copy =
        s->locator->find_file(s->locator->context, s->wanted->name, s->wanted->mapping->start);
    if (copy)
        try_path(s, "%s", copy);
}

/* A list of modules does not say which is the program. */
static void try_as_program(search *s) { try_path(s, "%s", s->locator->executable); }

/* Crashpad knows a library by its soname alone. */
static void try_soname(search *s) {
    static const char *const folders[] = {"usr/lib", "lib", "usr/lib64", "lib64"};
    const char *name = s->wanted->name;
    const char *root = s->locator->sysroot ? s->locator->sysroot : "";
    const char *cpu = bks_cpu_for_elf(s->wanted->machine)->name;
    char beside[BKS_LONGEST_PATH];
    if (s->locator->executable && bks_folder_of(s->locator->executable, beside, sizeof beside))
        try_path(s, "%s%s", beside, name);
    for (size_t i = 0; i < BKS_COUNT(folders); i++) {
        try_path(s, "%s/%s/%s-linux-gnu/%s", root, folders[i], cpu, name);
        try_path(s, "%s/%s/%s", root, folders[i], name);
    }
}

static void report(search *s) {
    char *id = s->id;
    if (strlen(id) > 2)
        memmove(id + 2, id + 3, strlen(id + 2));
    bks_warn(s->locator->warnings, "no file for %s%s%s%s: %s; %s", s->wanted->name,
             *id ? " (build ID " : "", id, *id ? ")" : "",
             s->rejection.status ? s->rejection.message : "it was not found",
             s->wanted->entry ? BKS_GIVE_PROGRAM_OR_FOLDER : BKS_GIVE_FOLDER);
}

bks_status bks_locate_elf(bks_locator *locator, const bks_elf_evidence *wanted, bks_located *file) {
    search s = {locator, wanted, file, "", BKS_ERROR_MISSING_FILE, {0}, false};
    bks_build_id_path(wanted->build_id, s.id);
    bool is_provable = wanted->build_id.size || bks_locator_is_live(locator);
    if (wanted->entry && locator->executable)
        try_named_program(&s);
    else if (is_listed(wanted) && wanted->build_id.size && locator->executable)
        try_quietly(&s, try_as_program);
    if (locator->sysroot)
        try_path(&s, "%s/%s", locator->sysroot, wanted->name + (wanted->name[0] == '/'));
    if (is_provable && !locator->find_file)
        try_own_path(&s);
    if (bks_locator_is_live(locator))
        try_proc(&s);
    for (size_t i = 0; i < locator->search_count; i++)
        try_folder(&s, locator->search[i]);
    if (is_listed(wanted) && is_provable && !strchr(wanted->name, '/'))
        try_quietly(&s, try_soname);
    if (locator->find_file) {
        if (is_provable)
            try_quietly(&s, try_own_path);
        try_copy(&s);
    } else if (!is_provable && (!locator->sysroot || wanted->entry)) {
        /* Without proof, what the user points to goes before this machine's own files. */
        try_own_path(&s);
    }
    if (s.status == BKS_ERROR_NO_MEMORY)
        return s.status;
    if (s.status != BKS_OK)
        report(&s);
    file->status = s.status;
    return BKS_OK;
}
