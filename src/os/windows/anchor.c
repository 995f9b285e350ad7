#include "os/anchor.h"

#include <stdlib.h>

#include "base/atomic.h"
#include "os/windows/images.h"

#ifdef _MSC_VER
#pragma section(".bksreg", read, write)
#define IN_REGISTRY_SECTION __declspec(allocate(".bksreg"))
#else
#define IN_REGISTRY_SECTION __attribute__((used, section(BKS_REGISTRY_PE_SECTION)))
#endif

IN_REGISTRY_SECTION bks_registry_anchor bks_anchor = {BKS_REGISTRY_ANCHOR_MAGIC, BKS_REGISTRY_MAJOR,
                                                      BKS_REGISTRY_MINOR, 0};

static bks_registry_anchor *anchor_in(HMODULE image) {
    bks_pe pe;
    bks_coff_section section;
    if (!bks_windows_parse_image(image, &pe) ||
        !bks_coff_find_section(&pe.coff, BKS_REGISTRY_PE_SECTION, &section) ||
        section.virtual_size < sizeof(bks_registry_anchor) || !(section.flags & BKS_SCN_WRITE))
        return NULL;
    bks_registry_anchor *anchor = bks_pointer(bks_address(image) + section.rva);
    bool is_ours =
        anchor->magic == BKS_REGISTRY_ANCHOR_MAGIC && anchor->major == BKS_REGISTRY_MAJOR;
    return is_ours ? anchor : NULL;
}

void bks_os_each_anchor(void (*visit)(void *context, bks_registry_anchor *anchor), void *context) {
    size_t count = 0;
    HMODULE *images = bks_windows_list_images(GetCurrentProcess(), &count);
    bool found_ours = false;
    for (size_t i = 0; i < count; i++) {
        if (!bks_windows_hold_image(images[i]))
            continue;
        bks_registry_anchor *anchor = anchor_in(images[i]);
        found_ours |= anchor == &bks_anchor;
        if (anchor)
            visit(context, anchor);
        FreeLibrary(images[i]);
    }
    free((void *)images);
    if (!found_ours) /* the linker merged the section into another */
        visit(context, &bks_anchor);
}

static void inherit(void *context, bks_registry_anchor *anchor) {
    (void)context;
    (void)bks_atomic_claim(&bks_anchor.first, bks_atomic_load(&anchor->first));
}

BKS_ON_LOAD(join_earlier_copies) { bks_os_each_anchor(inherit, NULL); }
