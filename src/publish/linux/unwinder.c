/* Publishes to the exception unwinders, for C++ exceptions and glibc's backtrace(). */
#include "jit/jit.h"
#include "publish/contents.h"
#include "publish/linux/gcc_groups.h"
#include "publish/linux/runtimes.h"
#include "publish/publishers.h"

static bks_status open_unwinder(const bks_jit_options *options, void **state, bks_error *error) {
    (void)state, (void)error;
    if (!bks_load_runtimes())
        bks_diagnose(options, "this process has no exception unwinder, and libgcc_s.so.1 cannot "
                              "be loaded");
    return BKS_OK;
}

/* An arena owns whole grains. Of the caller's memory, only the page is surely not shared. */
static uint64_t window_of(const bks_registry_region *record) {
    enum { SMALLEST_PAGE = 4096 };
    return bks_align_down(record->start,
                          bks_entry_of(record)->adopted ? SMALLEST_PAGE : BKS_ARENA_GRAIN);
}

static bool uses_groups(const bks_runtimes *runtimes) {
    for (size_t i = 0; i < runtimes->count; i++)
        if (runtimes->all[i].kind == BKS_RUNTIME_LIST)
            return true;
    return false;
}

static void tell(bks_runtime_kind kind, void (*call)(const void *), const bks_cfi *frames) {
    const uint8_t *section = frames->section.data;
    if (kind == BKS_RUNTIME_TREE)
        call(section);
    bks_fde fde;
    bks_fault fault;
    for (uint64_t offset = 0;
         kind == BKS_RUNTIME_FDE && bks_cfi_next_fde(frames, &offset, &fde, &fault) == BKS_OK;)
        call(section + fde.offset);
}

static bks_status add(void *state, const bks_registry_region *record, void **slot,
                      bks_error *error) {
    (void)state;
    const bks_cfi frames = bks_record_frames(record);
    if (!frames.section.size)
        return BKS_OK;
    const bks_runtimes *runtimes = bks_find_runtimes();
    if (uses_groups(runtimes)) {
        *slot = bks_pointer(bks_gcc_groups_add(window_of(record), frames.section.data));
        if (!*slot)
            return bks_fail_no_memory(error);
    }
    for (size_t i = 0; i < runtimes->count; i++)
        tell(runtimes->all[i].kind, runtimes->all[i].add, &frames);
    return BKS_OK;
}

static void withdraw(void *state, const bks_registry_region *record, void **slot) {
    (void)state;
    if (*slot)
        bks_gcc_groups_remove(window_of(record), (uint32_t)bks_address(*slot));
    const bks_cfi frames = bks_record_frames(record);
    if (!frames.section.size)
        return;
    const bks_runtimes *runtimes = bks_find_runtimes();
    for (size_t i = 0; i < runtimes->count; i++)
        tell(runtimes->all[i].kind, runtimes->all[i].remove, &frames);
}

static void finish(void *state) {
    (void)state;
    bks_gcc_groups_publish();
}

static void close_unwinder(void *state) {
    (void)state;
    bks_gcc_groups_trim();
}

static bool is_known(uint64_t address) {
    const bks_runtimes *runtimes = bks_find_runtimes();
    void *bases[3];
    for (size_t i = 0; i < runtimes->count; i++)
        if (runtimes->all[i].find(bks_pointer(address), (void *)bases))
            return true;
    return false;
}

const bks_publisher bks_unwinder_publisher = {.has_slot = true,
                                              .flag = BKS_PUBLISH_UNWINDER,
                                              .is_known = is_known,
                                              .open = open_unwinder,
                                              .close = close_unwinder,
                                              .add = add,
                                              .remove = withdraw,
                                              .finish = finish};
