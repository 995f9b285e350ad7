#include "image.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/inflate.h"
#include "os/linux/regular_file.h"

/* No real section packs nearly this well, and a forged one could otherwise fill memory. */
enum { MAX_COMPRESSION_RATIO = 4096 };

void warn(bks_symbol_sink *sink, const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    sink->warn(sink, message);
}

void warn_of_shortage(bks_symbol_sink *sink) {
    if (errno == ENOMEM)
        warn(sink, "out of memory; some names and lines are left out");
    errno = 0;
}

static image *create(const char *name) {
    image *file = calloc(1, sizeof *file);
    if (!file || !(file->name = strdup(name))) {
        free(file);
        return NULL;
    }
    file->descriptor = -1;
    elf_version(EV_CURRENT);
    return file;
}

static image *finish(image *file) {
    if (file->elf)
        return file;
    image_close(file);
    return NULL;
}

image *image_open_file(bks_symbol_sink *sink, const char *path) {
    warn_of_shortage(sink);
    struct stat about;
    int descriptor = bks_open_regular(path, false, &about);
    if (descriptor < 0) {
        if (errno == EMFILE || errno == ENFILE || errno == EIO)
            warn(sink, "%s: %s", path, strerror(errno));
        return NULL;
    }
    image *file = create(path);
    if (!file) {
        close(descriptor);
        return NULL;
    }
    file->descriptor = descriptor;
    file->elf = elf_begin(descriptor, ELF_C_READ_MMAP_PRIVATE, NULL);
    return finish(file);
}

image *image_copy_object(bks_span object, const char *name) {
    image *file = create(name ? name : "an object in memory");
    if (!file)
        return NULL;
    char *copy = image_allocate(file, object.size);
    if (copy)
        file->elf = elf_memory(memcpy(copy, object.data, object.size), object.size);
    file->object = object;
    return finish(file);
}

void image_close_descriptor(image *file) {
    if (!file || file->descriptor < 0)
        return;
    elf_cntl(file->container ? file->container : file->elf, ELF_C_FDDONE);
    close(file->descriptor);
    file->descriptor = -1;
}

void image_close(image *file) {
    if (!file)
        return;
    image_close_descriptor(file);
    dwarf_end(file->dwarf);
    elf_end(file->elf);
    elf_end(file->container);
    for (size_t i = 0; i < file->buffer_count; i++)
        free(file->buffers[i]);
    free(file->name);
    free(file);
}

void *image_allocate(image *file, size_t size) {
    char *buffer = file->buffer_count < IMAGE_MAX_BUFFERS ? malloc(size + 1) : NULL;
    if (!buffer)
        return NULL;
    buffer[size] = 0;
    file->buffers[file->buffer_count++] = buffer;
    return buffer;
}

bks_span image_bytes(const image *file) {
    size_t size = 0;
    const char *data = elf_rawfile(file->elf, &size);
    return (bks_span){(const uint8_t *)data, data ? size : 0};
}

bool image_is_relocatable(const image *file) {
    GElf_Ehdr header;
    return gelf_getehdr(file->elf, &header) && header.e_type == ET_REL;
}

/* "" for a section that has no bytes in the file. */
static const char *describe(const image *file, Elf_Scn *section, GElf_Shdr *header) {
    size_t names;
    if (elf_getshdrstrndx(file->elf, &names) != 0 || !gelf_getshdr(section, header) ||
        header->sh_type == SHT_NOBITS)
        return "";
    const char *name = elf_strptr(file->elf, names, header->sh_name);
    return name ? name : "";
}

bks_span image_section(const image *file, const char *name) {
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        if (strcmp(describe(file, section, &header), name) != 0)
            continue;
        const Elf_Data *data = elf_getdata(section, NULL);
        if (data && data->d_buf)
            return (bks_span){data->d_buf, data->d_size};
    }
    return (bks_span){0};
}

bool image_has_dwarf(const image *file) {
    return image_section(file, ".debug_info").size || image_section(file, ".zdebug_info").size;
}

/* libdw would decompress the others for nothing, and follow .gnu_debugaltlink unchecked. Of the
 * sections with one name it reads the first, and `taken` has a bit for each name so far. */
static bool take_if_needed(const char *name, unsigned *taken) {
    static const char *const needed[] = {"info",   "abbrev",   "str",  "line_str", "line",
                                         "ranges", "rnglists", "addr", "aranges",  "str_offsets"};
    for (size_t i = 0; i < sizeof needed / sizeof *needed; i++) {
        if (strcmp(strchr(name, '_') + 1, needed[i]) == 0 && !(*taken & 1U << i)) {
            *taken |= 1U << i;
            return true;
        }
    }
    return false;
}

/* These return NULL, or what is wrong, which may lie in `error`. */
static const char *decompress(image *file, Elf_Data *data, bks_error *error) {
    Elf64_Chdr header;
    if (data->d_size < sizeof header)
        return "it is cut short";
    memcpy(&header, data->d_buf, sizeof header);
    bks_span packed = {(uint8_t *)data->d_buf + sizeof header, data->d_size - sizeof header};
    if (header.ch_size / MAX_COMPRESSION_RATIO > packed.size)
        return "it claims to unpack to over the limit of 4096 times its size";
    void *plain = image_allocate(file, header.ch_size);
    if (!plain)
        return "out of memory";
    if (bks_os_inflate(header.ch_type, packed, plain, header.ch_size, error) != BKS_OK)
        return error->message;
    data->d_buf = plain;
    data->d_size = header.ch_size;
    data->d_type = ELF_T_BYTE;
    return NULL;
}

static const char *prepare(bks_symbol_sink *sink, image *file, Elf_Scn *section, GElf_Shdr *header,
                           bks_error *error) {
    Elf_Data *data = elf_getdata(section, NULL);
    if (!data)
        return elf_errmsg(-1);
    const char *problem = header->sh_flags & SHF_COMPRESSED ? decompress(file, data, error) : NULL;
    file->dwarf_size += data->d_size;
    header->sh_flags &= ~(GElf_Xword)SHF_COMPRESSED;
    if (!problem && file->object.size && image_is_relocatable(file) &&
        !sink->relocate(file->object.data, file->object.size, elf_ndxscn(section), data->d_buf,
                        data->d_size))
        problem = "its relocations are broken";
    return problem;
}

void end_string_sections(Dwarf *dwarf) {
    const image view = {.elf = dwarf_getelf(dwarf)};
    static const char *const names[] = {".debug_str",  ".debug_line_str",  ".debug_str.dwo",
                                        ".zdebug_str", ".zdebug_line_str", ".zdebug_str.dwo"};
    for (Elf_Scn *section = NULL; (section = elf_nextscn(view.elf, section));) {
        GElf_Shdr header;
        const char *name = describe(&view, section, &header);
        for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
            Elf_Data *data = strcmp(name, names[i]) == 0 ? elf_getdata(section, NULL) : NULL;
            const char *last = data && data->d_buf ? memrchr(data->d_buf, 0, data->d_size) : NULL;
            if (data)
                data->d_size = last ? (size_t)(last - (const char *)data->d_buf) + 1 : 0;
        }
    }
}

bool image_begin_dwarf(bks_symbol_sink *sink, image *file) {
    unsigned taken = 0;
    bks_error error;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        GElf_Shdr header;
        const char *name = describe(file, section, &header), *problem = NULL;
        bool is_dwarf = strncmp(name, ".debug_", 7) == 0 || strncmp(name, ".zdebug_", 8) == 0;
        /* libdw knows the link by several prefixes and suffixes. */
        if (!is_dwarf && !strstr(name, "gnu_debugaltlink"))
            continue;
        if (is_dwarf && !(header.sh_flags & SHF_GROUP) && take_if_needed(name, &taken))
            problem = prepare(sink, file, section, &header, &error);
        else
            header.sh_type = SHT_NOBITS;
        if (!problem && !gelf_update_shdr(section, &header))
            problem = elf_errmsg(-1);
        if (problem) {
            warn(sink, "%s: cannot use %s: %s", file->name, name, problem);
            return false;
        }
    }
    warn_of_shortage(sink);
    file->dwarf = dwarf_begin_elf(file->elf, DWARF_C_READ, NULL);
    if (file->dwarf)
        end_string_sections(file->dwarf);
    else
        warn(sink, "%s: cannot use its DWARF: %s", file->name, dwarf_errmsg(-1));
    return file->dwarf != NULL;
}
