/* The tables that this process gave to __register_frame(). */
#include "os/heap.h"
#include "self/foreign.h"
#include "self/workspace.h"

/* A search that finds nothing counts only if the lists held still. */
enum { MOST_TRIES = 8 };

/* A list's link to an object proves nothing once the node that holds it is gone too. But an object
 * from malloc() shows by itself that it was freed, and a list's head stays. */
static bool set_first_link(bks_workspace *workspace, bks_witness *witness) {
    enum { OBJECT_SIZE = 6 * sizeof(uint64_t) };
    if (bks_os_heap_limit(&workspace->memory, workspace->search.listed_object, OBJECT_SIZE,
                          witness)) {
        memmove(witness->facts, witness->facts + 1, --witness->count * sizeof *witness->facts);
        return true;
    }
    witness->limit_address = 0;
    witness->image = witness->facts[0].address;
    const bks_list_sites *sites = &workspace->sites;
    for (size_t i = 0; i < sites->count; i++)
        if (witness->image - sites->all[i].address < sites->all[i].size)
            return true;
    return false;
}

static bool add_entry(bks_workspace *workspace, uint64_t start, uint64_t end,
                      bks_witness *witness) {
    uint8_t *copy = workspace->spare;
    start = bks_align_down(start, sizeof start);
    end = bks_align_up(end, sizeof end);
    if (end - start > sizeof workspace->spare ||
        bks_memory_read(&workspace->memory, start, copy, end - start) != BKS_OK)
        return false;
    bks_witness_add(witness, start, copy, end - start);
    return true;
}

/* The next table may get the same addresses throughout, and differ in its rules alone. */
static bool add_table(bks_workspace *workspace, bks_witness *witness) {
    const bks_fde *fde = &workspace->detail.fde;
    uint64_t cie_end = fde->cie.program_offset + fde->cie.program.size;
    uint64_t fde_end = fde->program_offset + fde->program.size;
    if (cie_end == fde->offset)
        return add_entry(workspace, fde->cie.offset, fde_end, witness);
    return add_entry(workspace, fde->offset, fde_end, witness) &&
           add_entry(workspace, fde->cie.offset, cie_end, witness);
}

static const bks_witness *complete_witness(bks_workspace *workspace) {
    bks_fde_search *search = &workspace->search;
    bks_witness *witness = &search->witness;
    bool is_whole = witness->count &&
                    (!search->listed_object || set_first_link(workspace, witness)) &&
                    (search->has_version || add_table(workspace, witness));
    return is_whole ? witness : NULL;
}

static bks_status take_first(bks_fde_search *search, const bks_registered_fde *fde) {
    bks_module_detail *detail = &((bks_workspace *)search)->detail;
    *detail = (bks_module_detail){.has_fde = true};
    return bks_load_registered(search, fde, &detail->cfi, &detail->fde) == BKS_OK ? BKS_END
                                                                                  : BKS_OK;
}

/* Our own regions are published here, and a static program registers its own .eh_frame. */
static bool is_known(bks_fde_search *search, const bks_registered_fde *first) {
    (void)search;
    bks_pin pin = {0};
    bool is_region = bks_registry_find_local(first->start, &pin) != NULL;
    bks_registry_unpin(pin);
    return is_region || bks_os_is_program_table(first->address);
}

static bks_status search_sites(bks_workspace *workspace, uint64_t pc, bool reads_tables) {
    workspace->search = (bks_fde_search){.cpu = &BKS_HOST_CPU,
                                         .memory = &workspace->memory,
                                         .first = pc,
                                         .last = pc,
                                         .visit = reads_tables ? take_first : NULL,
                                         .is_known = is_known};
    for (size_t i = 0; i < workspace->sites.count; i++)
        BKS_TRY(bks_search_registered(&workspace->search, &workspace->sites.all[i]));
    return BKS_OK;
}

static bool search(bks_workspace *workspace, uint64_t pc) {
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        bks_status status = search_sites(workspace, pc, true);
        if (status != BKS_OK)
            return status == BKS_END;
        uint64_t nodes_digest = workspace->search.nodes_digest;
        bks_workspace_drop_pages(workspace);
        if (!workspace->search.is_disturbed &&
            (!nodes_digest || search_sites(workspace, pc, false) != BKS_OK ||
             workspace->search.nodes_digest == nodes_digest))
            break;
    }
    return false;
}

static bks_status find(bks_space *space, void *state, uint64_t pc, bks_module *module,
                       bks_pin *pin) {
    (void)space, (void)state;
    bks_workspace *workspace = bks_workspace_take();
    if (!workspace)
        return BKS_ERROR_NO_MEMORY;
    if (!search(workspace, pc)) {
        bks_workspace_release(workspace);
        return BKS_ERROR_NOT_FOUND;
    }
    workspace->detail.witness = complete_witness(workspace);
    bks_describe_registered(&workspace->detail, module);
    *pin = bks_workspace_pin(workspace);
    return BKS_OK;
}

const bks_code_source bks_own_unwinders_source = {.is_signal_safe = true,
                                                  .is_foreign = true,
                                                  .is_nameless = true,
                                                  .lifetime = BKS_WHILE_WITNESSED,
                                                  .find = find};
