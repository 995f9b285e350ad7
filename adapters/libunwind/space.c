/* The life of an address space, and its cache of where each IP's FDE lies. */
#include <dlfcn.h>
#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "standin.h"

enum { DEFAULT_CACHE_SIZE = 1 << 10, LARGEST_CACHE_SIZE = 1 << 20 };

standin_call *standin_enter(unw_space *space, standin_call *call) {
    pthread_mutex_lock(&space->lock);
    standin_call *outer = space->call;
    space->call = call;
    /* The core keeps the rules that it has found. */
    if (!outer && space->target && (!space->caches || space->is_flushed))
        (void)bks_target_refresh(space->target, NULL);
    space->is_flushed &= outer != NULL;
    return outer;
}

void standin_leave(unw_space *space, standin_call *outer) {
    space->call = outer;
    pthread_mutex_unlock(&space->lock);
}

static void take_later_accessors(unw_space *space, const unw_accessors *accessors) {
    /* What follows _UPT_accessors is not its own, and its functions are in another library. */
    Dl_info owner;
    if (!dladdr(bks_pointer((uintptr_t)accessors->get_proc_name), &owner) || !owner.dli_sname ||
        strcmp(owner.dli_sname, "_UPT_get_proc_name") != 0) {
        (void)bks_target_read(bks_target_self(), (uintptr_t)(accessors + 1), &space->later,
                              sizeof space->later);
        return;
    }
    void *library = dlopen("libunwind-ptrace.so.0", RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        return;
    *(void **)&space->later.get_elf_filename = dlsym(library, "_UPT_get_elf_filename");
    dlclose(library);
}

static unw_space *unw_create_addr_space(const unw_accessors *accessors, int byte_order) {
    if (!accessors || (byte_order && byte_order != __LITTLE_ENDIAN))
        return NULL;
    unw_space *space = malloc(sizeof *space);
    if (!space)
        return NULL;
    *space = (unw_space){.accessors = *accessors,
                         .lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP,
                         .cache_size = DEFAULT_CACHE_SIZE};
    take_later_accessors(space, accessors);
    return space;
}
UNW_EXPORT(create_addr_space);

static void unw_destroy_addr_space(unw_space *space) {
    if (!space || space->is_local)
        return;
    bks_target_destroy(space->target);
    pthread_mutex_destroy(&space->lock);
    free(space->cache);
    free(space);
}
UNW_EXPORT(destroy_addr_space);

static unw_accessors *unw_get_accessors(unw_space *space) { return &space->accessors; }
UNW_ALIAS(unw_get_accessors, _Ux86_64_get_accessors);

/* The local cache notices by itself when code goes, so the next three have nothing to do there. */

static void unw_flush_cache(unw_space *space, uint64_t low, uint64_t high) {
    (void)low, (void)high;
    if (space->is_local)
        return;
    pthread_mutex_lock(&space->lock);
    space->is_flushed = true;
    if (space->cache)
        memset(space->cache, 0, space->cache_size * sizeof *space->cache);
    pthread_mutex_unlock(&space->lock);
}
UNW_ALIAS(unw_flush_cache, _Ux86_64_flush_cache);

static int unw_set_caching_policy(unw_space *space, int policy) {
    if (policy < UNW_CACHE_NONE || policy > UNW_CACHE_PER_THREAD)
        return -UNW_EINVAL;
    if (space->is_local)
        return 0;
    pthread_mutex_lock(&space->lock);
    space->caches = policy != UNW_CACHE_NONE;
    unw_flush_cache(space, 0, 0);
    pthread_mutex_unlock(&space->lock);
    return 0;
}
UNW_EXPORT(set_caching_policy);

static int unw_set_cache_size(unw_space *space, size_t size, int flags) {
    if (flags)
        return -UNW_EINVAL;
    if (space->is_local)
        return 0;
    pthread_mutex_lock(&space->lock);
    free(space->cache);
    space->cache = NULL;
    space->cache_size = 1;
    while (space->cache_size < size && space->cache_size < LARGEST_CACHE_SIZE)
        space->cache_size *= 2;
    pthread_mutex_unlock(&space->lock);
    return 0;
}
UNW_EXPORT(set_cache_size);

/* Modules come from the loader without dl_iterate_phdr(), whose lock this call exists to avoid. */
static void unw_set_iterate_phdr_function(unw_space *space, void (*function)(void)) {
    (void)space, (void)function;
}
UNW_EXPORT(set_iterate_phdr_function);
