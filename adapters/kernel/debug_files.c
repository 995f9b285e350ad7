/* vmlinux and the modules' debug files. A file counts only if its build ID is in the dump. */
#include <elfutils/libdwelf.h>
#include <errno.h>
#include <fts.h>
#include <gelf.h>
#include <sys/mman.h>
#include <unistd.h>

#include "state.h"
#include "vmcoreinfo.h"

enum { MAX_SEARCH_DEPTH = 16, MAX_SEARCH_ENTRIES = 1 << 20 };

/* A private, writable mapping. */
typedef struct elf_file {
    char *bytes;
    size_t size;
    Elf *elf;
} elf_file;

struct debug_files {
    ARRAY(char *) candidates;
    char *vmlinux_path;
    elf_file vmlinux;
};

static void close_elf(elf_file *file) {
    elf_end(file->elf);
    if (file->bytes)
        munmap(file->bytes, file->size);
    *file = (elf_file){0};
}

/* Close it even if this fails. */
static bks_status open_elf(const char *path, elf_file *file, bks_error *error) {
    int descriptor;
    uint64_t size;
    *file = (elf_file){0};
    errno = 0;
    TRY(open_regular(path, false, &descriptor, &size, error));
    void *bytes =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor, 0);
    close(descriptor);
    if (bytes == MAP_FAILED && size)
        return FAIL_NO_MEMORY(error);
    if (bytes != MAP_FAILED && elf_version(EV_CURRENT) != EV_NONE)
        *file = (elf_file){bytes, size, elf_memory(bytes, size)};
    if (!file->elf || !elf64_getehdr(file->elf))
        return FAIL(error, BKS_ERROR_MALFORMED, "not a 64-bit ELF file (vmlinuz will not do)");
    return BKS_OK;
}

/* Only errno tells a check that lacked memory, here or in libelf, from one that failed. */
static bool ran_out_since_opening(bks_status status) { return status != BKS_OK && errno == ENOMEM; }

typedef struct symbol_walk {
    Elf *elf;
    Elf_Data *table;
    size_t names;
    int next;
    GElf_Sym symbol;
    const char *name;
} symbol_walk;

static symbol_walk walk_symbols(Elf *elf) {
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, &header) && header.sh_type == SHT_SYMTAB)
            return (symbol_walk){
                .elf = elf, .table = elf_getdata(section, NULL), .names = header.sh_link};
    return (symbol_walk){0};
}

static bool next_symbol(symbol_walk *walk) {
    while (walk->table && gelf_getsym(walk->table, walk->next++, &walk->symbol)) {
        walk->name = elf_strptr(walk->elf, walk->names, walk->symbol.st_name);
        if (walk->name && *walk->name && walk->symbol.st_shndx != SHN_UNDEF)
            return true;
    }
    return false;
}

static bool is_in_code(const symbol_walk *walk) {
    GElf_Shdr header;
    return gelf_getshdr(elf_getscn(walk->elf, walk->symbol.st_shndx), &header) &&
           (header.sh_flags & SHF_EXECINSTR);
}

static bool has_suffix(const char *name, const char *suffix) {
    size_t length = strlen(name);
    return length >= strlen(suffix) && !strcmp(name + length - strlen(suffix), suffix);
}

static bks_status list_candidates(debug_files *files, const char *folder) {
    FTS *tree = fts_open((char *[]){(char *)folder, NULL},
                         FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_NOSTAT, NULL);
    if (!tree)
        return *folder ? BKS_ERROR_NO_MEMORY : BKS_OK;
    bks_status status = BKS_OK;
    FTSENT *entry = NULL;
    for (int i = 0; status == BKS_OK && i < MAX_SEARCH_ENTRIES && (entry = fts_read(tree)); i++) {
        const char *name = entry->fts_name;
        if (entry->fts_errno == ENOMEM)
            status = BKS_ERROR_NO_MEMORY;
        if (entry->fts_level == MAX_SEARCH_DEPTH)
            fts_set(tree, entry, FTS_SKIP);
        if (strncmp(name, "vmlinux", strlen("vmlinux")) != 0 && !has_suffix(name, ".ko") &&
            !has_suffix(name, ".ko.debug"))
            continue;
        char *path = strdup(entry->fts_path);
        if (!path || !APPEND(files->candidates, path)) {
            free(path);
            status = BKS_ERROR_NO_MEMORY;
        }
    }
    if (!entry && errno == ENOMEM)
        status = BKS_ERROR_NO_MEMORY;
    fts_close(tree);
    return status;
}

/* Whether one of the file's notes, moved by `slide`, puts its build ID where the dump has it. */
static bool is_loaded_at(kernel *self, Elf *elf, uint64_t slide) {
    enum { MAX_NOTES_SIZE = 65536 };
    const void *id;
    ssize_t size = dwelf_elf_gnu_build_id(elf, &id);
    bool found = false;
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; size > 0 && !found && (section = elf_nextscn(elf, section));) {
        void *notes;
        if (!gelf_getshdr(section, &header) || header.sh_type != SHT_NOTE ||
            header.sh_size > MAX_NOTES_SIZE ||
            memory_copy(&self->memory, header.sh_addr + slide, header.sh_size, &notes) != BKS_OK)
            continue;
        found = memmem(notes, header.sh_size, id, (size_t)size);
        free(notes);
    }
    return found;
}

static bks_status check_vmlinux(kernel *self, Elf *elf, uint64_t *slide, bks_error *error) {
    symbol_walk walk = walk_symbols(elf);
    do {
        if (!next_symbol(&walk))
            return FAIL(error, BKS_ERROR_MALFORMED, "not a kernel with symbols");
    } while (strcmp(walk.name, "_stext") != 0);
    *slide = vmcoreinfo_hex(self->vmcoreinfo, "SYMBOL(_stext)") - walk.symbol.st_value;
    if (!is_loaded_at(self, elf, *slide))
        return FAIL(error, BKS_ERROR_MISMATCH,
                    "not the build of Linux %s that the dump holds (the build IDs differ)",
                    self->release);
    return BKS_OK;
}

static bks_status try_vmlinux(kernel *self, const char *path, bks_error *error) {
    debug_files *files = self->files;
    uint64_t slide = 0;
    bks_error problem;
    bks_status status = open_elf(path, &files->vmlinux, &problem);
    if (status == BKS_OK)
        status = check_vmlinux(self, files->vmlinux.elf, &slide, &problem);
    if (ran_out_since_opening(status) ||
        (status == BKS_OK && !(files->vmlinux_path = strdup(path))))
        status = FAIL_NO_MEMORY(&problem);
    if (status != BKS_OK) {
        close_elf(&files->vmlinux);
        status = status == BKS_ERROR_NOT_FOUND ? BKS_ERROR_MISSING_FILE : status;
        describe_failure(error, status, "%s: %s", path, problem.message);
        error->os_error = problem.os_error;
        return status;
    }
    self->image.module.path = files->vmlinux_path;
    self->image.module.base = slide;
    return BKS_OK;
}

bks_status debug_files_open(kernel *self, bks_error *error) {
    const bks_kernel_options *options = &self->options;
    debug_files *files = self->files = calloc(1, sizeof *files);
    if (!files)
        return FAIL_NO_MEMORY(error);
    for (size_t i = 0; i < options->search_count; i++)
        if (list_candidates(files, options->search[i]) != BKS_OK)
            return FAIL_NO_MEMORY(error);
    if (options->vmlinux)
        return try_vmlinux(self, options->vmlinux, error);
    bks_error mismatch = {0};
    for (size_t i = 0; i < files->candidates.count; i++) {
        const char *path = files->candidates.items[i];
        if (strncmp(basename(path), "vmlinux", strlen("vmlinux")) != 0)
            continue;
        bks_status status = try_vmlinux(self, path, error);
        if (status == BKS_OK || status == BKS_ERROR_NO_MEMORY || error->os_error == EMFILE ||
            error->os_error == ENFILE)
            return status;
        if (status == BKS_ERROR_MISMATCH || status == BKS_ERROR_SYSTEM)
            mismatch = *error;
    }
    if (mismatch.status)
        kernel_warn(self, "%s", mismatch.message);
    return BKS_OK;
}

void debug_files_close(debug_files *files) {
    if (!files)
        return;
    for (size_t i = 0; i < files->candidates.count; i++)
        free(files->candidates.items[i]);
    free(files->candidates.items);
    free(files->vmlinux_path);
    close_elf(&files->vmlinux);
    free(files);
}

bks_status vmlinux_read_symbols(kernel *self) {
    if (!self->files->vmlinux.elf)
        return BKS_ERROR_NOT_FOUND;
    for (symbol_walk walk = walk_symbols(self->files->vmlinux.elf); next_symbol(&walk);) {
        /* x86-64's per-CPU symbols are small offsets before Linux 6.15, and KASLR leaves them. */
        uint64_t address = walk.symbol.st_value;
        address += is_user_address(address) ? 0 : self->image.module.base;
        size_t length = strlen(walk.name);
        landmarks_offer(&self->at, walk.name, length, address);
        if (is_in_code(&walk) && !functions_add(&self->image.functions, walk.name, length, address))
            return BKS_ERROR_NO_MEMORY;
    }
    functions_sort(&self->image.functions);
    return BKS_OK;
}

bks_status vmlinux_read_fields(kernel *self) {
    Elf *elf = self->files->vmlinux.elf;
    return elf ? fields_from_dwarf(elf, &self->fields) : BKS_ERROR_NOT_FOUND;
}

/* The kernel's name for a module has '_' where its file may have '-'. */
static bool is_file_of(const char *path, const char *module) {
    const char *name = basename(path);
    for (; *module; module++, name++)
        if (*name != *module && !(*name == '-' && *module == '_'))
            return false;
    return !strncmp(name, ".ko", strlen(".ko"));
}

/* Gives each code section its address, which follows from any function in it. */
static void place_sections(const code *unit, const elf_file *file) {
    const Elf64_Ehdr *header = elf64_getehdr(file->elf);
    for (symbol_walk walk = walk_symbols(file->elf); next_symbol(&walk);) {
        uint64_t place = header->e_shoff + walk.symbol.st_shndx * sizeof(Elf64_Shdr) +
                         offsetof(Elf64_Shdr, sh_addr);
        if (GELF_ST_TYPE(walk.symbol.st_info) != STT_FUNC || !is_in_code(&walk) ||
            place > file->size - WORD || load(file->bytes + place, WORD))
            continue;
        uint64_t address = functions_address_of(&unit->functions, walk.name);
        uint64_t section = address ? address - walk.symbol.st_value : 0;
        memcpy(file->bytes + place, &section, sizeof section);
    }
}

static bool has_dwarf(Elf *elf) {
    size_t names;
    GElf_Shdr header;
    if (elf_getshdrstrndx(elf, &names) != 0)
        return false;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        const char *name =
            gelf_getshdr(section, &header) ? elf_strptr(elf, names, header.sh_name) : NULL;
        if (name && !strcmp(name, ".debug_info"))
            return true;
    }
    return false;
}

static bks_status try_module(kernel *self, code *unit, const char *path) {
    elf_file file;
    bks_error problem;
    const void *id;
    bks_status status = open_elf(path, &file, &problem);
    if (status == BKS_ERROR_SYSTEM)
        kernel_warn(self, "%s: %s", path, problem.message);
    ssize_t size = status == BKS_OK ? dwelf_elf_gnu_build_id(file.elf, &id) : 0;
    if (status == BKS_OK)
        status = size > 0 && module_holds_build_id(self, unit, id, (size_t)size)
                     ? code_load_functions(self, unit)
                     : BKS_ERROR_MISMATCH;
    /* The same module without DWARF may lie beside its debug file. */
    if (status == BKS_OK && !has_dwarf(file.elf))
        status = BKS_ERROR_NOT_FOUND;
    if (ran_out_since_opening(status))
        status = BKS_ERROR_NO_MEMORY;
    if (status == BKS_OK) {
        place_sections(unit, &file);
        unit->module.sections[BKS_SECTION_OBJECT] = (bks_section){0, file.size, file.bytes};
        file.bytes = NULL;
    }
    close_elf(&file);
    return status;
}

bks_status debug_files_attach(kernel *self, code *unit) {
    const char *mismatch = NULL;
    for (size_t i = 0; i < self->files->candidates.count; i++) {
        const char *path = self->files->candidates.items[i];
        if (!is_file_of(path, unit->name))
            continue;
        bks_status status = try_module(self, unit, path);
        if (status == BKS_OK || status == BKS_ERROR_NO_MEMORY)
            return status;
        if (status == BKS_ERROR_MISMATCH)
            mismatch = path;
    }
    if (mismatch)
        kernel_warn(self, "%s is not the build of the module that the dump holds", mismatch);
    return BKS_OK;
}

void debug_files_detach(code *unit) {
    const bks_section *object = &unit->module.sections[BKS_SECTION_OBJECT];
    if (object->data)
        munmap((void *)object->data, object->size);
}
