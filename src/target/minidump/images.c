/* Finds the file behind a module, and makes sure that it is the one that the process ran. */
#include <stdlib.h>

#include "image/pe/dll_writer.h"
#include "os/file.h"
#include "os/search.h"
#include "target/file_uses.h"
#include "target/minidump/dump.h"

typedef struct search {
    bks_dump *dump;
    const bks_minidump_module *module;
    bks_dump_image *image;
    bks_pe_codeview codeview; /* `id` is NULL if the dump does not have it */
    bool is_speculative;      /* the file may well be another module's */
} search;

bool bks_dump_loaded_image(const bks_dump *dump, const bks_minidump_module *module, bks_pe *pe) {
    bks_span bytes = bks_minidump_view(&dump->contents, module->range.start);
    bytes.size = bks_min(bytes.size, module->range.size);
    if (bks_pe_parse(bytes, BKS_PE_LOADED, pe, NULL) == BKS_OK)
        return true;
    *pe = (bks_pe){0};
    return false;
}

static bks_status differs(const char *what, uint64_t ours, uint64_t theirs, bks_error *error) {
    if (ours == theirs)
        return BKS_OK;
    return bks_fail(error, BKS_ERROR_MISMATCH, "its %s is 0x%" PRIx64 ", not 0x%" PRIx64, what,
                    ours, theirs);
}

static bks_status check(const search *s, bks_span file, bks_pe *pe, bks_error *error) {
    BKS_TRY(bks_pe_parse(file, BKS_PE_FILE, pe, error));
    BKS_TRY(differs("timestamp", pe->coff.timestamp, s->module->timestamp, error));
    BKS_TRY(differs("size in memory", pe->header.image_size, s->module->range.size, error));
    bks_pe_codeview ours;
    if (s->codeview.id) {
        if (!bks_pe_find_codeview(pe, &ours) ||
            memcmp(ours.id, s->codeview.id, BKS_PE_ID_SIZE) != 0)
            return bks_fail(error, BKS_ERROR_MISMATCH, "its PDB signature differs");
    } else if (s->module->checksum) {
        /* Signing and stripping change this too, so it decides only for want of a signature. */
        BKS_TRY(differs("checksum", pe->header.checksum, s->module->checksum, error));
    }
    bks_coff_section section;
    bks_span bytes;
    for (size_t i = 0; bks_coff_section_at(&pe->coff, i, &section); i++)
        if (!bks_coff_section_bytes(&pe->coff, &section, &bytes))
            return bks_fail(error, BKS_ERROR_TRUNCATED, "the file is cut short");
    return BKS_OK;
}

static bool try_file(void *context, const char *path) {
    search *s = context;
    bks_dump_image *image = s->image;
    bks_span file;
    bks_pe pe;
    bks_error error;
    if (bks_os_map_file(path, &file, &error) != BKS_OK) {
        if (bks_is_host_failure(&error))
            bks_dump_warn(s->dump, "%s", error.message);
        return false;
    }
    bool matches = check(s, file, &pe, &error) == BKS_OK;
    if (matches && bks_count_file_use(&s->dump->file_uses, path, &error) != BKS_OK) {
        bks_dump_warn(s->dump, "%s is not used: %s", path, error.message);
        bks_os_unmap_file(file);
        return false;
    }
    if (matches || (!image->path && !s->is_speculative)) {
        free(image->path);
        image->path = bks_dump_copy_text(path);
        if (!image->path)
            bks_dump_warn(s->dump, "out of memory; the names in %s are left out", path);
        image->file_status = matches ? BKS_OK : BKS_ERROR_MISMATCH;
    }
    if (matches) {
        image->file = file;
        image->in_file = pe;
        return true;
    }
    if (!*image->reason && !s->is_speculative)
        (void)snprintf(image->reason, sizeof image->reason, "%.120s", error.message);
    bks_os_unmap_file(file);
    return false;
}

static bool is_program(const char *name) {
    size_t length = strlen(name);
    const char *suffix = name + length - bks_min(length, strlen(".exe"));
    return !strcmp(suffix, ".exe") || !strcmp(suffix, ".EXE");
}

static void seek(const bks_dump *dump, search *s) {
    const char *name = bks_windows_basename(s->module->path);
    const char *program = bks_dump_text(&dump->texts, BKS_DUMP_EXECUTABLE);
    s->is_speculative = !is_program(name);
    if (program && try_file(s, program))
        return;
    s->is_speculative = false;
    char key[32];
    (void)snprintf(key, sizeof key, "%08" PRIX32 "%" PRIx64, s->module->timestamp,
                   s->module->range.size);
    const char *folder;
    for (size_t i = BKS_DUMP_FIRST_FOLDER; (folder = bks_dump_text(&dump->texts, i)); i++)
        if (bks_search_folder(folder, name, key, try_file, s))
            return;
    if (!bks_search_beside(bks_dump_text(&dump->texts, BKS_DUMP_PATH), name, try_file, s) &&
        !(program && bks_search_beside(program, name, try_file, s)))
        (void)bks_search_original(bks_dump_text(&dump->texts, BKS_DUMP_SYSROOT), s->module->path,
                                  try_file, s);
}

bks_dump_image *bks_dump_image_of(bks_dump *dump, const bks_minidump_module *module) {
    bks_dump_image *image =
        &dump->images[module - (const bks_minidump_module *)dump->contents.modules.data];
    if (image->is_sought)
        return image;
    image->is_sought = true;
    image->file_status = BKS_ERROR_MISSING_FILE;
    search s = {.dump = dump, .module = module, .image = image};
    bool is_loaded = bks_dump_loaded_image(dump, module, &image->in_dump);
    if (!bks_pe_parse_codeview(module->codeview, &s.codeview) &&
        !(is_loaded && bks_pe_find_codeview(&image->in_dump, &s.codeview)))
        s.codeview.id = NULL;
    seek(dump, &s);
    return image;
}

static void report(bks_dump *dump, const bks_minidump_module *module, bks_dump_image *image) {
    if (image->is_reported)
        return;
    image->is_reported = true;
    if (image->file_status == BKS_ERROR_MISMATCH)
        bks_dump_warn(dump, "%s is not the image that the process ran (%s); it is not used",
                      image->path ? image->path : module->path, image->reason);
    else if (image->file_status != BKS_OK && !dump->contents.is_full)
        bks_dump_warn(dump,
                      "cannot find %s (timestamp 0x%08" PRIx32 ", size 0x%" PRIx64
                      "); add its folder with --search",
                      module->path, module->timestamp, module->range.size);
}

void bks_dump_describe(bks_dump *dump, const bks_minidump_module *module, bks_module *description) {
    bks_dump_image *image = bks_dump_image_of(dump, module);
    report(dump, module, image);
    const bks_pe *pe = image->file_status == BKS_OK ? &image->in_file : &image->in_dump;
    bks_coff_section section;
    if (pe->header.magic) {
        bks_pe_describe(pe, module->range.start, description);
        if (bks_coff_find_section(&pe->coff, BKS_DLL_TABLES_SECTION, &section))
            description->flags |= BKS_MODULE_JIT;
    }
    description->start = description->base = module->range.start;
    description->end = module->range.start + module->range.size;
    description->name = bks_windows_basename(module->path);
    description->path = image->file_status == BKS_OK ? image->path : NULL;
    description->file_status = image->file_status;
    bks_pe_codeview codeview;
    if (!description->build_id && bks_pe_parse_codeview(module->codeview, &codeview)) {
        description->build_id = codeview.id;
        description->build_id_size = BKS_PE_ID_SIZE;
    }
}
