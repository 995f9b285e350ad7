#include "publish/linux/gcc_objects.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "os/pages.h"

enum {
    LARGEST_SLAB = 1 << 20,
    DISCARDED_BYTES = 8 << 20,
    MOST_DISCARDED = 2 * DISCARDED_BYTES / 4096
};

__attribute__((weak, visibility("default"))) void __lsan_register_root_region(const void *start,
                                                                              size_t size);
__attribute__((weak, visibility("default"))) void __lsan_unregister_root_region(const void *start,
                                                                                size_t size);

typedef struct page {
    uint32_t taken, given;
    bool is_reused;
    bks_gcc_object objects[];
} page;

static bks_writer slabs;   /* of bks_pages */
static bks_pages slab;     /* the last of them */
static size_t slab_offset; /* of the next page */
static page *current;      /* which is being handed out */
static bks_gcc_object *untouched;

/* The pages that were discarded, as a ring. */
static page *discarded[MOST_DISCARDED];
static size_t first_discarded, discarded_count;

static size_t objects_in_page(void) {
    return (bks_os_page_size() - sizeof(page)) / sizeof(bks_gcc_object);
}

static bool was_searched(const bks_gcc_object *object) {
    return object->first_pc && bks_address(object->first_pc) != UINT64_MAX;
}

static page *home_of(const bks_gcc_object *object) {
    return bks_pointer(bks_align_down(bks_address(object), bks_os_page_size()));
}

static bool add_slab(void) {
    size_t size = bks_min(bks_max(2 * slab.size, bks_os_page_size()), LARGEST_SLAB);
    bks_pages pages;
    if (bks_os_reserve(size, 0, &pages, NULL) != BKS_OK)
        return false;
    slabs.failed = false;
    if (bks_os_protect(&pages, 0, size, BKS_ACCESS_WRITE, NULL) != BKS_OK ||
        !BKS_APPEND(slabs, pages)) {
        bks_os_release(&pages);
        return false;
    }
    if (__lsan_register_root_region) /* an object holds the only pointer to libgcc's index */
        __lsan_register_root_region(pages.base, size);
    slab = pages;
    slab_offset = 0;
    return true;
}

static page *take_page(void) {
    if (discarded_count * bks_os_page_size() >= DISCARDED_BYTES) {
        page *oldest = discarded[first_discarded];
        first_discarded = (first_discarded + 1) % MOST_DISCARDED;
        discarded_count--;
        *oldest = (page){.is_reused = true};
        return oldest;
    }
    if (slab_offset == slab.size && !add_slab())
        return NULL;
    slab_offset += bks_os_page_size();
    return (page *)(slab.base + slab_offset - bks_os_page_size());
}

bks_gcc_object *bks_gcc_object_take(void) {
    bks_gcc_object *object = untouched;
    if (object) {
        untouched = object->next;
        return object;
    }
    if (!current)
        current = take_page();
    if (!current)
        return NULL;
    object = &current->objects[current->taken++];
    if (current->taken == objects_in_page())
        current = NULL;
    return object;
}

/* A search that finds nothing sorts every new object. */
void bks_gcc_object_register(const bks_runtime *runtime, const void *table,
                             bks_gcc_object *object) {
    void *bases[3];
    runtime->add_table(table, object);
    if (home_of(object)->is_reused)
        (void)runtime->find(NULL, (void *)bases);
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
    page *home = home_of(object);
    if (++home->given < objects_in_page())
        return;
    bks_os_discard(&(bks_pages){.base = (uint8_t *)home, .size = size}, 0, size);
    if (discarded_count < MOST_DISCARDED)
        discarded[(first_discarded + discarded_count++) % MOST_DISCARDED] = home;
}

bks_gcc_object *bks_gcc_object_renew(bks_gcc_object *object) {
    bks_gcc_object *fresh = was_searched(object) ? bks_gcc_object_take() : NULL;
    if (!fresh)
        return object;
    bks_gcc_object_give(object);
    return fresh;
}

void bks_gcc_objects_release(void) {
    BKS_FOR_EACH (bks_pages, pages, slabs) {
        if (__lsan_unregister_root_region)
            __lsan_unregister_root_region(pages->base, pages->size);
        bks_os_release(pages);
    }
    bks_writer_deinit(&slabs);
    slab = (bks_pages){0};
    slab_offset = first_discarded = discarded_count = 0;
    current = NULL;
    untouched = NULL;
}
