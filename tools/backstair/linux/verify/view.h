/* A target that lies on the traced process and spares system calls: it reads a page at a time, and
 * remembers the modules of the frames in hand. */
#ifndef BACKSTAIR_VERIFY_VIEW_H
#define BACKSTAIR_VERIFY_VIEW_H

#include <backstair/target.h>

enum { VIEW_PAGE = 4096, VIEW_PAGES = 4, VIEW_MODULES = 16 };

typedef struct view {
    bks_target *process;
    bks_target *target; /* what to walk */
    struct {
        uint64_t address;
        uint8_t bytes[VIEW_PAGE];
    } pages[VIEW_PAGES];
    struct {
        uint64_t start, end; /* where it is known to be the answer */
        bks_module module;
    } modules[VIEW_MODULES];
    size_t page_count, module_count; /* set either to 0 to forget them */
} view;

bks_status view_open(view *self, uint64_t pid, bks_error *error);
void view_close(view *self);

/* Call it when code has been mapped or unmapped. */
void view_refresh(view *self);

#endif
