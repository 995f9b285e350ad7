#include "view.h"

#include <backstair/open.h>
#include <string.h>

#include "base/error.h"

static bks_status read_memory(void *context, uint64_t address, void *buffer, size_t length) {
    view *self = context;
    uint64_t offset = address % VIEW_PAGE;
    size_t i = 0;
    while (i < self->page_count && self->pages[i].address != address - offset)
        i++;
    if (i == VIEW_PAGES || length > VIEW_PAGE - offset)
        return bks_target_read(self->process, address, buffer, length);
    if (i == self->page_count) {
        self->pages[i].address = address - offset;
        bks_status status =
            bks_target_read(self->process, address - offset, self->pages[i].bytes, VIEW_PAGE);
        if (status != BKS_OK)
            return status;
        self->page_count++;
    }
    memcpy(buffer, self->pages[i].bytes + offset, length);
    return BKS_OK;
}

static bks_status find_module(void *context, uint64_t pc, bks_module *module) {
    view *self = context;
    for (size_t i = 0; i < self->module_count; i++) {
        if (self->modules[i].start <= pc && pc < self->modules[i].end) {
            *module = self->modules[i].module;
            return BKS_OK;
        }
    }
    BKS_TRY(bks_target_find_module(self->process, pc, module));
    if (self->module_count == VIEW_MODULES)
        self->module_count = 0;
    /* A region may lie anywhere within an image. */
    bool is_region = module->flags & BKS_MODULE_JIT;
    self->modules[self->module_count].start = is_region ? module->start : pc;
    self->modules[self->module_count].end = is_region ? module->end : pc + 1;
    self->modules[self->module_count++].module = *module;
    return BKS_OK;
}

bks_status view_open(view *self, uint64_t pid, bks_error *error) {
    const bks_open_options options = {.size = sizeof options, .flags = BKS_OPEN_NO_STOP};
    bks_status status = bks_target_open_process(pid, &options, &self->process, error);
    if (status != BKS_OK)
        return status;
    const bks_accessors accessors = {.size = sizeof accessors,
                                     .read = read_memory,
                                     .find_module = find_module,
                                     .base = self->process};
    return bks_target_create(&accessors, self, &self->target, error);
}

void view_close(view *self) {
    bks_target_destroy(self->target);
    bks_target_destroy(self->process);
    self->target = self->process = NULL;
    self->page_count = self->module_count = 0;
}

/* This fails only if the process is gone, which the tracer will hear of. */
void view_refresh(view *self) {
    self->page_count = self->module_count = 0;
    (void)bks_target_refresh(self->target, NULL);
}
