#include "locate.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { MAX_BUILD_ID = 64, MAX_ROOTS = 3 };

typedef struct search {
    bks_symbol_sink *sink;
    const char *owner; /* for messages */
    byte_span build_id;
    char id_path[2 * MAX_BUILD_ID + 2]; /* "xx/yyyy", or "" */
    bool has_checksum;
    uint32_t checksum;
    const char *roots[MAX_ROOTS];
    size_t root_count;
    char process_root[32];
    image *found;
} search;

static void begin(search *s, bks_symbol_sink *sink, const bks_module *module, byte_span build_id) {
    *s = (search){.sink = sink, .build_id = build_id};
    s->owner = module->name ? module->name : module->path ? module->path : "a module";
    for (size_t i = 0, at = 0; build_id.size <= MAX_BUILD_ID && i < build_id.size; i++)
        at += (size_t)sprintf(s->id_path + at, i ? "%02x" : "%02x/", build_id.data[i]);
    if (sink->options->sysroot)
        s->roots[s->root_count++] = sink->options->sysroot;
    s->roots[s->root_count++] = "";
    /* A file that was reached through /proc/PID lies in another mount namespace. */
    char process[16];
    if (module->path && sscanf(module->path, "/proc/%15[0-9]/", process) == 1) {
        snprintf(s->process_root, sizeof s->process_root, "/proc/%s/root", process);
        s->roots[s->root_count++] = s->process_root;
    }
}

/* NULL if the file is the one that is sought. */
static const char *difference(const search *s, const image *file) {
    byte_span id = image_build_id(file), bytes = image_bytes(file);
    if (s->build_id.size && id.size) {
        bool same = id.size == s->build_id.size && memcmp(id.data, s->build_id.data, id.size) == 0;
        return same ? NULL : "its build ID differs";
    }
    if (!s->has_checksum)
        return "it has no build ID";
    return crc32_z(0, bytes.data, bytes.size) == s->checksum ? NULL : "its checksum differs";
}

__attribute__((format(printf, 2, 3))) static void try_path(search *s, const char *format, ...) {
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    image *file =
        !s->found && length > 0 && length < PATH_MAX ? image_open_file(s->sink, path) : NULL;
    /* A link may well lead back to the stripped file, which has neither. */
    if (file && (image_has_dwarf(file) || image_section(file, ".debug_str").size ||
                 image_section(file, ".symtab").size)) {
        const char *reason = difference(s, file);
        if (!reason) {
            s->found = file;
            return;
        }
        warn(s->sink, "%s is not the debug file of %s (%s), and is not used", path, s->owner,
             reason);
    }
    image_close(file);
}

static void try_build_id(search *s) {
    const bks_symbolizer_options *options = s->sink->options;
    if (!*s->id_path)
        return;
    for (size_t i = 0; i < options->search_count; i++)
        try_path(s, "%s/.build-id/%s.debug", options->search[i], s->id_path);
    for (size_t i = 0; i < s->root_count; i++)
        try_path(s, "%s/usr/lib/debug/.build-id/%s.debug", s->roots[i], s->id_path);
}

static const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static int folder_length(const char *path) { return (int)(base_name(path) - path); }

static void try_search_folders(search *s, const char *path, const char *suffix) {
    const bks_symbolizer_options *options = s->sink->options;
    for (size_t i = 0; i < options->search_count; i++)
        try_path(s, "%s/%s%s", options->search[i], base_name(path), suffix);
}

static void try_beside(search *s, const char *root, const char *path, const char *link) {
    try_path(s, "%s%.*s%s", root, folder_length(path), path, link);
    try_path(s, "%s%.*s.debug/%s", root, folder_length(path), path, link);
}

static void try_debug_link(search *s, const bks_module *module, const image *program) {
    byte_span section = image_section(program, ".gnu_debuglink");
    const char *link = (const char *)section.data;
    if (section.size <= sizeof s->checksum || !memchr(link, 0, section.size - sizeof s->checksum))
        return;
    memcpy(&s->checksum, section.data + section.size - sizeof s->checksum, sizeof s->checksum);
    s->has_checksum = true;
    try_search_folders(s, link, "");
    char real[PATH_MAX];
    warn_of_shortage(s->sink);
    const char *path = realpath(program->name, real) ? real : program->name;
    try_beside(s, "", path, link);
    const char *name = module->name && *module->name == '/' ? module->name : path;
    for (size_t i = 0; i < s->root_count; i++) {
        try_beside(s, s->roots[i], name, link);
        try_path(s, "%s/usr/lib/debug%.*s%s", s->roots[i], folder_length(name), name, link);
    }
}

static void try_fetching(search *s) {
    char *path = s->found || !*s->id_path ? NULL : fetch_debug_file(s->sink, s->build_id, s->owner);
    if (path)
        try_path(s, "%s", path);
    free(path);
}

image *locate_debug_file(bks_symbol_sink *sink, const bks_module *module, const image *program) {
    search s;
    byte_span id = {module->build_id, module->build_id_size};
    begin(&s, sink, module, id.size || !program ? id : image_build_id(program));
    try_build_id(&s);
    if (program)
        try_debug_link(&s, module, program);
    if (s.build_id.size)
        try_search_folders(&s, s.owner, ".debug");
    try_fetching(&s);
    return s.found;
}

image *locate_shared_file(bks_symbol_sink *sink, const bks_module *module, const image *debug) {
    byte_span section = image_section(debug, ".gnu_debugaltlink");
    const char *link = (const char *)section.data;
    if (!section.size || !memchr(link, 0, section.size))
        return NULL;
    size_t link_size = strlen(link) + 1;
    search s;
    begin(&s, sink, module, (byte_span){section.data + link_size, section.size - link_size});
    try_build_id(&s);
    try_search_folders(&s, link, "");
    char real[PATH_MAX];
    for (size_t i = 0; *link == '/' && i < s.root_count; i++)
        try_path(&s, "%s%s", s.roots[i], link);
    warn_of_shortage(sink);
    if (*link != '/' && realpath(debug->name, real))
        try_path(&s, "%.*s%s", folder_length(real), real, link);
    try_fetching(&s);
    if (!s.found)
        warn(sink, "%s needs %s, which is missing; inlined calls may lack names", debug->name,
             link);
    return s.found;
}
