/* object_loader run|describe FILE [SECTION=ADDRESS | @SYMBOL=ADDRESS]...
 *
 * Stands for someone else's loader. Each section of code without a given address gets one, 16 GiB
 * from the last. `run` copies the code there, which must need no relocation, calls each function
 * from the one before, and prints what is seen from the innermost. `describe` loads nothing, and
 * prints the source of each byte. */
#include <backstair/backtrace.h>
#include <backstair/object.h>
#include <backstair/region.h>
#include <backstair/stackmap.h>
#include <backstair/symbol.h>

#include "object/object.h"
#include "os/code.h"
#include "os/file.h"
#include "support/relay.h"

#ifdef _WIN32
#include <windows.h>
#define system_backtrace(frames, capacity) RtlCaptureStackBackTrace(0, capacity, frames, NULL)
#else
#include <execinfo.h>
#define system_backtrace backtrace
#endif

enum { CAPACITY = 64, MAX_SECTIONS = 4096, PAGE = 1 << 16 };
#define FIRST_ADDRESS (UINT64_C(0x300) << 36)
#define SPACING (UINT64_C(1) << 34)

static bks_symbolizer *symbolizer;
static void *chain[CAPACITY];
static size_t chain_length;

static uint64_t find_symbol(void *arguments, const char *name) {
    size_t length = strlen(name);
    for (char **word = arguments; *word; word++)
        if (**word == '@' && !strncmp(*word + 1, name, length) && (*word)[1 + length] == '=')
            return strtoull(*word + length + 2, NULL, 0);
    return 0;
}

static void load(const bks_file_section *section, uint64_t address) {
    void *code = bks_os_map_at(address, PAGE);
    if (!code || section->bytes.size > PAGE)
        exit(2);
    memcpy(code, section->bytes.data, section->bytes.size);
    MUST(bks_os_seal_mapped(code, PAGE, PAGE, &error));
    chain[chain_length++] = code;
}

static size_t list_sections(bks_span bytes, char **words, bool loads, bks_object_section *out) {
    size_t count = 0;
    bks_object_file file = {0};
    bool is_sound = bks_object_file_open(&file, bytes, NULL) == BKS_OK;
    for (size_t i = 0; is_sound && i < file.section_count && count < MAX_SECTIONS / 2; i++) {
        if (!file.sections[i].is_code)
            continue;
        out[count] = (bks_object_section){NULL, i, FIRST_ADDRESS + count * SPACING};
        if (loads)
            load(&file.sections[i], out[count].address);
        count++;
    }
    bks_object_file_deinit(&file);
    for (; *words; words++) {
        char *equals = strchr(*words, '=');
        if (**words != '@') {
            *equals = 0;
            out[count++] = (bks_object_section){*words, 0, strtoull(equals + 1, NULL, 0)};
        }
    }
    return count;
}

static const bks_symbol *symbol_at(uint64_t address) {
    const bks_symbol *symbol;
    if (bks_symbolizer_find(symbolizer, address, &symbol) != BKS_OK)
        exit(2);
    return symbol;
}

static void print_trace(const char *label, void *const *frames, int count) {
    printf("%s", label);
    for (int i = 0; i < count; i++) {
        const bks_symbol *symbol = symbol_at(bks_address(frames[i]) - 1);
        while (!symbol->jit && symbol->outer) /* a PDB shows what was inlined into main() */
            symbol = symbol->outer;
        if (symbol->function && (symbol->jit || !strcmp(symbol->function, "main")))
            printf(" %s", symbol->function);
    }
    putchar('\n');
}

static void look_around(void *const *rest) {
    void *frames[CAPACITY];
    (void)rest;
    print_trace("ours", frames, bks_backtrace(frames, CAPACITY));
    print_trace("system", frames, system_backtrace(frames, CAPACITY));
    bks_cursor cursor;
    bks_cursor_init_here(&cursor, 0);
    while (bks_cursor_step(&cursor) == BKS_OK) {
        const bks_site *site = bks_site_at(NULL, &cursor);
        uint64_t value;
        if (site && bks_site_read(site, 0, &cursor, &value) == BKS_OK)
            printf("site %d in %s holds %" PRIx64 "\n", (int)site->id, site->function->name, value);
    }
}

static bks_status print_source(void *context, const bks_module *region) {
    (void)context;
    printf("region %" PRIx64 "\n", region->start);
    for (uint64_t address = region->start; address < region->end; address++) {
        const bks_symbol *outermost = symbol_at(address);
        while (outermost->outer)
            outermost = outermost->outer;
        if (!outermost->function)
            continue;
        printf("%s %" PRIu64, outermost->function, address - outermost->start);
        for (const bks_symbol *s = symbol_at(address); s; s = s->outer)
            printf(" %s|%s:%u", s->outer ? s->function : "", s->line ? s->file : "",
                   (unsigned)s->line);
        putchar('\n');
    }
    return BKS_OK;
}

static bks_status count_region(void *count, const bks_module *region) {
    (void)region;
    ++*(int *)count;
    return BKS_OK;
}

int main(int argc, char **argv) {
    static bks_object_section sections[MAX_SECTIONS];
    bks_span bytes;
    if (argc < 3)
        return 2;
    const bool runs = !strcmp(argv[1], "run");
    MUST(bks_os_map_file(argv[2], &bytes, &error));
    MUST(bks_symbolizer_create(bks_target_self(), NULL, &symbolizer, &error));
    bks_jit *jit = relay_jit(0, 0);
    const bks_object_options options = {.size = sizeof options,
                                        .data = bytes.data,
                                        .data_size = bytes.size,
                                        .sections = sections,
                                        .section_count =
                                            list_sections(bytes, argv + 3, runs, sections),
                                        .find_symbol = find_symbol,
                                        .context = argv + 3};
    bks_object *object = NULL;
    bks_error failure;
    if (bks_object_commit(jit, &options, &object, &failure) != BKS_OK) {
        printf("%s: %s\n", bks_status_name(failure.status), failure.message);
    } else if (runs) {
        chain[chain_length] = (void *)look_around;
        relay_run(chain);
    } else {
        MUST(bks_target_each_region(bks_target_self(), print_source, NULL, &error));
    }
    bks_object_destroy(object);
    int left = 0;
    MUST(bks_target_each_region(bks_target_self(), count_region, &left, &error));
    bks_symbolizer_destroy(symbolizer);
    bks_jit_destroy(jit);
    return left ? 2 : 0;
}
