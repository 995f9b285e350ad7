/* The objects on this process's GDB JIT list. Nothing shows cheaply that an entry is still on the
 * list, so their rules are not cached. */
#include "image/elf/gdb_list.h"
#include "self/foreign.h"
#include "self/workspace.h"

/* A list that looks damaged may only have changed under the reader. */
enum { MOST_TRIES = 4, MOST_SECTIONS = 1 << 22 };

typedef struct lookup {
    uint64_t pc;
    size_t sections_read;
    bks_gdb_object object;
    uint64_t start, end;
} lookup;

static bks_status try_object(void *context, const bks_gdb_object *object) {
    lookup *l = context;
    bks_elf_section section;
    for (size_t i = 0; bks_gdb_object_section(object, i, &section); i++) {
        if (++l->sections_read > MOST_SECTIONS)
            return BKS_ERROR_LIMIT;
        if (bks_gdb_is_code(&section) && l->pc - section.address < section.size) {
            l->object = *object;
            l->start = section.address;
            return bks_add(section.address, section.size, &l->end) ? BKS_END : BKS_OK;
        }
    }
    return BKS_OK;
}

static bool search_list(bks_workspace *workspace, uint64_t descriptor, lookup *l) {
    const char *problem = "";
    for (int tries = 0; problem && tries < MOST_TRIES; tries++) {
        bks_status status =
            bks_gdb_list_each(&workspace->memory, descriptor, try_object, l, &problem);
        if (status != BKS_OK)
            return status == BKS_END;
        bks_workspace_drop_pages(workspace);
    }
    return false;
}

/* A table that lies in its object, and counts from the address that its header gives. */
typedef struct moved_table {
    const bks_memory *memory;
    const bks_section *section;
    uint64_t stored_at;
} moved_table;

static uint64_t stored_address(const moved_table *table, uint64_t address) {
    uint64_t offset = address - table->section->address;
    return offset < table->section->size ? table->stored_at + offset : address;
}

static bks_status read_moved(void *context, uint64_t address, void *buffer, size_t length) {
    const moved_table *table = context;
    return bks_memory_read(table->memory, stored_address(table, address), buffer, length);
}

static bks_status view_moved(void *context, uint64_t address, size_t length, bks_span *span) {
    const moved_table *table = context;
    return table->memory->view(table->memory->context, stored_address(table, address), length,
                               span);
}

/* There is no room here to relocate a table, but then its JIT has loaded a relocated copy. */
static bool find_fde(const lookup *l, bool is_debug_frame, bks_module_detail *detail) {
    const bks_gdb_object *object = &l->object;
    bks_elf_section section;
    size_t index =
        bks_gdb_object_find(object, is_debug_frame ? ".debug_frame" : ".eh_frame", &section);
    if (!index || (section.flags & BKS_SHF_COMPRESSED) || section.type == BKS_SHT_NOBITS ||
        !bks_fits(section.offset, section.size, object->size))
        return false;
    bks_cfi *cfi = &detail->cfi;
    moved_table table = {object->memory, &cfi->section, object->address + section.offset};
    if (bks_gdb_object_relocates(object, index))
        table.stored_at = section.address;
    const bks_memory moved = {&table, read_moved, view_moved};
    *cfi = (bks_cfi){.cpu = &BKS_HOST_CPU,
                     .memory = &moved,
                     .section = {section.address, section.size, NULL},
                     .is_debug_frame = is_debug_frame};
    bks_gdb_object_bases(object, &cfi->text_base, &cfi->data_base);
    bks_fault ignored;
    bool is_found =
        table.stored_at && bks_cfi_find_fde(cfi, NULL, l->pc, &detail->fde, &ignored) == BKS_OK;
    cfi->memory = object->memory;
    return is_found;
}

/* The crash handler reads the object where it lies. */
static bool ends_in_memory(const bks_gdb_object *object) {
    uint8_t last;
    return bks_memory_read(object->memory, object->address + object->size - 1, &last, 1) == BKS_OK;
}

static bks_status find(bks_space *space, void *state, uint64_t pc, bks_module *module,
                       bks_pin *pin) {
    (void)space, (void)state;
    bks_workspace *workspace = bks_workspace_take();
    if (!workspace)
        return BKS_ERROR_NO_MEMORY;
    lookup l = {.pc = pc};
    bool is_found = false;
    for (size_t i = 0; i < workspace->sites.count && !is_found; i++)
        is_found = workspace->sites.all[i].kind == BKS_LIST_GDB &&
                   search_list(workspace, workspace->sites.all[i].address, &l);
    if (!is_found || !ends_in_memory(&l.object)) {
        bks_workspace_release(workspace);
        return BKS_ERROR_NOT_FOUND;
    }
    bks_module_detail *detail = &workspace->detail;
    *detail = (bks_module_detail){0};
    detail->has_fde = find_fde(&l, false, detail) || find_fde(&l, true, detail);
    const bks_section object = {l.object.address, l.object.size, bks_pointer(l.object.address)};
    *module = (bks_module){.start = l.start,
                           .end = l.end,
                           .name = BKS_GDB_MODULE_NAME,
                           .flags = BKS_MODULE_JIT,
                           .sections[BKS_SECTION_OBJECT] = object};
    bks_set_detail(module, detail);
    *pin = bks_workspace_pin(workspace);
    return BKS_OK;
}

const bks_code_source bks_own_gdb_list_source = {
    .is_signal_safe = true, .is_foreign = true, .find = find};
