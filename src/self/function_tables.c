/* The function tables that this process has registered with Windows. Nothing shows cheaply that a
 * table is still on the list, so their rules are not cached. */
#include "format/win64/dynamic.h"
#include "self/foreign.h"
#include "self/workspace.h"

enum { MOST_TRIES = 8 };

/* A function ends the search. A gap in one table may still hold a function of another. */
static bks_status take(void *found, const bks_dynamic_code *code) {
    *(bks_dynamic_code *)found = *code;
    return code->entry ? BKS_END : BKS_OK;
}

static bool search(bks_workspace *workspace, uint64_t pc, bks_dynamic_code *found) {
    for (int tries = 0; workspace->sites.count && tries < MOST_TRIES; tries++) {
        bks_dynamic_search one = {&workspace->memory, pc, pc, take, found, 0, false};
        *found = (bks_dynamic_code){0};
        bks_status status = bks_search_dynamic(&one, workspace->sites.all);
        if (status != BKS_OK)
            return status == BKS_END;
        if (!one.is_disturbed)
            return found->end != 0;
        bks_workspace_drop_pages(workspace);
    }
    return false;
}

static bks_status find(bks_space *space, void *state, uint64_t pc, bks_module *module,
                       bks_pin *pin) {
    (void)space, (void)state, (void)pin;
    bks_workspace *workspace = bks_workspace_take();
    if (!workspace)
        return BKS_ERROR_NO_MEMORY;
    bks_dynamic_code found;
    bool is_found = search(workspace, pc, &found);
    if (is_found)
        bks_describe_dynamic(&workspace->memory, &found, pc, module);
    bks_workspace_release(workspace);
    return is_found ? BKS_OK : BKS_ERROR_NOT_FOUND;
}

const bks_code_source bks_own_function_tables_source = {.is_signal_safe = true, .find = find};
