#include "os/anchor.h"

#include <link.h>

#include "base/atomic.h"
#include "image/elf/note.h"

__attribute__((used, visibility("hidden"))) bks_registry_anchor bks_anchor = {
    BKS_REGISTRY_ANCHOR_MAGIC, BKS_REGISTRY_MAJOR, BKS_REGISTRY_MINOR, 0};

#define QUOTE(value) #value
#define TEXT(value) QUOTE(value)

/* Linkers keep notes under --gc-sections, and the distance needs no dynamic relocation. */
__asm__(".pushsection .note.backstair, \"a\", %note\n"
        ".balign 4\n"
        ".long 2f - 1f, 8, " TEXT(BKS_REGISTRY_NOTE_TYPE) "\n"
                                                          "1: .asciz \"" BKS_REGISTRY_NOTE_NAME
                                                          "\"\n"
                                                          "2: .balign 4\n"
                                                          ".quad bks_anchor - .\n"
                                                          ".popsection");

typedef struct search {
    void (*visit)(void *context, bks_registry_anchor *anchor);
    void *context;
    bool found_ours;
} search;

static int visit_image(struct dl_phdr_info *image, size_t size, void *context) {
    search *s = context;
    (void)size;
    for (size_t i = 0; i < image->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &image->dlpi_phdr[i];
        if (segment->p_type != PT_NOTE)
            continue;
        uint64_t address = image->dlpi_addr + segment->p_vaddr;
        bks_span notes = {bks_pointer(address), segment->p_filesz};
        bks_registry_anchor *anchor =
            bks_pointer(bks_elf_find_anchor(notes, segment->p_align, address));
        if (anchor && anchor->magic == BKS_REGISTRY_ANCHOR_MAGIC &&
            anchor->major == BKS_REGISTRY_MAJOR) {
            s->found_ours |= anchor == &bks_anchor;
            s->visit(s->context, anchor);
        }
    }
    return 0;
}

void bks_os_each_anchor(void (*visit)(void *context, bks_registry_anchor *anchor), void *context) {
    search s = {visit, context, false};
    dl_iterate_phdr(visit_image, &s);
    if (!s.found_ours) /* a linker script dropped the note */
        visit(context, &bks_anchor);
}

static void inherit(void *context, bks_registry_anchor *anchor) {
    (void)context;
    (void)bks_atomic_claim(&bks_anchor.first, bks_atomic_load(&anchor->first));
}

__attribute__((constructor)) static void join_earlier_copies(void) {
    bks_os_each_anchor(inherit, NULL);
}
