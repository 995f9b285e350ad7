/* Room for reading other people's lists in this process. Signal-safe.
 *
 * Another thread may free any node or table at any moment, so all of it is read through the kernel,
 * a page at a time. A signal stack has no room for those pages, nor for the copy of an FDE that a
 * row points into. They lie in a static workspace, which a lookup takes and its pin gives back. */
#ifndef BKS_SELF_WORKSPACE_H
#define BKS_SELF_WORKSPACE_H

#include "format/registered/search.h"
#include "os/self.h"
#include "registry/local.h"
#include "space/detail.h"
#include "space/sources/list_sites.h"

enum { BKS_WORKSPACE_PAGES = 4, BKS_WORKSPACE_VIEWS = 2 };

typedef struct bks_workspace {
    bks_fde_search search; /* first, so that its callbacks find the rest */
    /* Of its views only the last two stay valid, which is enough for an FDE and its CIE. One of
     * over a page is lent where it lies, so ask for that only of code that is on the stack. */
    bks_memory memory;
    bks_list_sites sites;
    bks_module_detail detail;
    uint64_t holders;        /* 1 while it is held */
    uint64_t thread, ticket; /* who took it last, and a number that says when */

    uint64_t page_addresses[BKS_WORKSPACE_PAGES];
    unsigned pages_read, views_lent;
    _Alignas(16) uint8_t pages[BKS_WORKSPACE_PAGES][BKS_SMALLEST_PAGE];
    uint8_t views[BKS_WORKSPACE_VIEWS][BKS_SMALLEST_PAGE];
    uint8_t spare[BKS_SMALLEST_PAGE]; /* its holder's */
} bks_workspace;

/* Takes one, with its `sites` filled in. Returns NULL if all are taken. */
bks_workspace *bks_workspace_take(void);

/* For a lookup whose result points into the workspace: letting go of the pin gives it back. */
static inline bks_pin bks_workspace_pin(bks_workspace *workspace) {
    return (bks_pin){&workspace->holders, 0};
}

static inline void bks_workspace_release(bks_workspace *workspace) {
    bks_registry_unpin(bks_workspace_pin(workspace));
}

/* Has the next reads see memory as it is then. */
void bks_workspace_drop_pages(bks_workspace *workspace);

/* Each host's own: fills in workspace->sites, which is empty. */
void bks_find_own_sites(bks_workspace *workspace);

/* Each host's own: a digest of the sites' bytes and of which images are loaded, or 0. It is quick,
 * and gives 0 rather than look for the sites anew. */
uint64_t bks_digest_own_sites(void);

#endif
