/* lldb watches only one list, so ours is shared with LLVM or whoever has one already. They guard it
 * with locks that we cannot take. Our entries therefore lie between two permanent, empty ones:
 *
 *     first -> theirs ... -> front -> ours ... -> back -> theirs ...
 *
 * and they touch only front.previous and back.next, which we leave alone. */
#include "publish/linux/gdb_list.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/error.h"
#include "image/elf/elf.h"
#include "jit/publisher.h"
#include "os/lock.h"
#include "os/self.h"
#include "publish/debug_image.h"
#include "registry/pin.h"
#include "registry/writer.h"

#define HELPER_NAME "libbackstair-gdb.so.1"
_Static_assert(BKS_VERSION_MAJOR == 1, "HELPER_NAME ends in the major version");

enum { ACTION_REGISTER = 1, ACTION_UNREGISTER = 2 };

extern __attribute__((weak, visibility("default"))) bks_gdb_descriptor __jit_debug_descriptor;
__attribute__((weak, visibility("default"))) void __jit_debug_register_code(void);

extern const char bks_gdb_symbols_anchor;

typedef struct interface {
    bks_gdb_descriptor *descriptor;
    void (*notify)(void);
} interface;

static interface ours;
static bks_gdb_entry *front; /* on the heap, since the list outlives this library */

static bool look_up(void *library, interface *found) {
    found->descriptor = dlsym(library, "__jit_debug_descriptor");
    *(void **)&found->notify = dlsym(library, "__jit_debug_register_code");
    return found->descriptor && found->notify;
}

static void *load_helper(void) {
    enum { FLAGS = RTLD_NOW | RTLD_NODELETE };
    Dl_info self;
    char path[PATH_MAX + sizeof HELPER_NAME];
    void *library = NULL;
    if (dladdr(&bks_gdb_symbols_anchor, &self) && realpath(self.dli_fname, path)) {
        memcpy(strrchr(path, '/') + 1, HELPER_NAME, sizeof HELPER_NAME);
        library = dlopen(path, FLAGS);
    }
    return library ? library : dlopen(HELPER_NAME, FLAGS);
}

static bool find_interface(interface *found) {
    *found = (interface){&__jit_debug_descriptor, __jit_debug_register_code};
    if ((found->descriptor && found->notify) || look_up(RTLD_DEFAULT, found))
        return true;
    void *helper = load_helper();
    return helper && look_up(helper, found);
}

static void store(bks_gdb_entry **link, bks_gdb_entry *entry) {
    atomic_store((_Atomic(bks_gdb_entry *) *)link, entry);
}

static bool read_guarded(uint64_t address, void *buffer, size_t size) {
    return bks_os_guarded_read(address, buffer, size) == BKS_OK;
}

/* They cannot be taken out of the list again, so they pass to the next copy with the registry. The
 * list itself may have been unloaded meanwhile, and loaded afresh at the same address. */
static bks_gdb_entry *inherited_ends(const bks_registry_annex *annex, bks_gdb_descriptor *list) {
    bks_gdb_entry *ends = bks_pointer(annex->gdb_entries);
    if (annex->gdb_list != bks_address(list))
        return NULL;
    bks_gdb_entry *linked;
    uint64_t link = bks_address(ends->previous ? &ends->previous->next : &list->first);
    return read_guarded(link, (void *)&linked, sizeof(void *)) && linked == ends ? ends : NULL;
}

static bool is_in_own_image(const void *address) {
    Dl_info own;
    Dl_info other;
    return dladdr(&bks_gdb_symbols_anchor, &own) && dladdr(address, &other) &&
           own.dli_fbase == other.dli_fbase;
}

/* A list in this copy's own image goes with it. */
static void free_ends(bks_unload_hook *hook) {
    (void)hook;
    ours.descriptor->first = NULL;
    free(bks_pointer(bks_address(front->file)));
    free(front);
}

static bks_status join(const interface *found, bool is_own, bks_error *error) {
    bks_registry_annex *annex = bks_annex_of(bks_registry_ours());
    ours = *found;
    front = is_own ? NULL : inherited_ends(annex, found->descriptor);
    if (front)
        return BKS_OK;
    bks_writer empty = bks_debug_image(NULL, 0);
    bks_gdb_entry *ends = empty.failed ? NULL : calloc(2, sizeof *ends);
    if (!ends) {
        bks_writer_deinit(&empty);
        return bks_fail_no_memory(error);
    }
    ends[0] = (bks_gdb_entry){&ends[1], NULL, empty.data, empty.size};
    ends[1] = (bks_gdb_entry){NULL, &ends[0], empty.data, empty.size};
    while (!atomic_compare_exchange_weak((_Atomic(bks_gdb_entry *) *)&found->descriptor->first,
                                         &ends[1].next, &ends[0]))
        continue;
    if (ends[1].next)
        ends[1].next->previous = &ends[1];
    static bks_unload_hook hook;
    if (is_own) {
        bks_jits_on_unload(&hook, free_ends);
    } else {
        annex->gdb_list = bks_address(found->descriptor);
        annex->gdb_entries = bks_address(ends);
    }
    front = ends;
    return BKS_OK;
}

bks_status bks_gdb_list_open(bks_error *error) {
    interface found;
    if (!find_interface(&found))
        return bks_fail(error, BKS_ERROR_MISSING_FILE,
                        "cannot publish to debuggers: " HELPER_NAME " is not beside the library");
    bool is_own = is_in_own_image(found.descriptor);
    bks_os_lock_writers();
    bks_status status = front ? BKS_OK : join(&found, is_own, error);
    bks_os_unlock_writers();
    return status;
}

static bool has_code_at(const bks_gdb_entry *entry, uint64_t address) {
    bks_elf_header header;
    bks_elf_section section;
    uint64_t file = bks_address(entry->file);
    if (!read_guarded(file, &header, sizeof header) || !bks_elf_is_supported(&header))
        return false;
    for (size_t i = 0;
         i < header.section_count &&
         read_guarded(file + header.sections_offset + i * sizeof section, &section, sizeof section);
         i++)
        if ((section.flags & BKS_SHF_EXECINSTR) && address - section.address < section.size)
            return true;
    return false;
}

/* The owners of the entries may free them meanwhile, so every read is guarded. */
bool bks_gdb_list_has_lately(uint64_t address) {
    enum { NEWEST = 16 };
    bks_gdb_descriptor head;
    bks_gdb_entry entry = {0};
    if (read_guarded(bks_address(ours.descriptor), &head, sizeof head))
        entry.next = head.first;
    for (unsigned i = 0; i < NEWEST && entry.next && entry.next != front &&
                         read_guarded(bks_address(entry.next), &entry, sizeof entry);
         i++)
        if (has_code_at(&entry, address))
            return true;
    return false;
}

static void notify(uint32_t action, bks_gdb_entry *entry) {
    ours.descriptor->relevant = entry;
    ours.descriptor->action = action;
    ours.notify();
}

/* A core finds the regions that survive at every instant. A live debugger hears of the stale entry
 * first, since it disables the breakpoints in that range, and sets them again for the fresh one. */
void bks_gdb_list_replace(bks_gdb_entry *stale, bks_gdb_entry *fresh) {
    bks_gdb_entry *before = stale ? stale->previous : front;
    bks_gdb_entry *after = stale ? stale->next : front->next;
    if (fresh) {
        fresh->previous = before;
        fresh->next = after;
    }
    store(&before->next, fresh ? fresh : after);
    store(&after->previous, fresh ? fresh : before);
    if (stale)
        notify(ACTION_UNREGISTER, stale);
    if (fresh)
        notify(ACTION_REGISTER, fresh);
}
