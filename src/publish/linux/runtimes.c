/* The unwinders share their functions' names and disagree on the meaning, and version numbers are
 * missing from static links. So each is told apart by what it does with a small table. */
#include "publish/linux/runtimes.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/auxv.h>

#include "base/atomic.h"
#include "os/lock.h"

#define WEAK __attribute__((weak, visibility("default")))
WEAK void __register_frame(const void *frames);
WEAK void __deregister_frame(const void *frames);
WEAK const void *_Unwind_Find_FDE(const void *pc, void *bases);
WEAK void __register_frame_info(const void *frames, bks_gcc_object *object);
WEAK void __register_frame_info_table(const void *table, bks_gcc_object *object);
WEAK void *__deregister_frame_info(const void *frames);

typedef struct probe_fde {
    uint32_t length, cie_distance;
    const void *start;
    uint64_t size;
} probe_fde;

typedef struct probe {
    uint32_t cie_length, cie_id;
    uint8_t version, augmentation, code_alignment, data_alignment, return_column, padding[3];
    probe_fde fdes[2];
    uint32_t terminator;
} probe;

/* Stands for two functions. It is data, so no real table covers it. */
static char pretend_code[32];

#define PROBE_FDE(i)                                                                               \
    {sizeof(probe_fde) - 4, offsetof(probe, fdes[i].cie_distance), &pretend_code[16L * (i)], 16}

static const probe two_functions = {.cie_length = offsetof(probe, fdes) - 4,
                                    .version = 1,
                                    .code_alignment = 1,
                                    .data_alignment = 1,
                                    .fdes = {PROBE_FDE(0), PROBE_FDE(1)}};

static bks_runtimes candidates, found;
static uint64_t has_candidates;

/* None is found by a libgcc_s whose inner calls another unwinder has captured. */
static int count_found(const bks_runtime *runtime) {
    void *bases[3];
    runtime->add(two_functions.fdes);
    int count = (runtime->find(&pretend_code[8], (void *)bases) != NULL) +
                (runtime->find(&pretend_code[24], (void *)bases) != NULL);
    runtime->remove(two_functions.fdes);
    return count;
}

static bool links_objects(const bks_runtime *runtime) {
    bks_gcc_object object = {.next = &object};
    runtime->add_section(two_functions.fdes, &object);
    bool linked = object.next != &object;
    (void)runtime->remove_object(two_functions.fdes);
    return linked;
}

static void consider(bks_runtime runtime) {
    int count = count_found(&runtime);
    if (count == 0)
        return;
    if (count == 1)
        runtime.kind = BKS_RUNTIME_FDE;
    else if (runtime.add_section && runtime.add_table && runtime.remove_object &&
             links_objects(&runtime))
        runtime.kind = BKS_RUNTIME_LIST;
    else
        runtime.kind = BKS_RUNTIME_TREE;
    found.all[found.count++] = runtime;
}

static void add_if_usable(bks_runtimes *list, bks_runtime runtime) {
    if (runtime.add && runtime.remove && runtime.find &&
        !(list->count && list->all[0].add == runtime.add))
        list->all[list->count++] = runtime;
}

static void load_all(bks_runtimes *list) {
    add_if_usable(list, (bks_runtime){.add = __register_frame,
                                      .remove = __deregister_frame,
                                      .find = _Unwind_Find_FDE,
                                      .add_section = __register_frame_info,
                                      .add_table = __register_frame_info_table,
                                      .remove_object = __deregister_frame_info});
    /* A static program's C library uses the unwinder that is linked in. */
    bool is_static = list->count && !getauxval(AT_BASE);
    void *library = is_static ? NULL : dlopen("libgcc_s.so.1", RTLD_NOW | RTLD_NODELETE);
    if (!library)
        return;
    bks_runtime shared = {0};
    *(void **)&shared.add = dlsym(library, "__register_frame");
    *(void **)&shared.remove = dlsym(library, "__deregister_frame");
    *(void **)&shared.find = dlsym(library, "_Unwind_Find_FDE");
    *(void **)&shared.add_section = dlsym(library, "__register_frame_info");
    *(void **)&shared.add_table = dlsym(library, "__register_frame_info_table");
    *(void **)&shared.remove_object = dlsym(library, "__deregister_frame_info");
    add_if_usable(list, shared);
}

/* No thread waits for another's load: it may be in a constructor, and so hold the loader's lock. */
bool bks_load_runtimes(void) {
    if (!bks_atomic_load(&has_candidates)) {
        bks_runtimes list = {0};
        load_all(&list);
        bks_os_lock_writers();
        if (!has_candidates)
            candidates = list;
        bks_atomic_store(&has_candidates, 1);
        bks_os_unlock_writers();
    }
    return candidates.count != 0;
}

static void probe_all(void) {
    for (size_t i = 0; i < candidates.count; i++)
        consider(candidates.all[i]);
}

const bks_runtimes *bks_find_runtimes(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)bks_load_runtimes();
    pthread_once(&once, probe_all);
    return &found;
}
