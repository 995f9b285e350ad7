/* starved_writers dual|memfd|pages|shared-object|object|coff|ahead FOLDER
 *
 * Generates, publishes and patches code while each call for a resource fails in turn. The
 * object is FOLDER/two.o. */
#include <backstair/object.h>
#include <backstair/patch.h>
#include <backstair/region.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "format/perf/perf.h"
#include "image/elf/elf.h"
#include "life.h"
#include "os/file.h"
#include "publish/linux/gdb_list.h"
#include "publish/linux/runtimes.h"

extern bks_gdb_descriptor __jit_debug_descriptor;

static bks_jit_options options = {.size = sizeof options,
                                  .publish =
                                      BKS_PUBLISH_GDB | BKS_PUBLISH_PERF_MAP | BKS_PUBLISH_JITDUMP};

void expect_published(const void *code, bool is_committed) {
    void *bases[3];
    TRIAL_EXPECT(!bks_find_runtimes()->all[0].find(code, (void *)bases) == !is_committed);
    int entries = 0;
    for (const bks_gdb_entry *entry = __jit_debug_descriptor.first; entry; entry = entry->next) {
        bks_elf elf;
        bks_elf_section section;
        TRIAL_EXPECT(bks_elf_parse((bks_span){entry->file, entry->size}, &elf, NULL) == BKS_OK);
        for (size_t i = 0; bks_elf_section_at(&elf, i, &section); i++)
            entries += bks_address(code) - section.address < section.size;
    }
    TRIAL_EXPECT(entries == (is_committed && options.backing != BKS_BACKING_SHARED_OBJECT));
}

typedef struct listing {
    const char *label;
    uint64_t starts[16];
    size_t count;
} listing;

/* A commit that was undone and made again must be listed once. */
static bks_status list_entry(void *context, const bks_perf_code *code) {
    listing *seen = context;
    TRIAL_EXPECT(!code->is_unfinished && seen->count < BKS_COUNT(seen->starts));
    for (size_t i = 0; i < seen->count; i++)
        TRIAL_EXPECT(seen->starts[i] != code->start);
    seen->starts[seen->count++] = code->start;
    trial_fact("%s %.*s", seen->label, (int)code->name.size, code->name.data);
    return BKS_OK;
}

/* The reader lets a last record be cut short, since a JIT may be writing it. */
static void expect_whole_records(bks_span jitdump) {
    enum { HEADER_SIZE_AT = 8, RECORD_SIZE_AT = 4 };
    uint32_t size;
    size_t at = 0;
    while (
        bks_span_copy(jitdump, at + (at ? RECORD_SIZE_AT : HEADER_SIZE_AT), &size, sizeof size) &&
        size)
        at += size;
    TRIAL_EXPECT(at == jitdump.size);
}

static void read_and_remove(const char *path, bool is_jitdump) {
    bks_span file;
    TRIAL_EXPECT(bks_os_map_file(path, &file, NULL) == BKS_OK);
    unlink(path);
    listing seen = {.label = is_jitdump ? "jitdump" : "map"};
    TRIAL_EXPECT((is_jitdump ? bks_jitdump_read : bks_perf_map_read)(file, list_entry, &seen,
                                                                     NULL) == BKS_OK);
    if (is_jitdump)
        expect_whole_records(file);
    bks_os_unmap_file(file);
}

static void report_perf_files(void) {
    static bool is_later;
    if (is_later) /* the library holds its files open, and they have lost their names */
        return;
    is_later = true;
    faults_disarm();
    char path[4096];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    read_and_remove(path, false);
    snprintf(path, sizeof path, "%s/jit-%d.dump", options.directory, getpid());
    read_and_remove(path, true);
}

static void generate(void) {
    live_a_life(options);
    report_perf_files();
}

static bks_span object_file;

static void expect_object(bks_jit *jit, const bks_object_section *code, bool is_committed) {
    for (uint64_t i = 0; i < 2; i++) {
        bks_module module;
        bool is_found =
            bks_target_find_module(bks_target_self(), code[i].address, &module) == BKS_OK;
        TRIAL_EXPECT(is_found == is_committed &&
                     !bks_jit_find_site(jit, i + 1, NULL) == !is_committed);
        expect_published(bks_pointer(code[i].address), is_committed);
        TRIAL_EXPECT(!is_found || bks_region_lines(&module, NULL, 0) > 1);
    }
}

/* Its two sections of code lie far apart, and nothing is mapped there. */
static void describe_object(void) {
    static const bks_object_section code[] = {{".text.outer", 0, UINT64_C(0x300) << 36},
                                              {".text.inner", 0, UINT64_C(0x301) << 36}};
    const bks_object_options about = {.size = sizeof about,
                                      .data = object_file.data,
                                      .data_size = object_file.size,
                                      .sections = code,
                                      .section_count = BKS_COUNT(code)};
    bks_jit_options hearing = options;
    hearing.diagnostic = hear;
    bks_jit *jit;
    bks_object *object;
    ATTEMPT(bks_jit_create(&hearing, &jit, &error), (void)0);
    ATTEMPT(bks_object_commit(jit, &about, &object, &error), expect_object(jit, code, false));
    expect_object(jit, code, true);
    bks_object_destroy(object);
    expect_object(jit, code, false);
    bks_jit_destroy(jit);
    report_perf_files();
}

static uint64_t find_anything(void *context, const char *name) {
    (void)context, (void)name;
    return UINT64_C(0x300) << 36;
}

static void load_object(void) {
    const bks_object_options about = {.size = sizeof about,
                                      .data = object_file.data,
                                      .data_size = object_file.size,
                                      .find_symbol = find_anything};
    bks_jit_options hearing = options;
    hearing.diagnostic = hear;
    bks_jit *jit;
    bks_object *object;
    ATTEMPT(bks_jit_create(&hearing, &jit, &error), (void)0);
    ATTEMPT(bks_object_load(jit, &about, &object, &error),
            TRIAL_EXPECT(!bks_jit_find_site(jit, 1, NULL)));
    const bks_site *site = bks_jit_find_site(jit, 1, NULL);
    TRIAL_EXPECT(site && site->function->address == bks_object_find_symbol(object, "outer"));
    bks_object_destroy(object);
    bks_jit_destroy(jit);
    report_perf_files();
}

/* As LLVM would compile a patchpoint ahead of time. Its page is its own, and far from the
 * library's. */
int compiled(void);
__asm__(".pushsection .text\n"
        ".balign 4096\n.skip 4096\n"
        ".type compiled, @function\n"
        "compiled: .cfi_startproc\n"
        "sub $40, %rsp\n.cfi_adjust_cfa_offset 40\n"
        "xor %eax, %eax\n.fill 18, 1, 0x90\n"
        "add $40, %rsp\n.cfi_adjust_cfa_offset -40\n"
        "ret\n.cfi_endproc\n"
        ".size compiled, . - compiled\n.skip 8192\n"
        ".section .llvm_stackmaps, \"a\"\n.balign 8\n"
        ".long 3, 1, 0, 1\n.quad compiled, 40, 1\n.quad 7\n.long 8, 0\n.quad 0\n"
        ".popsection");

static void load(void) {
    const uint64_t address = bks_address((void *)compiled) + 8;
    bks_stack_map *map;
    ATTEMPT(bks_stack_map_load((void *)compiled, &map, &error),
            TRIAL_EXPECT(!bks_site_at_address(NULL, address, NULL)));
    const bks_site *site = bks_site_at_address(NULL, address, NULL);
    trial_fact("site in %s", site->function->name);
    patch_in_every_way(site, compiled);
    bks_stack_map_destroy(map);
    TRIAL_EXPECT(!bks_site_at_address(NULL, address, NULL) && compiled() == 0);
}

int main(int count, char **arguments) {
    if (count != 3)
        return 2;
    options.directory = arguments[2];
    if (!strcmp(arguments[1], "pages"))
        options.backing = BKS_BACKING_PAGES;
    if (!strcmp(arguments[1], "shared-object"))
        options.backing = BKS_BACKING_SHARED_OBJECT;
    faults_without_mremap_copies = strcmp(arguments[1], "memfd") == 0;
    void (*scenario)(void) = strcmp(arguments[1], "ahead") == 0 ? load : generate;
    if (!strcmp(arguments[1], "object") || !strcmp(arguments[1], "coff")) {
        char path[4096];
        snprintf(path, sizeof path, "%s/two.o", options.directory);
        TRIAL_EXPECT(bks_os_map_file(path, &object_file, NULL) == BKS_OK);
        scenario = strcmp(arguments[1], "coff") == 0 ? load_object : describe_object;
    }
    return trial_run(&(trial){.scenario = scenario,
                              .kinds = FAULT_MEMORY | FAULT_MAPPING | FAULT_FILE,
                              .has_lasting_state = true});
}
