#include "locate.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "locate/debug_file.h"
#include "os/file.h"

static bool has_section(const bks_elf *file, const char *name) {
    bks_elf_section section;
    return bks_elf_find_section(file, name, &section) && section.type != BKS_SHT_NOBITS &&
           section.size;
}

static bool has_names(const bks_elf *file) {
    return has_section(file, ".debug_info") || has_section(file, ".zdebug_info") ||
           has_section(file, ".debug_str") || has_section(file, ".symtab");
}

/* Completes the search, and asks the servers if it fails. */
static image *find(bks_symbol_sink *sink, const bks_module *module, bks_debug_search search) {
    bks_warnings warnings = {0};
    search.sysroot = sink->options->sysroot;
    search.folders = sink->options->search;
    search.folder_count = sink->options->search_count;
    search.is_useful = has_names;
    search.warnings = &warnings;
    /* A file that was reached through /proc/PID lies in another mount namespace. */
    char process[16], root[32];
    if (module->path && sscanf(module->path, "/proc/%15[0-9]/", process) == 1) {
        snprintf(root, sizeof root, "/proc/%s/root", process);
        search.process_root = root;
    }
    bks_debug_file file;
    bool is_found = bks_debug_file_find(&search, &file);
    if (!is_found && search.build_id.size && search.build_id.size <= BKS_LONGEST_BUILD_ID) {
        char *path = fetch_debug_file(sink, search.build_id, search.name);
        is_found = path && bks_debug_file_try(&search, path, &file);
        free(path);
    }
    for (size_t i = 0; bks_warning_at(&warnings, i); i++)
        sink->warn(sink, bks_warning_at(&warnings, i));
    bks_warnings_deinit(&warnings);
    bks_os_unmap_file(file.elf.file);
    return is_found ? image_open_file(sink, file.path) : NULL;
}

static const char *real_path(bks_symbol_sink *sink, const image *file, char real[PATH_MAX]) {
    warn_of_shortage(sink);
    const char *path = realpath(file->name, real) ? real : file->name;
    warn_of_shortage(sink);
    return path;
}

image *locate_debug_file(bks_symbol_sink *sink, const bks_module *module, const image *program) {
    bks_debug_search search = {.name = module->name ? module->name : module->path,
                               .build_id = {module->build_id, module->build_id_size}};
    if (!search.name)
        search.name = "a module";
    char real[PATH_MAX];
    bks_elf elf;
    if (program && bks_elf_parse(image_bytes(program), &elf, NULL) == BKS_OK) {
        search.path = real_path(sink, program, real);
        search.link = bks_elf_debug_link(&elf);
        if (!search.build_id.size)
            search.build_id = bks_elf_build_id(&elf);
    }
    return find(sink, module, search);
}

image *locate_shared_file(bks_symbol_sink *sink, const bks_module *module, const image *debug) {
    bks_reader section = bks_reader_over(image_section(debug, ".gnu_debugaltlink"));
    const char *link = bks_read_string(&section);
    if (section.failed)
        return NULL;
    char real[PATH_MAX];
    bks_debug_search search = {.name = debug->name, .build_id = bks_reader_rest(&section)};
    if (*link == '/') {
        search.name = link;
        search.link.name = strrchr(link, '/') + 1;
    } else {
        search.path = real_path(sink, debug, real);
        search.link.name = link;
    }
    image *found = find(sink, module, search);
    if (!found)
        warn(sink, "%s needs %s, which is missing; inlined calls may lack names", debug->name,
             link);
    return found;
}
