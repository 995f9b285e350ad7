/* A region is written in private memory at its final address. The commit writes a file, frees that
 * memory and has the loader map the file in its place.
 *
 *     start    header                          loaded_end       room_end             end
 *       | slack | page | code | read-only, tables |      room      | writable data |
 *
 * The loader is never called under the writers' lock: a constructor may be waiting for that lock
 * while it holds the loader's. */
#include <stdlib.h>
#include <unistd.h>

#include "base/map.h"
#include "os/linux/library.h"
#include "os/lock.h"
#include "os/private_code.h"
#include "registry/writer.h"
#include "shared_object/arena.h"
#include "shared_object/image.h"

typedef enum stage {
    IN_PRIVATE_MEMORY,
    CHANGING, /* one thread is at work on it, without the lock */
    LOADED,   /* for a commit that may yet fail */
    SEALED,
    LOST /* someone took its addresses while they were free */
} stage;

typedef struct image {
    struct image *next_released;
    stage stage;
    bks_region region;
    uint64_t start, header, loaded_end, room_end, end;
    bks_shared_object contents; /* kept until the commit is over */
    size_t code_size;
    void *handle;
    char *path;
    pid_t writer; /* a forked child leaves its parent's files alone */
} image;

typedef struct shared_arena {
    bks_arena arena;
    struct shared_arena *next;
    char *folder;
    bool keeps_files;
    bks_map images;    /* by the address of their code */
    image *released;   /* waiting to be unloaded */
    uint64_t *patched; /* a copy of the words that are being patched */
} shared_arena;

static shared_arena *all_arenas;

static image *image_of(bks_arena *arena, const bks_region *region) {
    return bks_map_get(&((shared_arena *)arena)->images, bks_address(region->code.address));
}

static bks_status make_writable(const bks_block *block, bks_error *error) {
    if (!block->size)
        return BKS_OK;
    return bks_os_protect(&(bks_pages){.base = block->address}, 0,
                          bks_align_up(block->size, bks_os_page_size()), BKS_ACCESS_WRITE, error);
}

static bks_block place_block(uint64_t *cursor, size_t size, size_t alignment) {
    uint64_t address = bks_align_up(*cursor, bks_max(alignment, bks_os_page_size()));
    *cursor = address + size;
    return (bks_block){bks_pointer(address), bks_pointer(address), size};
}

/* Lays the blocks out from `start`. */
static void lay_out(image *self, const bks_layout *layout) {
    enum { LEAST_ROOM = 1 << 20, ROOM_PER_BYTE = 32, MOST_ROOM = 1 << 28 };
    const size_t page = bks_os_page_size();
    uint64_t cursor = self->start + page;
    self->region.code = place_block(&cursor, layout->code_size, layout->code_alignment);
    self->header = bks_address(self->region.code.address) - page;
    self->region.rodata = place_block(&cursor, layout->rodata_size, layout->rodata_alignment);
    cursor += bks_min(LEAST_ROOM + ROOM_PER_BYTE * (uint64_t)layout->code_size, MOST_ROOM);
    self->region.data = place_block(&cursor, layout->data_size, layout->data_alignment);
    self->room_end = bks_address(self->region.data.address);
    self->end = bks_align_up(cursor, page);
}

static bks_status open_blocks(image *self, bks_error *error) {
    BKS_TRY(make_writable(&self->region.code, error));
    BKS_TRY(make_writable(&self->region.rodata, error));
    return make_writable(&self->region.data, error);
}

static bks_status reserve(bks_arena *arena, const bks_layout *layout, bks_region *region,
                          bks_error *error) {
    image measured = {0};
    lay_out(&measured, layout);
    const size_t size = measured.end + (size_t)3 * BKS_MAX_ALIGNMENT;
    image *self = calloc(1, sizeof *self);
    if (!self)
        return bks_fail_no_memory(error);
    bks_status status = bks_library_reserve(size, &self->start, error);
    if (status != BKS_OK) {
        free(self);
        return status;
    }
    lay_out(self, layout);
    status = open_blocks(self, error);
    if (status == BKS_OK && !bks_map_put(&((shared_arena *)arena)->images,
                                         bks_address(self->region.code.address), self))
        status = bks_fail_no_memory(error);
    bks_library_release(status == BKS_OK ? self->end : self->start, self->start + size);
    if (status == BKS_OK)
        *region = self->region;
    else
        free(self);
    return status;
}

static void remove_file(const image *self) {
    if (self->path && self->writer == getpid())
        (void)unlink(self->path);
}

/* Undoes a load, and gives the stage that this leaves. */
static stage return_to_private_memory(image *self) {
    if (self->handle)
        bks_library_unload(self->handle);
    self->handle = NULL;
    remove_file(self);
    free(self->path);
    self->path = NULL;
    if (!bks_library_reclaim(self->header, self->loaded_end))
        return LOST;
    if (open_blocks(self, NULL) != BKS_OK) {
        bks_library_release(self->header, self->loaded_end);
        return LOST;
    }
    const uint8_t *file = self->contents.file.data;
    memcpy(self->region.code.address, file + self->contents.code_offset, self->code_size);
    memcpy(self->region.rodata.address, file + self->contents.rodata_offset,
           self->region.rodata.size);
    self->loaded_end = 0;
    return IN_PRIVATE_MEMORY;
}

static bks_status write_file(const shared_arena *arena, image *self,
                             const bks_registry_region *record, bks_error *error) {
    self->contents = (bks_shared_object){
        .record = record, .rodata = self->region.rodata, .page_size = bks_os_page_size()};
    self->code_size = record->code_size;
    bks_library_make_id(self->contents.build_id, sizeof self->contents.build_id);
    BKS_TRY(bks_shared_object_write(&self->contents, error));
    if (self->contents.end > self->room_end)
        return bks_fail(error, BKS_ERROR_LIMIT,
                        "a shared object's tables and names are over 1 MiB plus 32 times its code");
    self->writer = getpid();
    return bks_library_write(arena->folder, bks_writer_span(&self->contents.file), &self->path,
                             error);
}

/* The image, now this thread's to change, if it was at stage `from`. */
static image *take(bks_arena *arena, const bks_region *region, stage from) {
    bks_os_lock_writers();
    image *self = image_of(arena, region);
    if (self && self->stage == from && region->code.size <= self->region.code.size)
        self->stage = CHANGING;
    else
        self = NULL;
    bks_os_unlock_writers();
    return self;
}

static void give_back(image *self, stage to) {
    if (to != LOADED)
        bks_writer_deinit(&self->contents.file);
    bks_os_lock_writers();
    self->stage = to;
    bks_os_unlock_writers();
}

/* A region that is not ours to load is left for the commit to refuse. */
static bks_status load(bks_arena *arena, const bks_region *region,
                       const bks_registry_region *record, bks_error *error) {
    image *self = take(arena, region, IN_PRIVATE_MEMORY);
    if (!self)
        return BKS_OK;
    stage next = IN_PRIVATE_MEMORY;
    bks_status status = write_file((shared_arena *)arena, self, record, error);
    if (status == BKS_OK) {
        self->loaded_end = self->contents.end;
        bks_library_release(self->header, self->loaded_end);
        status = bks_library_load(self->path, &self->handle, error);
        next = status == BKS_OK ? LOADED : return_to_private_memory(self);
    }
    give_back(self, next);
    return status;
}

static bks_status seal(bks_arena *arena, const bks_region *region,
                       const bks_registry_region *record, bks_error *error) {
    image *self = image_of(arena, region);
    if (self->stage != LOADED)
        return bks_fail(error, BKS_ERROR_OVERLAP, "the region is not loaded");
    self->stage = SEALED;
    bks_os_flush_code(region->code.address, record->code_size);
    return BKS_OK;
}

static void unseal(bks_arena *arena, const bks_region *region) {
    image_of(arena, region)->stage = LOADED;
}

/* Frees what a committed region no longer needs, which spares the process two mappings. Returns
 * false if the region is lost. */
static bool release_slack(bks_arena *arena, const bks_region *region) {
    bks_os_lock_writers();
    image *self = image_of(arena, region);
    if (self && self->stage == SEALED) {
        bks_writer_deinit(&self->contents.file);
        bks_library_release(self->start, self->header);
        bks_library_release(self->loaded_end, self->room_end);
        self->start = self->header;
        self->loaded_end = self->room_end;
    }
    bool is_lost = self && self->stage == LOST;
    bks_os_unlock_writers();
    return !is_lost;
}

static void release(bks_arena *arena, const bks_region *region) {
    shared_arena *owner = (shared_arena *)arena;
    image *self = bks_map_remove(&owner->images, bks_address(region->code.address));
    self->next_released = owner->released;
    owner->released = self;
}

static void dispose(const shared_arena *arena, image *self) {
    if (self->handle)
        bks_library_unload(self->handle);
    if (!arena->keeps_files)
        remove_file(self);
    bks_library_release(self->start, self->header);
    bks_library_release(bks_max(self->header, self->loaded_end), self->end);
    bks_writer_deinit(&self->contents.file);
    free(self->path);
    free(self);
}

static bool after_unlock(bks_arena *arena, const bks_region *regions, size_t count) {
    shared_arena *owner = (shared_arena *)arena;
    bool is_whole = true;
    for (size_t i = 0; i < count; i++) {
        image *self = take(arena, &regions[i], LOADED);
        if (self)
            give_back(self, return_to_private_memory(self));
        is_whole &= release_slack(arena, &regions[i]);
    }
    bks_os_lock_writers();
    image *list = owner->released;
    owner->released = NULL;
    bks_os_unlock_writers();
    while (list) {
        image *self = list;
        list = self->next_released;
        dispose(owner, self);
    }
    return is_whole;
}

/* A patch is made in a copy whose words line up with the code's, and then swapped in. */
static bks_status open_code(bks_arena *arena, void *address, size_t size, void **write,
                            bks_error *error) {
    shared_arena *owner = (shared_arena *)arena;
    uint64_t first = bks_align_down(bks_address(address), sizeof(uint64_t));
    size_t length = bks_align_up(bks_address(address) + size, sizeof(uint64_t)) - first;
    free(owner->patched);
    owner->patched = malloc(length);
    if (!owner->patched)
        return bks_fail_no_memory(error);
    memcpy(owner->patched, bks_pointer(first), length);
    *write = (uint8_t *)owner->patched + (bks_address(address) - first);
    return BKS_OK;
}

static bks_status close_code(bks_arena *arena, void *address, size_t size, bks_error *error) {
    const shared_arena *owner = (shared_arena *)arena;
    const image *self =
        bks_map_get(&owner->images, bks_registry_holder(bks_address(address))->start);
    const uint8_t *bytes =
        (const uint8_t *)owner->patched + bks_address(address) % sizeof(uint64_t);
    if (!bks_library_swap_code(self->path, self->header, address, (bks_span){bytes, size}))
        BKS_TRY(bks_os_swap_private(address, bytes, size, BKS_ACCESS_EXECUTE, error));
    bks_os_flush_code(address, size);
    return BKS_OK;
}

static void destroy(bks_arena *arena) {
    shared_arena *self = (shared_arena *)arena;
    shared_arena **link = &all_arenas;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    bks_map_deinit(&self->images, NULL);
    free(self->patched);
    free(self->folder);
    free(self);
}

/* Most programs never destroy their JIT. The code stays mapped for whatever still runs. */
__attribute__((destructor)) static void remove_files_at_exit(void) {
    if (!all_arenas)
        return;
    bks_os_lock_writers();
    for (const shared_arena *arena = all_arenas; arena; arena = arena->next) {
        for (size_t i = 0; i < arena->images.capacity && !arena->keeps_files; i++) {
            const image *self = arena->images.entries[i].value;
            if (self && self->stage == SEALED)
                remove_file(self);
        }
    }
    bks_os_unlock_writers();
}

bks_status bks_shared_object_arena_create(const bks_jit_options *options, bks_arena **arena,
                                          bks_error *error) {
    shared_arena *self = calloc(1, sizeof *self);
    if (!self)
        return bks_fail_no_memory(error);
    bks_status status = bks_library_folder(options->directory, &self->folder, error);
    if (status != BKS_OK) {
        free(self);
        return status;
    }
    self->keeps_files = options->publish & BKS_PUBLISH_KEEP_FILES;
    self->arena =
        (bks_arena){.reserve = reserve,
                    .seal = seal,
                    .unseal = unseal,
                    .release = release,
                    .open_code = open_code,
                    .close_code = close_code,
                    .patches_live = true,
                    .destroy = destroy,
                    .load = load,
                    .after_unlock = after_unlock,
                    .needless = BKS_PUBLISH_UNWINDER | BKS_PUBLISH_GDB | BKS_PUBLISH_JITDUMP};
    bks_os_lock_writers();
    self->next = all_arenas;
    all_arenas = self;
    bks_os_unlock_writers();
    *arena = &self->arena;
    return BKS_OK;
}
