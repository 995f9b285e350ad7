/* starved_writers dual|memfd|pages|ahead FOLDER
 *
 * Generates, publishes and patches code while each call for a resource fails in turn. */
#include <backstair/patch.h>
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
    TRIAL_EXPECT(entries == is_committed);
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

static void generate(void) {
    static bool is_later;
    live_a_life(options);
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
    options.backing = strcmp(arguments[1], "pages") == 0 ? BKS_BACKING_PAGES : BKS_BACKING_DUAL;
    faults_without_mremap_copies = strcmp(arguments[1], "memfd") == 0;
    return trial_run(&(trial){.scenario = strcmp(arguments[1], "ahead") == 0 ? load : generate,
                              .kinds = FAULT_MEMORY | FAULT_MAPPING | FAULT_FILE,
                              .has_lasting_state = true});
}
