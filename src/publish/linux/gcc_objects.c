#include "publish/linux/gcc_objects.h"

#include "base/arithmetic.h"
#include "os/pages.h"

enum { SLAB_SIZE = 1 << 20 };

__attribute__((weak, visibility("default"))) void __lsan_register_root_region(const void *start,
                                                                              size_t size);

typedef struct page {
    size_t taken, given;
    bks_gcc_object objects[];
} page;

static bks_pages slab;
static size_t slab_offset; /* of the page that is being handed out */
static bks_gcc_object *untouched;

static size_t objects_in_page(void) {
    return (bks_os_page_size() - sizeof(page)) / sizeof(bks_gcc_object);
}

static bool was_searched(const bks_gcc_object *object) {
    return object->first_pc && bks_address(object->first_pc) != UINT64_MAX;
}

static bool add_slab(void) {
    bks_pages pages;
    if (bks_os_reserve(SLAB_SIZE, 0, &pages, NULL) != BKS_OK)
        return false;
    if (bks_os_protect(&pages, 0, SLAB_SIZE, BKS_ACCESS_WRITE, NULL) != BKS_OK) {
        bks_os_release(&pages);
        return false;
    }
    if (__lsan_register_root_region) /* an object holds the only pointer to libgcc's index */
        __lsan_register_root_region(pages.base, SLAB_SIZE);
    slab = pages;
    slab_offset = 0;
    return true;
}

bks_gcc_object *bks_gcc_object_take(void) {
    bks_gcc_object *object = untouched;
    if (object) {
        untouched = object->next;
        return object;
    }
    if (slab_offset == slab.size && !add_slab())
        return NULL;
    page *current = (page *)(slab.base + slab_offset);
    object = &current->objects[current->taken++];
    if (current->taken == objects_in_page())
        slab_offset += bks_os_page_size();
    return object;
}

void bks_gcc_object_give(bks_gcc_object *object) {
    if (!object)
        return;
    if (!was_searched(object)) {
        object->next = untouched;
        untouched = object;
        return;
    }
    size_t size = bks_os_page_size();
    page *home = bks_pointer(bks_align_down(bks_address(object), size));
    if (++home->given == objects_in_page())
        bks_os_discard(&(bks_pages){.base = (uint8_t *)home, .size = size}, 0, size);
}

bks_gcc_object *bks_gcc_object_renew(bks_gcc_object *object) {
    bks_gcc_object *fresh = was_searched(object) ? bks_gcc_object_take() : NULL;
    if (!fresh)
        return object;
    bks_gcc_object_give(object);
    return fresh;
}
